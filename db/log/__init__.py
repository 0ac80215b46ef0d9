"""The append-only, hash-chained log of predictions, deliveries and model events."""
