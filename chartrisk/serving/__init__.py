"""`chartrisk serve`: the roles, and the process that keeps them running."""
