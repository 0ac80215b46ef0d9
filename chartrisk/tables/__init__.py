"""Training and prediction on a table, with no site."""
