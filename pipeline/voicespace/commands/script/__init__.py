"""`script`: choose the sentences that speakers will read."""
