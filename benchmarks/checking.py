"""`check` on untouched corpora, and on faults planted in real speech.

The settings were chosen on the first `half` of each corpus's speakers, on bdl and SM1, and on Welsh, Basque
and Persian. The figures are of the others, except that LibriSpeech's six readers all count.
`python -m benchmarks.checking PART ...` runs some of `PARTS`.
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy.signal import resample_poly

import voicespace as vs
from benchmarks.measuring import Row, watched
from tests.oracles import DATA, faults

PLANTINGS, LEARNERS_TAKES, RECOGNISED_TAKES = 5, 4, 75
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
    """A fifth of the half, so that each speaker is in one of five plantings."""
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


def studio(speaker: str, count: int) -> faults.Takes:
    folder = f"vcc2016/{speaker}" if speaker.isupper() else f"arctic/cmu_us_{speaker}_arctic/wav"
    files = sorted((DATA / folder).glob("*.flac"))[:count]
    return {(speaker, file.stem): soundfile.read(file)[0] for file in files}


def kinds(reasons) -> pd.Series:
    return pd.Series(reasons, dtype="str").str.replace(":.*", "", regex=True)


def outcome(takes: faults.Takes, truth: dict, rate: int, scratch: Path) -> pd.DataFrame:
    """What was `planted` in each take, and the `kinds` of fault found in it, the gravest first."""
    shutil.rmtree(scratch, ignore_errors=True)
    vs.ingest(faults.write(takes, rate, scratch / "corpus"), scratch / "study")
    found = vs.check(scratch / "study")
    # The other takes of a batch have no row, and are known by their flag.
    flagged = vs.takes(scratch / "study").query("flag != ''")
    speakers = [*flagged.speaker, *found.retake_speaker.values]
    prompts = [*flagged.prompt, *found.retake_prompt.values]
    listed = kinds([*flagged.flag, *found.retake_reason.values]).groupby([speakers, prompts]).unique()
    rows = [(*key, truth.get(key, ""), list(listed.get(key, []))) for key in takes | truth]
    table = pd.DataFrame(rows, columns=["speaker", "prompt", "planted", "kinds"])
    return table.assign(is_right=[kind in own for kind, own in zip(table.planted, table.kinds, strict=True)])


def scores(name: str, outcomes: list[pd.DataFrame], found: float, right: float) -> Iterator[Row]:
    """`found` and `right` are the targets. The take that a copy was made from is not counted."""
    every = pd.concat(outcomes).query("planted != 'original'")
    every = every.assign(found=100 * every.kinds.map(bool), right=100 * every.is_right)
    spoilt, clean = every[every.planted != ""], every[every.planted == ""]
    yield Row(f"{name}: found, of {len(spoilt)} faults", spoilt.found.mean(), "%", found)
    for kind, own in spoilt.groupby("planted"):
        what = f"  {kind}, with that reason: {own.is_right.sum()} of {len(own)}"
        yield Row(what, own.right.mean(), "%", right or None)
    alarms = clean.kinds.explode().value_counts().to_dict()
    yield Row(f"  marked, of {len(clean)} untouched takes: {alarms}", clean.found.mean(), "%")


def untouched(scratch: Path) -> Iterator[Row]:
    """A take is listed if it has a row. It is marked if it has a flag, as all takes of a batch do."""
    files = sorted(DATA.glob("speech-commands/*/*.flac"))
    rows = [(str(file), file.name.split("_")[0], file.parent.name) for file in files]
    words = pd.DataFrame(rows, columns=["path", "speaker", "prompt"])
    corpora = {
        "LibriSpeech": ([DATA / "librispeech"], 1.5),
        "CREMA-D": ([faults.write(crema(True), 16000, scratch / "crema")], 1.5),
        "Speech Commands": ([words[words.speaker.isin(half(words.speaker, True))]], 4),
        "Common Voice": ([DATA / "common-voice" / language for language in ("fr", "ru", "tr")], 6),
        "slt and TM1": (
            [faults.write(studio("slt", 300) | studio("TM1", 216), 16000, scratch / "two")],
            None,
        ),
    }
    for name, (sources, most) in corpora.items():
        rows, flags = [], []
        for k, source in enumerate(sources):
            vs.ingest(source, scratch / f"{name}-{k}")
            found = vs.check(scratch / f"{name}-{k}")
            rows.append(found.to_dataframe().query("retake_path != ''"))
            flags.extend(found.take_flag.values != "")
        listed = pd.concat(rows)
        what = f"{name}, listed of {len(flags)}: {kinds(listed.retake_reason).value_counts().to_dict()}"
        yield Row(what, 100 * listed.retake_path.nunique() / len(flags), "%", most=most)
        yield Row("  marked", 100 * np.mean(flags), "%")


def planted(scratch: Path, second: bool = True, seeds=range(PLANTINGS)) -> Iterator[Row]:
    plantings = (faults.plant(crema(second), 16000, 8, seed) for seed in seeds)
    yield from scores("CREMA-D", [outcome(*each, 16000, scratch / "planted") for each in plantings], 95, 0)
    plantings = (faults.plant(accents(second, seed), 8000, 2, seed, paragraphs(second)) for seed in seeds)
    yield from scores("Accents", [outcome(*each, 8000, scratch / "planted") for each in plantings], 95, 0)


def in_studio(scratch: Path) -> Iterator[Row]:
    """Each speaker is checked alone. A microphone is found if most of its takes are in one batch."""
    for speaker in ("slt", "TM1"):
        plantings = (faults.plant_in_studio(studio(speaker, 120), 16000, 5, seed) for seed in range(10))
        outcomes = [outcome(*each, 16000, scratch / "studio") for each in plantings]
        yield from scores(speaker, outcomes, 85, 85)
        found = [each.query("planted == 'changed setup'").is_right.mean() > 0.5 for each in outcomes]
        yield Row(f"  microphones found, of {len(found)}", 100 * np.mean(found), "%", 85)


def dropped(scratch: Path) -> Iterator[Row]:
    """Takes lose 0.35 to 0.5 s, or an inner word of 0.3 s or more by its model-labelled times."""
    rng = np.random.default_rng(0)
    grids = {tuple(file.name.split("_")[:2]): file for file in DATA.glob("crema-d-labels/**/*.TextGrid")}

    def without_word(key, samples):
        lines = grids[key].read_text().partition('"phones"')[0]
        words = [(float(a), float(b)) for a, b in re.findall(r'(\S+)\n(\S+)\n"[a-z\']+"', lines)[2:-1]]
        return faults.without(samples, 16000, *rng.choice([(a, b) for a, b in words if b - a >= 0.3]))

    def without_stretch(key, samples):
        return faults.dropped_word(samples, 16000, rng)

    for name, clean, spoil, every in (
        ("CREMA-D, a word", crema(True), without_word, 5),
        ("CREMA-D, a stretch", crema(True), without_stretch, 5),
        ("ARCTIC, two readers", studio("slt", 300) | studio("bdl", 300), without_stretch, 0),
        ("VCC2016, two readers", studio("TM1", 216) | studio("SM1", 216), without_stretch, 0),
    ):
        takes, truth = dict(clean), {}
        for key in list(clean)[::every] if every else list(clean)[100 : len(clean) // 2 : 2]:
            # Some takes have no labels, or no long inner word.
            with suppress(KeyError, ValueError):
                takes[key], truth[key] = spoil(key, clean[key]), "skipped words"
        yield from scores(name, [outcome(takes, truth, 16000, scratch / "dropped")], 65, 65)


def misread(scratch: Path) -> Iterator[Row]:
    """In a third of the texts, a long word is replaced by another. The reason must name the new word."""
    rng = np.random.default_rng(0)
    texts = dict(
        re.findall(r'\( (\S+) "(.*)" \)', next(DATA.glob("arctic/*slt*/etc/txt.done.data")).read_text())
    )
    words = sorted(set(re.findall(r"\b[a-z]{6,}\b", " ".join(texts.values()))))
    arctic = [(str(file), "slt", texts[file.stem]) for file in sorted(DATA.glob("arctic/*slt*/wav/*"))[100:]]
    prompts = pd.read_csv(DATA / "crema-d/prompts.tsv", sep="\t").set_index("prompt").text
    actors = [
        (str(next(DATA.glob(f"crema-d/audio/{speaker}_{prompt}_*"))), speaker, prompts[prompt])
        for speaker, prompt in list(crema(True))[::7]
    ]
    for name, rows in (("slt", arctic), ("CREMA-D", actors)):
        table = pd.DataFrame(rows[:RECOGNISED_TAKES], columns=["path", "speaker", "text"])
        changes = {k: faults.changed_word(table.text[k], rng, words) for k in table.index[::3]}
        changes = pd.DataFrame({k: each for k, each in changes.items() if each}, ["text", "word"]).T
        table.update(changes)
        vs.ingest(table, scratch / f"misread-{name}")
        found = vs.check(scratch / f"misread-{name}", recogniser=RECOGNISERS[1]).to_dataframe()
        found = found[kinds(found.retake_reason).isin(["misread word", "another text"])]
        reason = table.path.map(found.set_index("retake_path").retake_reason).fillna("")
        named = [f'word: "{word}"' in reason[k] for k, word in changes.word.items()]
        yield Row(
            f"{name}: found, of {len(changes)} words", 100 * (reason[changes.index] != "").mean(), "%", 90
        )
        yield Row("  and named", 100 * np.mean(named), "%")
        alarms = reason.drop(changes.index) != ""
        yield Row(f"  listed for a word, of {len(alarms)} untouched takes", 100 * alarms.mean(), "%")


def expressive(scratch: Path, second: bool = True) -> Iterator[Row]:
    """Untouched: the sad takes alone, and in the place of half the speakers' neutral ones."""
    sad, neutral = crema(second, "crema-d-again"), crema(second)
    mixed = neutral | {key: take for key, take in sad.items() if int(key[0]) % 2}
    for name, takes in (("CREMA-D's sad takes", sad), ("Sad takes among neutral ones", mixed)):
        found = outcome(takes, {}, 16000, scratch / "expressive")
        own = found.kinds[[takes[key] is sad.get(key) for key in takes]]
        alarms = own.explode().value_counts().to_dict()
        yield Row(f"{name}, listed of {len(own)}: {alarms}", 100 * own.map(bool).mean(), "%", most=2)


