"""From a recipe to a verdict, and from verdicts to a curated stack."""
