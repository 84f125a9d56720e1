"""Pairing two speakers' frames, and converting one voice to the other (Mesbahi et al., and beyond)."""
