"""Compile the kernels of the usual commands before they are needed.

Numba compiles under one lock, so only a second process can do it while the first one works. To fill the
cache in advance, run `python -m voicespace.engine.compiling`.
"""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np

from voicespace.acoustics.arrays import kernel
from voicespace.engine.cluster.workers import ONE_THREAD, cores
from voicestore.version import __version__

# The process is not waited for, so it ends itself if it takes longer than this.
_TIMEOUT_SECONDS = 120
_PROGRAM = f"""
import faulthandler
faulthandler.dump_traceback_later({_TIMEOUT_SECONDS}, exit=True)
from {__name__} import compile_kernels
compile_kernels()
"""


def compile_ahead() -> subprocess.Popen[bytes] | None:
    """Start a background process that fills Numba's kernel cache, and return it, or None if not needed.

    It starts once for each cache and version, and only on a machine with two cores or more.

    It also does not start in a frozen program, or without a writable cache. Nobody waits for the process,
    which ends itself after `_TIMEOUT_SECONDS`.
    """
    # Nothing is compiled here. This only asks Numba for its folder, which is None if none is writable.
    folder = getattr(getattr(kernel(compile_kernels), "stats", None), "cache_path", None)
    if not folder or not sys.executable or getattr(sys, "frozen", False):
        return None
    marker = Path(folder, f"compiled-{__version__}-{numba.__version__}-{sys.implementation.cache_tag}")
    with contextlib.suppress(OSError):
        if marker.exists() or cores() < 2:
            return None
        # Of several commands that start together, only one can create the file.
        marker.touch(exist_ok=False)
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=process.wait, daemon=True).start()
        return process
    return None


def compile_kernels() -> None:
    """Compile the usual kernels by running them on small arrays.

    The kernels that `ingest` compiles for itself come last.
    """
    from voicespace.acoustics import alignment, dtw, normalising, phones, traits
    from voicespace.identity.strays import nearest_others
    from voicespace.metrics import phonetic
    from voicespace.metrics.dtw import add_costs
    from voicespace.papers import neologos_hmm_clusters, neologos_selection
    from voicespace.selection import constraints, goals, quality

    rng = np.random.default_rng(0)
    size = 40
    vectors = rng.random((size, 14), np.float32)
    speakers = np.arange(size)
    frames = alignment.average_frames(vectors[:, :10].copy(), np.array([0]), np.array([size]), 2)
    # Takes that are nearly the same need the exact kernel too.
    costs = dtw.dtw_costs(dtw.Takes.of([frames, frames + 1e-4]))
    pair = speakers[:2]
    sums = np.zeros((2, 2, 2))
    add_costs(costs, np.ones((2, 2), np.int64), pair, pair, sums[0], sums[1], np.zeros((2, 2), np.int32))
    normalising.reverberation(vectors, 0.5)
    nearest_others(vectors, vectors, speakers, [vectors], speakers.astype(np.int32))

    distance = rng.random((size, size), np.float32)
    scale = np.ones(1)
    pool = quality.SpeakerPool([distance], np.ones(size))
    rules = constraints.Constraints(5, np.zeros(size, bool), np.ones(size, bool))
    neologos_selection.k_medians(distance, pool.weight, rules, rng)
    list(goals.GOALS["cover"].after_swaps(pool, scale, speakers[:5]))
    pool.quality(constraints.random_lists(rules, 2, rng))
    goals.GOALS["cover"].solve(pool, scale, rules, rng)

    states = np.full((phonetic.STATES, 14), 0.5)
    phonetic.viterbi(vectors, np.array([size]), np.array([0]), states, states, states[:, 0])
    neologos_hmm_clusters.pool_tree(np.ones((2, 3)), rng.random((2, 3, 4)), np.zeros(2))

    phones.paint_phones(np.zeros((0, 5)), np.zeros(0, np.int16), np.zeros(0, bool))
    signal = traits.Signal(np.sin(np.arange(8000) / 10) * np.hanning(8000), 8000)
    traits.pitch(signal)
    traits.rate(signal)


if __name__ == "__main__":
    compile_kernels()
