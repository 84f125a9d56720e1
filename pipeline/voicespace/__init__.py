"""Choose reference speakers and convert voices, on Dask, xarray and Zarr.

import voicespace as vs

vs.ingest("corpus/", "study/")
vs.distances("study/")
chosen = vs.select("study/", n=200)
"""

import importlib
from typing import TYPE_CHECKING, Any

from voicespace import commands
from voicestore.errors import ClusterError, DamagedResult, InputError, StaleResult
from voicestore.version import __version__

if TYPE_CHECKING:
    from voicespace.engine.cluster import Cluster, Slurm, connect
    from voicespace.reporting import figures
    from voicespace.stages.choosing.export import export
    from voicespace.stages.choosing.select import select
    from voicespace.stages.choosing.split import split
    from voicespace.stages.conversion.convert import convert
    from voicespace.stages.conversion.evaluate import evaluate
    from voicespace.stages.conversion.experiment import experiment
    from voicespace.stages.conversion.train import train
    from voicespace.stages.corpus.ingest import ingest
    from voicespace.stages.corpus.synth import synth
    from voicespace.stages.distances.distances import distances
    from voicespace.stages.identity.audit import audit
    from voicespace.stages.upkeep.clean import clean
    from voicespace.stages.upkeep.forget import forget
    from voicespace.stages.upkeep.open_result import open_result
    from voicespace.stages.upkeep.report import report
    from voicespace.stages.upkeep.status import status
    from voicespace.study.demo import demo
    from voicespace.study.run import run

__all__ = [
    "Cluster",
    "ClusterError",
    "DamagedResult",
    "InputError",
    "Slurm",
    "StaleResult",
    "__version__",
    "audit",
    "clean",
    "connect",
    "convert",
    "demo",
    "distances",
    "evaluate",
    "experiment",
    "export",
    "figures",
    "forget",
    "ingest",
    "open_result",
    "report",
    "run",
    "select",
    "split",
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
    if name in commands.COMMANDS:
        return commands.function(name)
    home = "stages.upkeep.open_result" if name == "open_result" else "engine.cluster"
    return getattr(importlib.import_module(f"voicespace.{home}"), name)


def __dir__() -> list[str]:
    return __all__
