"""Tasks, metrics, folds and records: the shapes that every other layer shares."""
