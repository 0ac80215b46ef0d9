"""Removing all that identifies a patient, on request or when the site's retention period has passed."""
