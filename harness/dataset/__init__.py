"""From a configured table to labels, folds and features, and what `init` notices about them."""
