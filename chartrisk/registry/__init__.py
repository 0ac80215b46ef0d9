"""What model owners do: look at the evidence, and promote, roll back, pause, recall, export and import."""
