"""A chosen list as the variables of the stored selection."""

from typing import Any

import numpy as np
import pandas as pd

from voicespace.acoustics.arrays import Integers, Mask
from voicespace.selection.appraisal import PERCENTILES, Clusters, Coverage
from voicespace.stages.choosing.attributes import all_groups
from voicespace.stages.choosing.evidence import Evidence
from voicespace.stages.choosing.rules import LITTLE_DATA, Rules
from voicestore.errors import tally


def pool_and_list(
    evidence: Evidence,
    rules: Rules,
    selected: Mask,
    clusters: Clusters,
    coverage: Coverage,
    reserves: Integers,
) -> dict[str, Any]:
    # The last id is for the place -1, which is nobody.
    ids = np.array([*evidence.table.index, ""], object)
    kept = selected if rules.kept is None else rules.kept
    groups = all_groups(evidence.table, rules.match)
    represented = pd.DataFrame(np.where(rules.population, coverage.speaker_coverage, np.nan).T)
    group_coverage = [represented[group.inside].mean() for group in groups]
    return {
        "speaker": ids[:-1],
        "metric": list(evidence.layers),
        "metric_weight": evidence.metric_weight,
        "percentile": PERCENTILES,
        **coverage._asdict(),
        **clusters._asdict(),
        "reference": ids[clusters.reference],
        "overall_reference": ids[clusters.overall_reference],
        "rank": np.arange(reserves.shape[1]) + 1,
        "reserve": ids[reserves],
        "added": selected & ~kept,
        "dropped": kept & ~selected,
        "in_population": rules.population,
        "little_data": evidence.data < LITTLE_DATA,
        "not_speech": evidence.mask(evidence.not_speech),
        "worth_a_listen": _doubts(evidence, selected, rules.population, clusters.overall_reference),
        "group_attribute": [group.attribute for group in groups],
        "group_value": [group.value for group in groups],
        "group_pool": [(group.inside & rules.population).sum() for group in groups],
        "group_selected": [(group.inside & selected).sum() for group in groups],
        "group_coverage": np.reshape(group_coverage, (len(groups), len(evidence.layers))).T,
    }


def not_counted(evidence: Evidence) -> list[str]:
    return [name for name in evidence.offered if name not in evidence.layers]


def _doubts(evidence: Evidence, selected: Mask, population: Mask, reference: Integers) -> list[str]:
    """Selection is drawn to broken recordings, since they look like rare voices."""
    flags: dict[str, list[str]] = {}
    if features := evidence.features:
        for speaker, flag in zip(features.read("utterance_speaker"), features.read("flag"), strict=True):
            flags.setdefault(speaker, []).extend([flag] if flag else [])
    alone = population & (np.bincount(reference[reference >= 0], minlength=len(selected)) <= 1)
    doubts = []
    for speaker, chosen, is_alone in zip(evidence.table.index, selected, alone, strict=True):
        reasons = [f"flagged: {tally(flags[speaker])}"] if flags.get(speaker) else []
        reasons += ["stands only for themselves"] if is_alone else []
        doubts.append("; ".join(reasons) if chosen else "")
    return doubts
