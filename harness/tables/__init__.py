"""Tables in and out: one path for training, test, evaluation and predictions files."""
