"""Judging and curating, on arrays alone."""
