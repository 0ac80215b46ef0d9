"""Trusting an outside issuer: its keys, its JWTs and its authorization code flow."""
