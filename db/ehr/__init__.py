"""The queries behind the routes that an EHR calls."""
