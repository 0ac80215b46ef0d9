"""Tables, queries and the embedded Postgres server."""
