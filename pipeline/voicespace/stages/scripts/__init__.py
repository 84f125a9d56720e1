"""The command that comes before any recording."""
