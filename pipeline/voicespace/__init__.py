"""Design, check, choose and split speech corpora, and convert voices, on Dask, xarray and Zarr.

import voicespace as vs

vs.ingest("corpus/", "study/")
vs.distances("study/")
chosen = vs.select("study/", n=200)
"""

import importlib

from voicespace import commands
from voicestore.version import __version__ as __version__

# The module of each public name, other than the commands. Editors and type checkers read __init__.pyi.
_MODULES = {
    **dict.fromkeys(("ClusterError", "DamagedResult", "InputError", "StaleResult"), "voicestore.errors"),
    **dict.fromkeys(("Cluster", "Slurm", "connect"), "voicespace.engine.cluster"),
    **dict.fromkeys(("takes", "speakers", "decisions"), "voicespace.reading"),
    **dict.fromkeys(("audio", "frames"), "voicespace.reading"),
    "Folds": "voicespace.folds",
    "open_result": "voicespace.reading",
}

__all__ = sorted(["__version__", "figures", *_MODULES, *commands.COMMANDS])


def __getattr__(name: str) -> object:
    # Imported on first use, so that `voicespace --help` does not wait for Dask and Numba.
    if name == "figures":
        return importlib.import_module("voicespace.reporting.figures")
    if name in commands.COMMANDS:
        return commands.function(name)
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'voicespace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
