"""The time that `convert` takes on one core, against the length of the audio."""

import time
from collections.abc import Iterator
from pathlib import Path

import soundfile

import voicespace as vs
from benchmarks.conversion import link, recordings
from benchmarks.measuring import Row


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    """Processor time over all threads, with reading and writing, once the libraries are loaded."""
    for speaker in ("bdl", "slt"):
        link("arctic", speaker, range(80), scratch / "corpus")
    vs.ingest(scratch / "corpus", scratch / "work")
    files = recordings("arctic", "bdl")[80:90]
    length = sum(soundfile.info(file).duration for file in files)
    for backend in ("mixture", "neighbours"):
        model = vs.train(scratch / "work", source="bdl", target="slt", backend=backend)
        start = time.process_time()
        vs.convert(model, files, output=scratch / backend)
        yield Row(f"{backend}, faster than real time", length / (time.process_time() - start), "×", least=1)
