"""The web console: pages rendered on the server, and the same routes as JSON for a token."""
