"""What the tests share, other than fixtures."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import xarray as xr

ROOT = Path(__file__).parents[1]
CREMA_PATTERN = "{speaker}_{prompt}_*"
VOICESPACE = [sys.executable, "-m", "voicespace"]


def cli(*arguments, code=0, **options):
    done = subprocess.run([*VOICESPACE, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


@contextmanager
def started(*command, **options):
    """A process that is gone, with its children, at the end of the block."""
    process = psutil.Popen(list(map(str, command)), text=True, start_new_session=True, **options)
    try:
        yield process
    finally:
        kill(process)


def kill(process):
    """kill -9, for a process from `started` and all that it started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, 9)
    process.communicate()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_same_bits(a, b, *, but=()):
    """Every variable and coordinate, exactly. Attributes hold paths, and may differ."""
    a, b = (dataset.drop_vars(but).compute() for dataset in (a, b))
    xr.testing.assert_equal(a, b)
    for name, variable in a.variables.items():
        assert variable.dtype == object or variable.values.tobytes() == b[name].values.tobytes(), name


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def utterance_frames(features, name="mfcc"):
    """By speaker and prompt."""
    values = features[name].values
    columns = (features[column].values for column in ("utterance_speaker", "utterance_prompt"))
    spans = zip(*columns, features.frame_start.values, features.frame_count.values, strict=True)
    return {(speaker, prompt): values[start : start + count] for speaker, prompt, start, count in spans}


def nearest(distances, metric):
    matrix = distances.distance.sel(metric=metric).values.copy()
    np.fill_diagonal(matrix, np.inf)
    return np.nanargmin(matrix, axis=1)


def pairs(distances, metric):
    matrix = distances.distance.sel(metric=metric).values
    return matrix[np.triu_indices(len(matrix), 1)]


def euclidean(speakers, seed=0, dims=3):
    points = np.random.default_rng(seed).normal(size=(speakers, dims))
    return np.linalg.norm(points[:, None] - points, axis=2)


def link_crema(data, folder, rename=lambda speaker, prompt: (speaker, prompt), speakers=91):
    """CREMA-D as a folder for each speaker. `rename` may give a take another place, or None for none."""
    for file in sorted((data / "crema-d/audio").glob("*.flac")):
        speaker, prompt = file.name.split("_")[:2]
        if int(speaker) <= 1000 + speakers and (place := rename(speaker, prompt)):
            (folder / place[0]).mkdir(parents=True, exist_ok=True)
            (folder / place[0] / f"{place[1]}.flac").symlink_to(file)
    return folder
