"""The back ends of `train` and `convert`. To add one, write a `Backend`, and name it here.

Without `--backend`, the first that can use the options given is taken.
"""

from voicespace.conversion.backends.base import Backend
from voicespace.conversion.backends.mixture import MixtureBackend
from voicespace.conversion.backends.neighbours import NeighboursBackend

BACKENDS: dict[str, type[Backend]] = {"mixture": MixtureBackend, "neighbours": NeighboursBackend}
