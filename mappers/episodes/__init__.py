"""A stay under a task: its window, its streams, its outcome, and what to say about it next."""
