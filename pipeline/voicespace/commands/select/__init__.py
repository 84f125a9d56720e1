"""`select`: choose the speakers who best represent all."""
