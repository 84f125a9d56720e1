"""`ingest --cut` on real takes that are joined into long recordings."""

import resource
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import soundfile

import voicespace as vs
from benchmarks.measuring import Row, watched
from tests.oracles.sessions import RATE, join, judge, real_takes

LANGUAGES = ("cy", "eu", "fa", "fr", "ru", "tr")
# The least share that is cut right, and the most that is marked, and that is wrong and unmarked.
TARGETS = {"LibriSpeech and ARCTIC": (0.97, 0.1, 0.005), "learners": (0.93, 0.22, 0.01)}


def held_out(corpus: str) -> list[pd.DataFrame]:
    """Return the takes of each speaker who was not used to choose the settings. Every third speaker was."""
    speakers = [takes for _, takes in real_takes(corpus).groupby("speaker")]
    return [takes for k, takes in enumerate(speakers) if k % 3]


def write_sessions(folder: Path, speakers: list[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Write a recording and a script for each speaker, and return the true times. Two takes are chatter."""
    truth = {}
    for seed, takes in enumerate(speakers, 100):
        script = takes[:-2].set_axis([f"p{k}" for k in range(len(takes) - 2)]).rename_axis("prompt")
        session = join(script.path.to_dict(), list(takes.path[-2:]), seed)
        (own := folder / f"s{seed}").mkdir(parents=True)
        soundfile.write(own / "session.wav", session.samples, RATE)
        script.text.to_csv(own / "session.csv")
        truth[own.name] = session.sounds
    return truth


def cut(folder: Path, language: str) -> pd.DataFrame:
    vs.ingest(folder, workspace := f"{folder}-workspace", cut="session.wav", language=language)
    return vs.takes(workspace)[["speaker", "prompt", "start", "end", "flag"]]


def judge_all(truth: dict[str, pd.DataFrame], cuts: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(judge(sounds, cuts[cuts.speaker == speaker]) for speaker, sounds in truth.items())


def shares(name: str, judged: pd.DataFrame) -> Iterator[Row]:
    right, marked, unmarked = TARGETS.get(name, (None, None, None))
    was_read = judged.kind == "final"
    yield Row(f"{name}: of {was_read.sum()} prompts, cut right", judged.right[was_read].mean(), least=right)
    yield Row("  not found", (~judged.found).sum() / was_read.sum())
    cuts = judged[judged.found]
    yield Row(f"  of {len(cuts)} cuts, marked doubtful", cuts.marked.mean(), most=marked)
    yield Row("  wrong and unmarked", (~cuts.right & ~cuts.marked).mean(), most=unmarked)


def accuracy(scratch: Path) -> Iterator[Row]:
    groups = {
        "LibriSpeech and ARCTIC": held_out("librispeech") + held_out("arctic"),
        "learners": held_out("learners"),
    }
    for name, speakers in groups.items():
        truth = write_sessions(scratch / name, speakers)
        yield from shares(name, judge_all(truth, cut(scratch / name, "en")))
    for language in LANGUAGES:
        truth = write_sessions(scratch / language, [real_takes(language)])
        yield from shares(f"Common Voice, {language}", judge_all(truth, cut(scratch / language, language)))


def wrong_scripts(scratch: Path) -> Iterator[Row]:
    speakers = (
        held_out("librispeech") + [takes[:40] for takes in held_out("arctic")] + held_out("learners")[::4]
    )
    others = [takes.text.to_numpy() for takes in speakers]
    # ARCTIC's speakers read the same sentences, so the texts come from three speakers away.
    swapped = [
        takes[: len(others[k - 3])].assign(text=others[k - 3][: len(takes)])
        for k, takes in enumerate(speakers)
    ]
    write_sessions(scratch / "wrong", swapped)
    marked = cut(scratch / "wrong", "en").flag.str.startswith("doubtful cut")
    yield Row(
        f"wrong scripts: of {len(marked)} takes from {len(speakers)} recordings, marked",
        marked.mean(),
        least=1,
    )


def speed(scratch: Path) -> Iterator[Row]:
    """One ARCTIC speaker's 300 sentences, six times over, are one script of 1,800 lines."""
    takes = pd.concat([real_takes("arctic").query("speaker == 'slt'")] * 6)
    (sounds,) = write_sessions(scratch / "long", [takes]).values()
    duration = sounds.end.max()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    options = ["--cut", "session.wav", "--language", "en"]
    run = watched("-m", "voicespace", "ingest", scratch / "long", scratch / "long-workspace", *options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    yield Row(
        f"ingest --cut of {duration / 60:.0f} minutes: CPU time over the duration", cpu / duration, most=0.02
    )
    yield Row("  wall time over the duration", run.seconds / duration, most=0.02)
    yield Row("  peak memory of any process", max(run.client, run.worker), "GB", most=1.5)
    judged = judge(sounds, vs.takes(scratch / "long-workspace")[["prompt", "start", "end", "flag"]])
    yield Row("  prompts cut right", judged.right[judged.kind == "final"].mean(), least=0.97)


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for part in (accuracy, wrong_scripts, speed):
        yield from part(scratch)
