"""Chooses among the fitted families, and says what was chosen and why."""
