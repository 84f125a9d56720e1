"""Pair two speakers' frames, and convert one voice to the other (Mesbahi et al., and later methods)."""
