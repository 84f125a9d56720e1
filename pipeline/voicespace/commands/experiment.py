"""`experiment`: compare pairings for voice conversion, over repeated splits of a parallel corpus."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from itertools import cycle
from typing import Annotated, Any

import numpy as np
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, Integers
from voicespace.acoustics.world import DECIBELS
from voicespace.conversion.scores import margin
from voicespace.data.speaker_pair import SpeakerPair, spans_in
from voicespace.engine.building import Job, Recipe, build
from voicespace.engine.options import (
    Count,
    Counts,
    Flag,
    Names,
    Options,
    Seed,
    WorkspaceFolder,
    command,
    listed,
    option,
    whole_numbers,
)
from voicespace.papers import svqtree_trials
from voicespace.papers.svqtree_trials import (
    ALL_PAIRINGS,
    FLAT_CLASSES,
    NORMALISATIONS,
    PAPER_PAIRINGS,
    REFERENCES,
    Split,
)
from voicestore.errors import InputError
from voicestore.store import schema
from voicestore.store.drafts import Checkpoint
from voicestore.store.results import Result
from voicestore.store.utterances import read_frames

_FEWEST_PROMPTS = 4
_FEWEST_FRAMES_A_COMPONENT = 10


class ExperimentOptions(Options):
    """The options of `experiment`."""

    workspace: WorkspaceFolder
    _: KW_ONLY
    source: Annotated[str, Flag("Whose voice is converted.", "SPEAKER")]
    target: Annotated[str, Flag("Whose voice it becomes.", "SPEAKER")]
    protocol: str = option(
        "paper", "Whether both speakers learn from the same prompts.", "NAME", choices=("paper", "disjoint")
    )
    splits: Count = option(16, "Random divisions into learning and test prompts.", "N")
    pairings: Names = option(
        (),
        "Default: the first five under paper, and all under disjoint.",
        "P...",
        name="--pairing",
        choices=ALL_PAIRINGS,
    )
    components: Counts = option(
        (2, 4, 8, 16),
        "The sizes of the joint mixture.",
        "K...",
        parse=whole_numbers,
    )
    features: str = option("mfcc", "With world, distortion is MCD in dB.", "NAME", choices=("mfcc", "world"))
    seed: Seed = 0

    def results(self) -> list[str]:
        """Return the name of the experiment that these options store."""
        return [f"experiment/{self.source}-{self.target}-{self.protocol}-{self.features}"]


@command(ExperimentOptions)
def experiment(options: ExperimentOptions) -> xr.Dataset:
    """Compare ways of pairing frames: train a conversion with each, and score it on held-out sentences.

    Examples:
        >>> result = vs.experiment("study", source="s0001", target="s0002", splits=2, components=2)
        >>> result.sizes["split"]
        2
    """
    sizes = sorted(set(listed(options.components)))
    seed = options.seed
    in_decibels = options.features == "world"
    disjoint = options.protocol == "disjoint"
    asked = options.pairings or (ALL_PAIRINGS if disjoint else REFERENCES + PAPER_PAIRINGS)
    names = [name for name in ALL_PAIRINGS if name in asked]
    pair = SpeakerPair.of(options.workspace, options.source, options.target)
    takes = pair.sides(pair.shared())
    prompts = takes[0].prompt.tolist()
    if len(prompts) < _FEWEST_PROMPTS:
        raise InputError(
            f"{pair.source} and {pair.target} share {len(prompts)} prompts, and an experiment needs "
            f"{_FEWEST_PROMPTS} to learn and score on. `voicespace train` needs none."
        )
    drawn_splits = [Split.draw(number, seed, len(prompts), disjoint) for number in range(options.splits)]
    frames = min(takes[0].speech_frames.iloc[split.source].sum() for split in drawn_splits)
    if frames < _FEWEST_FRAMES_A_COMPONENT * sizes[-1]:
        raise InputError(f"--components {sizes[-1]} is too many for {frames} learning frames. Ask for fewer.")
    inputs = pair.world() if in_decibels else {}
    stores = list(inputs.values()) or [pair.features] * 2

    def compute(job: Job) -> xr.Dataset:
        """Align the shared sentences, run every split's trials, and return the dataset of scores."""
        if mismatch := pair.why_not_parallel(pair.shared(), seed):
            raise InputError(
                f"An experiment is scored on parallel sentences, but {mismatch}. Check --pattern."
            )
        numbers = svqtree_trials.split_sizes(len(prompts), disjoint)
        if numbers != (svqtree_trials.LEARNING, svqtree_trials.TEST):
            job.notice(
                f"With {len(prompts)} shared prompts, a split has {numbers[0]} to learn from and "
                f"{numbers[1]} to test on, not the paper's {svqtree_trials.LEARNING} and "
                f"{svqtree_trials.TEST}."
            )
        spans = [spans_in(store, side) for store, side in zip(stores, takes, strict=True)]
        (aligned,) = job.parts("aligning the sentences", [partial(_align, stores, spans)])
        results, diagnosis = _run_trials(job, aligned, drawn_splits, names, sizes)
        roles = [_prompt_roles(split, len(prompts)) for split in drawn_splits]
        rest = schema.dataset("experiment", prompt=prompts, role=roles, classes=FLAT_CLASSES, **diagnosis)
        dataset = _scores_dataset(results, names, sizes, in_decibels).merge(rest)
        return dataset.assign_attrs(synthetic=pair.features.attrs["synthetic"])

    recipe = Recipe(
        f"experiment/{pair.name}-{options.protocol}-{options.features}",
        1,
        options.key(
            source=pair.source, target=pair.target, pairings=names, components=sizes, **pair.verdict_key
        ),
        inputs,
        seed,
        speakers=pair.keys,
    )
    return build(pair.workspace, recipe, compute).open()


