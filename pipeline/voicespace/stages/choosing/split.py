"""`split`: panels that share no speaker, each of which mirrors the pool."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BeforeValidator

from voicespace.acoustics.arrays import Integers, Mask, stream
from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.engine.building import Recipe
from voicespace.engine.checks import known
from voicespace.engine.options import Flag, Names, command
from voicespace.reporting.tables.split import split_table
from voicespace.selection.goals import GOALS
from voicespace.selection.panels import Division, divide, random_mismatch, share_prompts
from voicespace.selection.quality import SpeakerPool
from voicespace.stages.choosing import flags
from voicespace.stages.choosing.attributes import all_groups, with_columns
from voicespace.stages.choosing.evidence import PoolEvidence
from voicespace.stages.choosing.naming import Naming
from voicespace.stages.choosing.options import ChoosingOptions
from voicespace.stages.choosing.panel_rules import checked_sizes, division, panel_counts, panel_quotas
from voicespace.stages.choosing.rules import matched_columns
from voicespace.stages.choosing.takes import take_table
from voicestore.errors import InputError
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.watching import Watched


class SplitOptions(ChoosingOptions):
    panels: Annotated[
        Mapping[str, Any] | None,
        BeforeValidator(checked_sizes),
        Flag(
            "Each panel's count of speakers, its share, or `rest`: train=67, dev=0.1, test=10%.",
            "NAME=SIZE...",
            positional=True,
            parse=flags.pairs,
        ),
    ] = None
    _: KW_ONLY
    pin: Annotated[
        Mapping[str, Names] | None,
        Flag(
            "Put these in that panel: ids with commas between, a file of ids, or COLUMN=VALUE.",
            "PANEL=SPEAKERS...",
            parse=flags.pins,
        ),
    ] = None
    disjoint_prompts: Annotated[
        bool, Flag("Give each text to one panel, and drop the other panels' takes of it.")
    ] = False

    def check(self) -> None:
        if not self.panels:
            raise InputError('Name the panels and their sizes, as in {"train": 0.8, "test": 0.2}.')
        known("--pin", self.pin or {}, list(self.panels))

    def results(self) -> list[str]:
        return [f"split/{self.name}" if self.name else "split"]


@command(SplitOptions)
def split(options: SplitOptions) -> xr.Dataset:
    """Divide the speakers into panels, such as train, dev and test, so that each mirrors the pool.

    Returns:
        The split. Its `panel` names each speaker's panel, and is empty for those in none.
    """
    assert options.panels
    evidence = options.evidence()
    table, naming, names = evidence.table, Naming(evidence.table), list(options.panels)
    pins: dict[str, list[str]] = {name: [] for name in names}
    for name, entries in (options.pin or {}).items():
        pins[known("--pin", [name], names)[0]] += naming.speakers("--pin", entries)
    excluded = naming.speakers("--exclude", options.exclude)
    pinned = np.array([evidence.mask(ids) for ids in pins.values()])
    eligible = ~evidence.mask(excluded) & (~evidence.mask(evidence.not_speech) | pinned.any(axis=0))
    counts = panel_counts(options.panels, int(eligible.sum()))
    match, quotas = matched_columns(options.match, table), panel_quotas(options.quotas, names, table)
    allowed = division(evidence, dict(zip(names, counts, strict=True)), eligible, pinned, match, quotas)

    takes = take_table(evidence.features) if evidence.features else None
    if options.disjoint_prompts and (takes is None or (takes.reading == "").all()):
        raise InputError("--disjoint-prompts needs a corpus whose utterances have prompts or texts.")
    writer = Writer(evidence.storing.workspace, [*evidence.storing.files, *naming.files], options.force)
    if options.output is not None:
        writer.check_table(options.output)

    key = options.key(
        metrics=list(evidence.layers),
        metric_weight=evidence.metric_weight.tolist(),
        panels=list(zip(names, counts, strict=True)),
        pin=pins,
        exclude=excluded,
        match=match,
        quotas=quotas,
        twins=evidence.twins,
    )
    recipe = Recipe(options.results()[0], 1, key, seed=options.seed, watched=Watched.of(naming.files))
    (result,) = evidence.storing.results(
        [(recipe, lambda gather: _split(options, evidence, allowed, eligible, match, takes))]
    )
    if options.output is not None:
        writer = replace(writer, workspace=evidence.storing.opened())
        writer.write_table(options.output, split_table(result))
    return result


def _split(
    options: SplitOptions,
    evidence: PoolEvidence,
    allowed: Division,
    eligible: Mask,
    match: Mapping[str, list[float]],
    takes: pd.DataFrame | None,
) -> xr.Dataset:
    ids, names = evidence.table.index, np.array([*(options.panels or {}), ""], object)
    pool, speech = SpeakerPool(evidence.matrices, eligible.astype(np.float64), eligible), None
    if takes is not None:
        takes = takes[takes.usable].assign(seconds=takes.speech / FRAME_RATE)
        speech = takes.groupby("speaker").seconds.sum().reindex(ids, fill_value=0).to_numpy()
    panel = divide(pool, evidence.metric_weight, allowed, speech, stream(options.seed, "split"))

    inside = panel == np.arange(len(allowed.panels))[:, None]
    mismatch = np.hstack([GOALS["mirror"].measure(pool, np.flatnonzero(each)[None]) for each in inside])
    groups = all_groups(evidence.table, match)
    values = {
        "speaker": ids,
        "metric": list(evidence.layers),
        "metric_weight": evidence.metric_weight,
        "panel": names[panel],
        "panel_name": names[:-1],
        "panel_size": inside.sum(axis=1),
        "in_population": eligible,
        "not_speech": evidence.mask(evidence.not_speech),
        "mismatch": 100 * mismatch / pool.usual[:, None],
        "random_mismatch": 100 * random_mismatch(pool, inside.sum(axis=1)) / pool.usual[:, None],
        "group_attribute": [group.attribute for group in groups],
        "group_value": [group.value for group in groups],
        "group_pool": [(group.inside & eligible).sum() for group in groups],
        "group_panel": inside.astype(int) @ np.reshape([g.inside for g in groups], (-1, len(ids))).T,
    }
    if takes is not None:
        takes = takes.assign(panel=panel[ids.get_indexer(pd.Index(takes.speaker))]).query("panel >= 0")
        values |= _speech(takes, ids, names, inside.sum(axis=1), options.disjoint_prompts)
    dataset = with_columns(schema.dataset("split", **values), evidence.speakers)
    return dataset.assign_attrs(not_counted=evidence.not_counted)


def _speech(
    takes: pd.DataFrame, ids: pd.Index, names: Any, sizes: Integers, disjoint: bool
) -> dict[str, Any]:
    """What each panel and speaker keeps of the takes, which have a `panel`, and which prompts are whose."""
    values: dict[str, Any] = {}
    kept = np.ones(len(takes), bool)
    if disjoint:
        is_read = (takes.reading != "").to_numpy()
        prompt, readings = pd.factorize(takes.reading[is_read], sort=True)
        amount = np.zeros((len(readings), len(sizes)))
        np.add.at(amount, (prompt, takes.panel[is_read]), takes.seconds[is_read])
        owner = share_prompts(amount, sizes / sizes.sum())
        kept[is_read] = owner[prompt] == takes.panel[is_read]
        values = {"prompt": readings, "prompt_panel": names[owner], "unprompted": (~is_read).sum()}
    return values | {
        "panel_speech": np.bincount(takes.panel, takes.seconds * kept, len(sizes)),
        "dropped_speech": np.bincount(takes.panel, takes.seconds * ~kept, len(sizes)),
        "speaker_speech": np.bincount(
            ids.get_indexer(pd.Index(takes.speaker)), takes.seconds * kept, len(ids)
        ),
    }
