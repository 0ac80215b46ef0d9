"""The data types, and pure functions between them. No I/O and no clock."""
