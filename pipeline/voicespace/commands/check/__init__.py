"""`check`: list the takes to record again."""