def _align(stores: Sequence[Result], spans: Sequence[Integers]) -> Arrays:
    """Read both speakers' cepstra of the shared sentences, and align each pair of sentences by DTW.

    Only speech frames are used, and c0 is dropped so that gain does not matter.
    """
    sides = []
    for store, own in zip(stores, spans, strict=True):
        names = "mfcc" if store.attrs["kind"] == "features" else "mcep", "is_speech"
        sides.append([cepstra[is_speech, 1:] for cepstra, is_speech in read_frames(store, own, names)])
    return svqtree_trials.align(*sides)


def _run_trials(
    job: Job, aligned: Checkpoint, splits: Sequence[Split], names: Sequence[str], sizes: Sequence[int]
) -> tuple[list[Arrays], Arrays]:
    """Run every pairing on every split in parallel, and return each split's scores and the diagnostics.

    The slowest tasks start first, so that no slow task is left running alone at the end.
    """
    kinds: list[tuple[Callable[..., Arrays], Any]] = [
        (svqtree_trials.paper_trial, [name for name in names if name in PAPER_PAIRINGS]),
        *((svqtree_trials.other_trial, name) for name in reversed(names) if name not in PAPER_PAIRINGS),
    ]
    diagnose = partial(_on_sentences, aligned, svqtree_trials.diagnose, job.recipe.seed)
    calls = [
        partial(_on_sentences, aligned, trial, split, which, sizes)
        for trial, which in kinds
        for split in splits
    ]
    diagnosis, *parts = job.parts("splits", [diagnose, *calls])
    results: list[Arrays] = [{} for _ in splits]
    for result, part in zip(cycle(results), parts):
        result.update(part.load())
    return results, diagnosis.load()


def _on_sentences(aligned: Checkpoint, function: Callable[..., Arrays], *arguments: Any) -> Arrays:
    """Load the aligned sentences, and call `function` with them and the other arguments."""
    return function(svqtree_trials.sentences(aligned.load()), *arguments)


def _prompt_roles(split: Split, prompts: int) -> list[str]:
    """Return each prompt's role in a split: source, target, learning (for both speakers), test, or ""."""
    roles = np.full(prompts, "", object)
    roles[split.source] = "source"
    roles[split.target] = "target"
    roles[split.test] = "test"
    roles[np.intersect1d(split.source, split.target)] = "learning"
    return list(roles)


def _scores_dataset(
    results: Sequence[Arrays], names: Sequence[str], sizes: Sequence[int], in_decibels: bool
) -> xr.Dataset:
    """Assemble the splits' scores into the experiment's dataset, with the differences between pairings.

    With `in_decibels`, the distortions are scaled to dB. `difference` is a pairing's distortion minus a
    baseline's, averaged over the splits, and `difference_margin` is its margin of error.
    """

    def by_pairing(variable: str, *shape: int) -> Floats:
        """Stack one score as (splits, pairings, *shape), with NaN where a pairing lacks it."""
        return np.array(
            [[split.get(f"{name}/{variable}", np.full(shape, np.nan)) for name in names] for split in results]
        )

    distortion = by_pairing("distortion", len(sizes)) * (DECIBELS if in_decibels else 1)
    differences = distortion[:, :, None] - distortion[:, None]
    dataset = schema.dataset(
        "experiment",
        accumulated_distance=by_pairing("accumulated_distance", 2).swapaxes(1, 2),
        conversion_error=by_pairing("conversion_error", len(sizes), len(NORMALISATIONS)),
        distortion=distortion,
        difference=differences.mean(axis=0),
        difference_margin=margin(differences),
        **{name: [split[name] for split in results] for name in ("rms", "leaves", "depth", "tree_kept")},
        trajectory=results[0]["trajectory"],
        split=np.arange(len(results)),
        subset=["learning", "test"],
        pairing=names,
        baseline=names,
        components=sizes,
        normalisation=NORMALISATIONS,
        space=["target", *PAPER_PAIRINGS],
        coefficient=1 + np.arange(results[0]["rms"].shape[1]),
        level=1 + np.arange(svqtree_trials.LEVELS),
    )
    for name in ("distortion", "difference", "difference_margin") if in_decibels else ():
        dataset[name].attrs["units"] = "dB"
    return dataset
