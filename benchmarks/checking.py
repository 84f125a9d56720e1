"""`check` on faults planted in CREMA-D and the Speech Accent Archive, and on swapped texts of learners.

The settings were chosen on the first half of each corpus's speakers, and all figures are of the second.
`python -m benchmarks.checking PART ...` runs some of: planted, expressive, swapped, timed.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy.signal import resample_poly

import voicespace as vs
from benchmarks.measuring import Row, watched
from tests.oracles import DATA, faults

PLANTINGS, LEARNERS_TAKES = 10, 4
RECOGNISERS = ("openai/whisper-tiny", "facebook/wav2vec2-base-960h")


def half(names, second: bool) -> list:
    names = sorted(set(names))
    return sorted(np.random.default_rng(0).permutation(names)[second::2].tolist())


@cache
def crema(second: bool, folder: str = "crema-d/audio") -> faults.Takes:
    files = {tuple(file.name.split("_")[:2]): file for file in sorted((DATA / folder).rglob("*.flac"))}
    speakers = half((speaker for speaker, _ in files), second)
    return {key: soundfile.read(file)[0] for key, file in files.items() if key[0] in speakers}


def accents(second: bool, part: int) -> faults.Takes:
    """A fifth of the half, so that each speaker is in two of ten plantings."""
    speakers = half((file.parent.name for file in DATA.glob("accents/*/stella.opus")), second)[part % 5 :: 5]
    return {(s, "stella"): soundfile.read(DATA / f"accents/{s}/stella.opus", dtype="f4")[0] for s in speakers}


def learners(second: bool) -> pd.DataFrame:
    table = pd.read_csv(DATA / "learners/manifest.csv")
    table["path"] = [str(DATA / "learners" / path) for path in table.path]
    return table[table.speaker.isin(half(table.speaker, second))]


@cache
def paragraphs(second: bool) -> list[np.ndarray]:
    """Other words of about the accents' length and rate: six sentences by each of twenty adults."""
    speakers = list(learners(second).query("age > 17").groupby("speaker").path)[:20]
    joined = (np.concatenate([soundfile.read(path)[0] for path in own[:6]]) for _, own in speakers)
    return [resample_poly(samples, 1, 2) for samples in joined]


def outcome(takes: faults.Takes, truth: dict, rate: int, scratch: Path) -> pd.DataFrame:
    """What was `planted` in each take, and the kind of `reason` for which it is listed. "" is none."""
    shutil.rmtree(scratch, ignore_errors=True)
    vs.ingest(faults.write(takes, rate, scratch / "corpus"), scratch / "study")
    found = vs.check(scratch / "study")
    keys = zip(found.retake_speaker.values, found.retake_prompt.values, strict=True)
    reasons = dict(zip(keys, found.retake_reason.values, strict=True))
    rows = [(truth.get(key, ""), reasons.get(key, "").partition(":")[0]) for key in takes | truth]
    return pd.DataFrame(rows, columns=["planted", "reason"])


def scores(name: str, outcomes: list[pd.DataFrame]) -> Iterator[Row]:
    """The take that a copy was made from counts as untouched."""
    every = pd.concat(outcomes).replace({"planted": {"original": ""}})
    every = every.assign(found=100 * (every.reason != ""), right=100 * (every.reason == every.planted))
    spoilt, clean = every[every.planted != ""], every[every.planted == ""]
    yield Row(f"{name}: found, of {len(spoilt)} faults", spoilt.found.mean(), "%", 90)
    yield Row("  with the right reason", spoilt.right.mean(), "%", 80)
    for kind, own in spoilt.groupby("planted"):
        yield Row(
            f"  {kind}, of {len(own)} ({own.right.mean():.0f}% with that reason)", own.found.mean(), "%", 80
        )
    alarms = clean.reason[clean.reason != ""].value_counts().to_dict()
    yield Row(f"  listed, of {len(clean)} untouched takes: {alarms}", clean.found.mean(), "%", most=2)


