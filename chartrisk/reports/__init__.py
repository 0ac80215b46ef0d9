"""Evaluates a table, a task or a model, and writes the report."""
