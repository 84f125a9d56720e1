"""Draw the README's picture from a study of the 1000 accents: python docs/picture.py WORKSPACE"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import voicespace as vs

if __name__ == "__main__":
    distances, selection = (vs.open_result(sys.argv[1], name) for name in ("distances", "selection"))
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    vs.figures.voice_map(distances, selection, ax=left)
    vs.figures.random_lists(selection, metric="dtw", ax=right)
    figure.savefig(Path(__file__).with_name("picture.png"), dpi=110)
