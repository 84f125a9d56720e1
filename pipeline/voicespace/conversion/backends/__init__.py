"""The back ends of `train` and `convert`. To add one, write a `Backend`, and name it here.

Without `--backend`, the first that can use the options given is taken.
"""

from voicespace.conversion.backends.base import Backend
from voicespace.conversion.backends.mixture import Mixture
from voicespace.conversion.backends.neighbours import Neighbours

BACKENDS: dict[str, type[Backend]] = {"mixture": Mixture, "neighbours": Neighbours}
