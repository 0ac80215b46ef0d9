"""Who may see the console: accounts, passwords, sessions and tokens."""
