"""Distances between speakers (Charlet et al., section 3). A new metric is one more file here."""
