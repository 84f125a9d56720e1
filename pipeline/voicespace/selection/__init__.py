"""Choosing reference speakers (Charlet et al., sections 2 and 4), and proving how good a list is."""
