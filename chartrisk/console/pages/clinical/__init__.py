"""The clinicians' pages. They show live results only."""
