"""Recipes, and the candidate files that hold them."""
