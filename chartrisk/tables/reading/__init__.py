"""From a file to what its cells say."""
