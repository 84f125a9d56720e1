"""Non-parallel pairings beside parallel ones and nnmnkwii, by the MCD of converted frames."""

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
from benchmarks.conversion import PAIRS
from benchmarks.measuring import DATA, Row
from benchmarks.peers import WINDOWS
from voicespace.acoustics.arrays import Floats
from voicespace.acoustics.world import DECIBELS
from voicespace.conversion.scores import distortion


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    with vs.connect():
        yield from _pairings(scratch)


def _pairings(scratch: Path) -> Iterator[Row]:
    behind = []
    for corpus, source, target in PAIRS:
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
