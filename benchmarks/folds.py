"""Five folds of real speech with uneven labels, beside StratifiedGroupKFold and splitutils."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import splitutils
import xarray as xr
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import voicespace as vs
from benchmarks.measuring import Row
from tests.oracles import DATA
from voicespace.acoustics.arrays import Floats, Integers

FOLDS, THINNINGS, SEEDS = 5, 5, 3
OURS, PEERS = "voicespace", ("StratifiedGroupKFold", "splitutils")
_SLICES = 6
# What each figure is, its unit, and whether it must be no worse than the peers'.
_FIGURES = {
    "labels": ("worst error in a class's share of a fold", "%", True),
    "takes": ("worst error in a fold's number of takes", "%", False),
    "voices": ("mismatch of the voices, over random folds'", "×", True),
    "spectra": ("the same, on plain cepstral statistics", "×", True),
    "accuracy": ("the classifier's accuracy", "%", False),
    "variance": ("its standard deviation between folds", "points", False),
}


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for corpus, listing in {"CREMA-D": _crema(), "Speech Commands": _commands()}.items():
        scores = pd.DataFrame(_trials(listing, scratch / corpus))
        means = scores.groupby("method", sort=False).mean()
        means["variance"] **= 0.5
        for figure, (what, unit, is_target) in _FIGURES.items():
            for method, value in means[figure].items():
                most = means[figure][list(PEERS)].min() if is_target and method == OURS else None
                yield Row(f"{corpus}, {method}: {what}", value, unit, most=most)


def _crema() -> pd.DataFrame:
    """The label is the emotion: neutral or sad."""
    files = sorted([*DATA.glob("crema-d/audio/*.flac"), *DATA.glob("crema-d-again/*.flac")])
    rows = [(str(file), *file.stem.split("_")[:3]) for file in files]
    return pd.DataFrame(rows, columns=["path", "speaker", "prompt", "label"])


def _commands() -> pd.DataFrame:
    """The label is the word."""
    files = sorted(DATA.glob("speech-commands/*/*.flac"))
    rows = [(str(file), file.stem.split("_")[0], file.parent.name, file.parent.name) for file in files]
    return pd.DataFrame(rows, columns=["path", "speaker", "prompt", "label"])


def _trials(listing: pd.DataFrame, folder: Path) -> Iterator[dict[str, object]]:
    described = _described(vs.ingest(listing, folder / "all"))
    everything = vs.takes(folder / "all").set_index("path")
    described.index = everything.index
    spectra = described.filter(like="whole").groupby(everything.speaker).mean()
    for thinning in range(THINNINGS):
        rng, study = np.random.default_rng(thinning), folder / str(thinning)
        # Each speaker keeps their own share of each class, from next to none to all.
        cell = listing.groupby(["speaker", "label"]).ngroup()
        kept = rng.random(len(listing)) < rng.beta(1, 0.6, cell.max() + 1)[cell]
        vs.ingest(listing[kept], shutil.copytree(folder / "all", study))
        distances, takes = vs.distances(study), vs.takes(study)
        folds = (vs.Folds(study, FOLDS, balance=["label"], seed=seed) for seed in range(SEEDS))
        ours = np.array([_numbered(each.split(takes, groups=takes["take"]), len(takes)) for each in folds])
        # Every method divides the same takes: not those of a speaker whose takes are mostly not speech.
        takes, ours = takes[(placed := (ours >= 0).all(axis=0))], ours[:, placed]
        speakers, owner = np.unique(takes.speaker.to_numpy(str), return_inverse=True)
        counted = distances.distance.sel(speaker=speakers, other=speakers)
        counted = (counted / counted.mean(["speaker", "other"])).fillna(1)
        plain = scale(spectra.loc[speakers])
        matrices = {
            "voices": counted.weighted(distances.metric_weight + distances.manner_weight)
            .mean("metric")
            .values,
            "spectra": cdist(plain, plain),
        }
        x, y = described.loc[takes.path].to_numpy(), takes.label.to_numpy(str)
        for seed in range(SEEDS):
            theirs = StratifiedGroupKFold(FOLDS).split(x, y, rng.permutation(len(speakers))[owner])
            for method, fold in {
                OURS: ours[seed],
                PEERS[0]: _numbered(theirs, len(y)),
                PEERS[1]: _splitutils(y, owner, SEEDS * thinning + seed),
                "random speakers": (rng.permutation(len(speakers)) % FOLDS)[owner],
            }.items():
                mirrored = {name: _mismatch(matrix, fold, owner) for name, matrix in matrices.items()}
                yield {"method": method, **_judged(fold, x, y), **mirrored}


def _described(features: xr.Dataset) -> pd.DataFrame:
    """For each take, the mean and spread of its speech's cepstra, and their course in a few slices."""
    mfcc, is_speech, rows = features.mfcc.values, features.is_speech.values, []
    for start, count in zip(features.frame_start.values, features.frame_count.values, strict=True):
        frames, spoken = mfcc[start : start + count], is_speech[start : start + count]
        frames = frames[spoken] if spoken.sum() >= _SLICES else frames
        slices = [each.mean(axis=0) - frames.mean(axis=0) for each in np.array_split(frames, _SLICES)]
        rows.append(np.concatenate([frames.mean(axis=0), frames.std(axis=0), *slices]))
    names = [f"{'whole' if k < 2 * mfcc.shape[1] else 'slice'}{k}" for k in range(len(rows[0]))]
    return pd.DataFrame(rows, columns=names, dtype=float)


def _numbered(splits: Iterator[tuple[Integers, Integers]], takes: int) -> Integers:
    fold = np.full(takes, -1)
    for k, (_, test) in enumerate(splits):
        fold[test] = k
    return fold


def _splitutils(y: np.ndarray, owner: Integers, seed: int) -> Integers:
    """It has no folds, so each is split off from those that are left."""
    fold = np.zeros(len(y), int)
    for k in range(FOLDS - 1, 0, -1):
        left = np.flatnonzero(fold == 0)
        _, test, _ = splitutils.optimize_traintest_split(
            left[:, None], y[left], owner[left], {"label": y[left]}, test_size=1 / (k + 1), seed=seed
        )
        fold[left[test]] = k
    return fold


def _judged(fold: Integers, x: Floats, y: np.ndarray) -> dict[str, float]:
    counts = pd.crosstab(fold, y).to_numpy()
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(y)
    model = make_pipeline(StandardScaler(), RidgeClassifier(30))
    accuracy = 100 * cross_val_score(model, x, y, cv=PredefinedSplit(fold))
    return {
        "labels": 100 * np.abs(counts / expected - 1).max(),
        "takes": 100 * np.abs(FOLDS * counts.sum(axis=1) / len(y) - 1).max(),
        "accuracy": accuracy.mean(),
        "variance": accuracy.var(ddof=1),
    }


def _mismatch(matrix: Floats, fold: Integers, owner: Integers) -> float:
    """The folds' mean energy distance to the pool, over that expected of equal random folds."""
    inside, speakers = pd.crosstab(fold, owner).to_numpy() > 0, len(matrix)
    assert (inside.sum(axis=0) == 1).all()
    excess = inside / inside.sum(axis=1, keepdims=True) - 1 / speakers
    random = matrix.sum() / (speakers * (speakers - 1)) * (FOLDS - 1) / speakers
    return float(-np.einsum("ki,ij,kj->k", excess, matrix, excess).mean() / random)
