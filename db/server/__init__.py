"""The embedded Postgres, which runs for as long as a chartrisk process uses it."""
