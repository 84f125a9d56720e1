"""`export --trim` and `--level` on CREMA-D, against words that a forced aligner has located."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.measuring import Row
from tests.oracles import DATA
from voicespace.acoustics.speech import trim_and_level

LEVEL = -26


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    margins, levels = [], []
    # The settings were chosen on the speakers with odd ids.
    for grid in sorted((DATA / "crema-d-labels").glob("???[02468]_*.TextGrid")):
        tier = grid.read_text().split('"IntervalTier"')[1]
        words = np.array(re.findall(r'([\d.]+)\n([\d.]+)\n"[^"]+"\n', tier), float)
        samples, rate = soundfile.read(DATA / f"crema-d/audio/{grid.stem}.flac", dtype="float32")
        kept = trim_and_level(samples, rate, 0, None)[0]
        start = samples.tobytes().index(kept.tobytes()) // samples.itemsize
        margins.append([words[0, 0] - start / rate, (start + len(kept)) / rate - words[-1, 1]])
        levelled = trim_and_level(samples, rate, None, LEVEL)[0]
        spoken = np.concatenate([levelled[int(a * rate) : int(b * rate)] for a, b in words])
        levels.append(10 * np.log10(spoken.var()))
    for side, margin in zip(("start", "end"), np.transpose(margins), strict=True):
        yield Row(f"{len(margin)} takes, {side}: median margin with --trim 0", np.median(margin), "s")
        for trim in (0.1, 0.2):
            yield Row(
                f"  takes that lose part of a word with --trim {trim}", 100 * np.mean(margin < -trim), "%"
            )
        yield Row("  takes that keep over 0.2 s more than asked", 100 * np.mean(margin > 0.2), "%")
    errors = np.array(levels) - LEVEL
    yield Row("level of the words: median error", np.median(errors), "dB")
    yield Row("  within 1 dB", 100 * np.mean(np.abs(errors) <= 1), "%")
