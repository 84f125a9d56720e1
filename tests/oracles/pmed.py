"""The p-median instances of Beasley's OR-Library."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import shortest_path

from voicespace.acoustics.arrays import Floats


def instances(folder: Path) -> Iterator[tuple[str, Floats, int, int]]:
    """Each one's name, distances, p and proven optimum."""
    for name, *_, optimum in list(csv.reader((folder / "optima.csv").read_text().splitlines()))[1:]:
        (nodes, _, p), *edges = np.loadtxt(folder / f"{name}.txt", dtype=int).tolist()
        costs = np.zeros((nodes, nodes))
        # Where an edge repeats, the last cost holds.
        for a, b, cost in edges:
            costs[a - 1, b - 1] = costs[b - 1, a - 1] = cost
        yield name, shortest_path(costs), p, int(optimum)
