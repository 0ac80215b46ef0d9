"""Takes statements out of a text without changing what the rest of it means."""
