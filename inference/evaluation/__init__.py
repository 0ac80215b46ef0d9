"""Measures a model on patients that it never saw: splits, metrics, comparisons and warnings."""
