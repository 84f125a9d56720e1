"""Each figure takes a result, draws on `ax` or on a new figure, and returns the Matplotlib axes."""

from voicespace.reporting.figures.conversion import distortion, pairs_kept, rms, trajectory
from voicespace.reporting.figures.selection import attribute, cluster_sizes, coverage, methods, random_lists
from voicespace.reporting.figures.space import distance_matrix, voice_map

__all__ = [
    "attribute",
    "cluster_sizes",
    "coverage",
    "distance_matrix",
    "distortion",
    "methods",
    "pairs_kept",
    "random_lists",
    "rms",
    "trajectory",
    "voice_map",
]
