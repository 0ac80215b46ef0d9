"""What each column is to a model: an input, the outcome, or nothing."""
