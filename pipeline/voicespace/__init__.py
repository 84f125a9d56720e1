"""Design, check, choose and split speech corpora, and convert voices, on Dask, xarray and Zarr.

import voicespace as vs

vs.ingest("corpus/", "study/")
vs.distances("study/")
chosen = vs.select("study/", n=200)
"""

import importlib

from voicespace import commands
from voicestore.version import __version__ as __version__

# Where each public name is, other than the commands. Editors and type checkers read __init__.pyi.
_HOMES = {
    **dict.fromkeys(("ClusterError", "DamagedResult", "InputError", "StaleResult"), "voicestore.errors"),
    **dict.fromkeys(("Cluster", "Slurm", "connect"), "voicespace.engine.cluster"),
    **dict.fromkeys(("takes", "speakers", "decisions"), "voicespace.reading"),
    **dict.fromkeys(("audio", "frames"), "voicespace.reading"),
    "Folds": "voicespace.folds",
    "open_result": "voicespace.reading",
}

__all__ = sorted(["__version__", "figures", *_HOMES, *commands.COMMANDS])


def __getattr__(name: str) -> object:
    # Imported on first use, so that `voicespace --help` does not wait for Dask and Numba.
    if name == "figures":
        return importlib.import_module("voicespace.reporting.figures")
    if name in commands.COMMANDS:
        return commands.function(name)
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'voicespace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
