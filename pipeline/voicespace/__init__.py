"""Choose reference speakers and convert voices, on Dask, xarray and Zarr.

import voicespace as vs

vs.ingest("corpus/", "study/")
vs.distances("study/")
chosen = vs.select("study/", n=200)
"""

import importlib
from typing import TYPE_CHECKING, Any

from voicestore.errors import ClusterError, DamagedResult, InputError, StaleResult
from voicestore.version import __version__

if TYPE_CHECKING:
    from voicespace.cluster import Cluster, Slurm, connect
    from voicespace.reporting import figures
    from voicespace.stages.clean import clean
    from voicespace.stages.convert import convert
    from voicespace.stages.demo import demo
    from voicespace.stages.distances import distances
    from voicespace.stages.experiment import experiment
    from voicespace.stages.ingest import ingest
    from voicespace.stages.open_result import open_result
    from voicespace.stages.report import report
    from voicespace.stages.run import run
    from voicespace.stages.select import select
    from voicespace.stages.status import status
    from voicespace.stages.synth import synth
    from voicespace.stages.train import train

__all__ = [
    "Cluster",
    "ClusterError",
    "DamagedResult",
    "InputError",
    "Slurm",
    "StaleResult",
    "__version__",
    "clean",
    "connect",
    "convert",
    "demo",
    "distances",
    "experiment",
    "figures",
    "ingest",
    "open_result",
    "report",
    "run",
    "select",
    "status",
    "synth",
    "train",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `voicespace --help` does not wait for Dask and Numba.
    if name not in __all__:
        raise AttributeError(f"module 'voicespace' has no attribute {name!r}")
    if name == "figures":
        return importlib.import_module("voicespace.reporting.figures")
    home = "cluster" if name in ("Cluster", "Slurm", "connect") else f"stages.{name}"
    return getattr(importlib.import_module(f"voicespace.{home}"), name)


def __dir__() -> list[str]:
    return __all__
