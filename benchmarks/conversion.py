"""Non-parallel pairings beside parallel ones and nnmnkwii, converted audio, and how training scales."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from nnmnkwii.baseline.gmm import MLPG
from nnmnkwii.preprocessing import remove_zeros_frames
from nnmnkwii.preprocessing.alignment import IterativeDTWAligner
from sklearn.mixture import GaussianMixture

import voicespace as vs
from benchmarks.listening import analysed, mcd
from benchmarks.measuring import DATA, Row, watched
from benchmarks.peers import WINDOWS
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.world import DECIBELS
from voicespace.conversion.scores import distortion

_PAIRS = [
    ("arctic", "bdl", "slt"),
    ("arctic", "slt", "bdl"),
    ("vcc2016", "SM1", "TM1"),
    ("vcc2016", "TM1", "SM1"),
]
_TRAIN = """
import sys, time, voicespace as vs
vs.train(sys.argv[1], source="s0001", target="s0002", pairing="svqtree_t", components=1)
start = time.perf_counter()
vs.train(sys.argv[1], source="s0001", target="s0002", pairing=sys.argv[2])
print(time.perf_counter() - start)
"""


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    with vs.connect():
        yield from _pairings(scratch)
        yield from _listening(scratch)
    yield from _scaling(scratch, corpora)


def _pairings(scratch: Path) -> Iterator[Row]:
    behind = []
    for corpus, source, target in _PAIRS:
        vs.ingest(DATA / corpus, work := scratch / corpus)
        options = {"protocol": "disjoint", "features": "world", "components": 16, "splits": 4}
        result = vs.experiment(work, source=source, target=target, **options)
        score = result.distortion.mean("split").squeeze().to_series()
        for pairing, value in score.items():
            rivals = score[["inca", "svqtree_t"]].min() if pairing == "context" else None
            yield Row(f"{source} to {target}, MCD of {pairing}", value, "dB", most=rivals)
        behind.append(100 * (score.context / score.dtw_iterated - 1))
        yield Row("  context, above dtw_iterated", behind[-1], "%", most=6)
        if source in ("bdl", "SM1"):
            ours = result.distortion.sel(split=0, pairing="dtw_iterated").item()
            theirs = _nnmnkwii(*(_sentences(work, speaker, result) for speaker in (source, target)))
            yield Row(
                "  dtw_iterated, above nnmnkwii's, on the first split", 100 * (ours / theirs - 1), "%", most=2
            )
    yield Row("context, above dtw_iterated, on average", float(np.mean(behind)), "%", most=3)


def _sentences(work: Path, speaker: str, experiment: xr.Dataset) -> list[list[Floats]]:
    """The first split's parallel learning sentences, and its test sentences."""
    world = vs.open_result(work, f"world/{speaker}").load()
    spans = zip(
        world.utterance_prompt.values, world.frame_start.values, world.frame_count.values, strict=True
    )
    frames = {
        prompt: world.mcep.values[k : k + n][world.is_speech.values[k : k + n], 1:].astype(np.float64)
        for prompt, k, n in spans
    }
    prompts, roles = experiment.prompt.values, experiment.role.values[0]
    return [[frames[prompt] for prompt in prompts[roles == role]] for role in ("source", "test")]


def _nnmnkwii(source: list[list[Floats]], target: list[list[Floats]]) -> float:
    """Three rounds of its aligner, and its frame-by-frame conversion with 16 components."""
    longest = 2 * max(map(len, source[0] + target[0]))
    x, y = (
        np.array([np.pad(s, [(0, longest - len(s)), (0, 0)]) for s in side[0]]) for side in (source, target)
    )
    np.random.seed(0)  # noqa: NPY002  (its mixtures take no seed of their own)
    with warnings.catch_warnings(action="ignore"):
        aligned = IterativeDTWAligner(n_iter=3, n_components_gmm=16).transform((x, y))
        joined = remove_zeros_frames(np.concatenate(aligned, axis=2).reshape(-1, 2 * x.shape[2]))
        conversion = MLPG(GaussianMixture(16, random_state=0).fit(joined), windows=WINDOWS[:1])
    return float(DECIBELS * distortion([conversion.transform(frames) for frames in source[1]], target[1]))


def _listening(scratch: Path) -> Iterator[Row]:
    """Every tenth sentence is held out. The non-parallel speakers each get half of the rest."""
    bdl, slt = (sorted((DATA / f"arctic/cmu_us_{name}_arctic/wav").iterdir()) for name in ("bdl", "slt"))
    source, target, kept = analysed(bdl[::10]), analysed(slt[::10]), [k for k in range(300) if k % 10]
    for name, shares in (("parallel", (kept, kept)), ("non-parallel", (kept[::2], kept[1::2]))):
        for speaker, files, share in zip(("bdl", "slt"), (bdl, slt), shares, strict=True):
            (folder := scratch / name / speaker).mkdir(parents=True)
            for k in share:
                (folder / files[k].name).symlink_to(files[k])
        vs.ingest(scratch / name, work := scratch / f"{name}-work")
        model = vs.train(work, source="bdl", target="slt")
        heard = analysed(map(Path, vs.convert(model, bdl[::10], output=scratch / f"{name}-converted")))
        yield Row(f"Written audio, {name} ({model.attrs['pairing']}): MCD to bdl", mcd(heard, source), "dB")
        yield Row("  MCD to slt", mcd(heard, target), "dB", most=mcd(heard, source))
        yield Row("  median F0, above slt's", 100 * (heard.median_f0 / target.median_f0 - 1), "%", -10, 10)


def _scaling(scratch: Path, corpora: Path) -> Iterator[Row]:
    """Synthetic: 115 prompts are 6 minutes of speech, and 1150 an hour. Analysis is linear, and left out."""
    for prompts in (115, 1150):
        with vs.connect():
            vs.synth(corpora / f"pair-{prompts}", speakers=2, prompts=prompts)
            vs.ingest(corpora / f"pair-{prompts}", scratch / f"pair-work-{prompts}")
    for pairing in ("context", "dtw_iterated"):
        short, long = (
            watched("-c", _TRAIN, scratch / f"pair-work-{prompts}", pairing) for prompts in (115, 1150)
        )
        yield Row(f"Training with {pairing} on an hour a speaker", float(long.output), "s")
        yield Row("  against six minutes", float(long.output) / float(short.output), "×", most=15)
        yield Row("  peak memory", long.client, "GB", most=2)
