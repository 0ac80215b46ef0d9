"""Whether a model is still given what it was trained on, and if not, why."""
