"""Cross-validation, the workers that run it, and predicting from what they fitted."""
