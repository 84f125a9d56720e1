"""Both back ends, scored by `evaluate` on held-out audio, with 10 and with 80 sentences of the target."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

import voicespace as vs
from benchmarks.listening import listen, mcd
from benchmarks.measuring import DATA, Row
from voicespace.reporting.tables.conversion import SCORES, mean_and_margin
from voicespace.stages.shared.pretrained import WAV2VEC2

# The settings of `neighbours` were chosen on the first pair, with other test sentences.
PAIRS = [
    ("arctic", "bdl", "slt"),
    ("arctic", "slt", "bdl"),
    ("vcc2016", "SM1", "TM1"),
    ("vcc2016", "TM1", "SM1"),
]
_SENTENCES, _TESTED = 216, 16


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    """The test sentences, the target's and the source's are three separate sets. `context` gets as many
    sentences of the source as of the target, and `neighbours` none.
    """
    order = np.random.default_rng(0).permutation(_SENTENCES)
    tested, for_target, for_source = order[:_TESTED], order[_TESTED:116], order[116:]
    for corpus, source, target in PAIRS:
        pair = {"source": source, "target": target}
        for count in (10, 80):
            folder, work = scratch / f"{source}-{count}", scratch / f"{source}-{count}-work"
            for speaker, own in ((source, for_source), (target, for_target)):
                link(corpus, speaker, [*tested, *own[:count]], folder)
            prompts = [recordings(corpus, source)[k].stem for k in tested]
            vs.ingest(folder, work)
            models = {
                "context": vs.train(work, **pair, pairing="context", hold_out=prompts),
                "neighbours": vs.train(work, target=target, backend="neighbours", hold_out=prompts),
            }
            scores = {
                name: vs.evaluate(work, model, **pair, recogniser=WAV2VEC2) for name, model in models.items()
            }
            if count == 10:
                unconverted = scores["context"].sel(system="source")
                yield from _rows(f"{source} to {target}, unconverted", unconverted)
                sides = (
                    [listen(recordings(corpus, speaker)[k]) for k in tested] for speaker in (source, target)
                )
                above = 100 * (unconverted.mcd.mean().item() / np.mean(list(map(mcd, *sides))) - 1)
                yield Row("  MCD, above that by pyworld, SPTK and librosa", above, "%", -3, 3)
                own_files = vs.evaluate(work, folder / target, **pair, prompts=prompts, recogniser="none")
                yield Row("  MCD of the target's own files", own_files.mcd[0].max().item(), "dB", most=0)
            converted = {name: each.sel(system="converted") for name, each in scores.items()}
            for name, each in converted.items():
                yield from _rows(f"{source} to {target}, {count} sentences, {name}", each)
            yield from _against(*(each[list(SCORES)].mean() for each in converted.values()))


def recordings(corpus: str, speaker: str) -> list[Path]:
    return sorted((DATA / corpus).glob(f"*{speaker}*/**/*.flac"))


def link(corpus: str, speaker: str, sentences: Sequence[int], folder: Path) -> None:
    files = recordings(corpus, speaker)
    (folder / speaker).mkdir(parents=True)
    for k in sentences:
        (folder / speaker / files[k].name).symlink_to(files[k])


def _rows(what: str, scores: xr.Dataset) -> Iterator[Row]:
    for name, (heading, digits, _) in SCORES.items():
        mean, margin = mean_and_margin(scores[name].values)
        yield Row(f"{what}: {heading}", mean, f"± {margin:.{digits}f}")


def _against(context: xr.Dataset, neighbours: xr.Dataset) -> Iterator[Row]:
    above = 100 * (neighbours[["mcd", "similarity"]] / context - 1)
    yield Row("  neighbours' MCD, above context's", above.mcd.item(), "%", most=2)
    yield Row("  its similarity, above context's", above.similarity.item(), "%", least=-2)
    errors = neighbours.character_error.item() - context.character_error.item()
    yield Row("  its character error, above context's", errors, "points", most=0)
