"""The tree of predictors, and what takes new rows through it."""