def certain(scratch: Path) -> Iterator[Row]:
    """Two takes of each speaker are swapped. `check` should take those out of use, and no untouched take."""
    rng, neutral = np.random.default_rng(0), crema(True)
    spoilt, pairs = dict(neutral), []
    for speaker in sorted({speaker for speaker, _ in neutral}):
        own = [key for key in neutral if key[0] == speaker]
        first, second = (own[k] for k in rng.choice(len(own), 2, replace=False))
        spoilt[first], spoilt[second] = neutral[second], neutral[first]
        pairs += [first, second]

    def checked(takes: faults.Takes) -> pd.DataFrame:
        outcome(takes, {}, 16000, scratch / "certain")
        return vs.takes(scratch / "certain/study").set_index(["speaker", "prompt"])

    found = checked(spoilt).loc[pairs]
    yield Row(f"Of {len(pairs)} swapped sentences, taken out of use", int((~found.used).sum()))
    yield Row("  marked", int((found.flag != "").sum()))
    for name, takes in (("neutral", neutral), ("sad", crema(True, "crema-d-again"))):
        unused = int((~checked(takes).used).sum())
        yield Row(f"Of {len(takes)} untouched {name} takes, taken out of use", unused, most=0)


def swapped(scratch: Path, second: bool = True, recognisers=RECOGNISERS[:1]) -> Iterator[Row]:
    """A recogniser is slow, so there is one large planting: a quarter of the takes get another's text."""
    # The last takes of each speaker, since the limit on support was lowered after a trial on the first.
    clean = learners(second).groupby("speaker").tail(LEARNERS_TAKES).reset_index(drop=True)
    rows, table = np.random.default_rng(0).permutation(len(clean))[: len(clean) // 4], clean.copy()
    table.loc[rows, "text"] = clean.text[np.roll(rows, 1)].to_numpy()
    is_swapped = table.text != clean.text
    vs.ingest(table, scratch / "swapped")
    for model in recognisers:
        found = vs.check(scratch / "swapped", recogniser=model).to_dataframe()
        reason = table.path.map(found.groupby("retake_path").retake_reason.first()).fillna("")
        wrong, listed = 100 * reason.str.startswith("another text"), 100 * (reason != "")
        yield Row(f"Learners, {model}: found, of {is_swapped.sum()}", wrong[is_swapped].mean(), "%", 90)
        yield Row(
            f"  another text, of {(~is_swapped).sum()} untouched", wrong[~is_swapped].mean(), "%", most=2
        )
        alarms = reason[~is_swapped & (reason != "")].str.partition(":")[0].value_counts().to_dict()
        yield Row(f"  listed at all: {alarms}", listed[~is_swapped].mean(), "%", most=2)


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


PARTS = (untouched, planted, in_studio, dropped, misread, expressive, certain, swapped, timed)


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for part in PARTS:
        yield from part(scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for part in (part for part in PARTS if part.__name__ in sys.argv[1:]):
            for row in part(Path(temporary)):
                print(row, flush=True)