def planted(scratch: Path, second: bool = True, seeds=range(PLANTINGS)) -> Iterator[Row]:
    plantings = (faults.plant(crema(second), 16000, 4, seed) for seed in seeds)
    yield from scores("CREMA-D", [outcome(*each, 16000, scratch / "planted") for each in plantings])
    plantings = (faults.plant(accents(second, seed), 8000, 1, seed, paragraphs(second)) for seed in seeds)
    yield from scores("Accents", [outcome(*each, 8000, scratch / "planted") for each in plantings])


def expressive(scratch: Path, second: bool = True) -> Iterator[Row]:
    """Untouched: the sad takes alone, and in the place of half the speakers' neutral ones."""
    sad, neutral = crema(second, "crema-d-again"), crema(second)
    mixed = neutral | {key: take for key, take in sad.items() if int(key[0]) % 2}
    for name, takes in (("CREMA-D's sad takes", sad), ("Sad takes among neutral ones", mixed)):
        found = outcome(takes, {}, 16000, scratch / "expressive")
        reasons = found.reason[[takes[key] is sad.get(key) for key in takes]]
        alarms = reasons[reasons != ""].value_counts().to_dict()
        yield Row(f"{name}, listed of {len(reasons)}: {alarms}", 100 * (reasons != "").mean(), "%", most=2)


def swapped(scratch: Path, second: bool = True, recognisers=RECOGNISERS) -> Iterator[Row]:
    """A recogniser is slow, so there is one large planting: a quarter of the takes get another's text."""
    # The last takes of each speaker, since the limit on support was lowered after a trial on the first.
    clean = learners(second).groupby("speaker").tail(LEARNERS_TAKES).reset_index(drop=True)
    rows, table = np.random.default_rng(0).permutation(len(clean))[: len(clean) // 4], clean.copy()
    table.loc[rows, "text"] = clean.text[np.roll(rows, 1)].to_numpy()
    is_swapped = table.text != clean.text
    vs.ingest(table, scratch / "swapped")
    for model in recognisers:
        found = vs.check(scratch / "swapped", recogniser=model).to_dataframe().set_index("retake_path")
        reason = table.path.map(found.retake_reason).fillna("")
        wrong, listed = 100 * reason.str.startswith("another text"), 100 * (reason != "")
        yield Row(f"Learners, {model}: found, of {is_swapped.sum()}", wrong[is_swapped].mean(), "%", 90)
        yield Row(
            f"  another text, of {(~is_swapped).sum()} untouched", wrong[~is_swapped].mean(), "%", most=2
        )
        yield Row("  listed at all", listed[~is_swapped].mean(), "%", most=2)


def timed(scratch: Path) -> Iterator[Row]:
    """Whole commands. A first, small run compiles the kernels. A week brings a tenth of the speakers."""
    outcome(dict(list(crema(True).items())[:60]), {}, 16000, scratch / "first")
    for name, folder, options, late in (
        ("CREMA-D", "crema-d/audio", ["--pattern", "{speaker}_{prompt}_*"], "10?0_*"),
        ("Accents", "accents", [], "*0/*"),
    ):
        whole, growing = scratch / f"{name}-whole", scratch / f"{name}-growing"
        ingest = watched("-m", "voicespace", "ingest", DATA / folder, whole, *options).seconds
        check = watched("-m", "voicespace", "check", whole).seconds
        yield Row(f"{name}: check's {check:.1f} s, over ingest's {ingest:.1f} s", check / ingest, "×", most=2)
        pattern = options[1] if options else None
        vs.ingest(DATA / folder, growing, pattern=pattern, ignore=[late])
        before = vs.check(growing).sizes["take"]
        arrived = vs.ingest(DATA / folder, growing, pattern=pattern, reset=True).sizes["utterance"] - before
        yield Row(f"  after {arrived} more takes", watched("-m", "voicespace", "check", growing).seconds, "s")
        yield Row("  with nothing new", watched("-m", "voicespace", "check", growing).seconds, "s")


PARTS = (planted, expressive, swapped, timed)


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for part in PARTS:
        yield from part(scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for part in (part for part in PARTS if part.__name__ in sys.argv[1:]):
            for row in part(Path(temporary)):
                print(row, flush=True)
