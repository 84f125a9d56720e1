"""The command that checks a delivery of recordings."""
