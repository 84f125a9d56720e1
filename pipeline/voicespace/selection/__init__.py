"""Algorithms that choose speakers (Charlet et al., sections 2 and 4), panels and scripts."""
