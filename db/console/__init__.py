"""The console's own tables, and the queries behind its pages."""
