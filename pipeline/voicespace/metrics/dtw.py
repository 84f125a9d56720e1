"""The `dtw` metric, and the screening of takes that do not match their prompt.

A unit is a breath group or a short prompt. A long prompt without labelled groups is cut into groups
automatically.

A block is a dictionary of arrays: the concatenated `frames` of its takes; each take's `unit`, frame `count`
and `kept` flag; and each speaker's number of `takes`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicespace.acoustics.alignment import (
    DownsampledTake,
    average_frames,
    carry_groups,
    fit_template,
    group_edges,
)
from voicespace.acoustics.arrays import (
    Arrays,
    Floats,
    Integers,
    Mask,
    join,
    kernel,
    robust_deviation,
    starts_of,
)
from voicespace.acoustics.dtw import Takes, dtw_costs
from voicespace.metrics import corrections
from voicespace.metrics.base import (
    DTW_POWER,
    DTW_STEP,
    TEMPLATE_TAKES,
    Diagnostics,
    Metric,
    MetricWarning,
    Speech,
    rows_of,
)

SAMPLE_SPEAKERS = 32

_FEWEST_EXEMPLARS = 5
_MOST_EXEMPLARS = 16
_EXEMPLAR_FRAMES = 1_000_000
_FEWEST_TAKES = 4
# Two takes of the same words differ by several per cent, however uniform a corpus is.
_LEAST_EXCESS = 0.1


class Rule(NamedTuple):
    """When to set a take aside. Costs are compared by their logarithms.

    Attributes:
        step: The hop between the frames that are aligned. Every second frame is enough to tell words apart.
        deviations: A take is suspect when its cost is this many robust deviations above its speaker's.
        order: A suspect take is cleared if it aligns this much better forwards than backwards.
    """

    step: int
    deviations: float
    order: float


DEFAULT = Rule(2, 2.75, 0.18)
PUBLISHED = Rule(1, 3.5, np.inf)


def exemplars(speakers: Iterable[Arrays], rule: Rule) -> Arrays:
    """Collect reference takes of each unit for screening, from one block per speaker.

    The result also has each unit's median score, `usual`, and the `limit` by which a take's excess over that
    median may exceed its speaker's typical excess.

    A unit gets its first `_MOST_EXEMPLARS` kept takes, until `_EXEMPLAR_FRAMES` frames are held in all. Units
    with fewer than `_FEWEST_EXEMPLARS` takes are dropped. If none is left, `unit` is empty and the limit is
    infinite.
    """
    takes: defaultdict[str, list[tuple[int, Floats]]] = defaultdict(list)
    held = 0
    for speaker, block in enumerate(speakers):
        each = np.split(block["frames"], starts_of(block["count"])[1:])
        for unit, kept, take in zip(block["unit"].tolist(), block["kept"], each, strict=False):
            if kept and len(takes[unit]) < _MOST_EXEMPLARS and held < _EXEMPLAR_FRAMES:
                takes[unit].append((speaker, take.copy()))
                held += len(take)
    units = sorted(unit for unit in takes if len(takes[unit]) >= _FEWEST_EXEMPLARS)
    if not units:
        return {"unit": np.empty(0, str), "limit": np.array(np.inf)}
    usual = []
    excesses = defaultdict(list)
    for unit in units:
        scores = _scores(dtw_costs(Takes.of([take for _, take in takes[unit]])))
        usual.append(np.median(scores))
        for (speaker, _), score in zip(takes[unit], scores, strict=True):
            excesses[speaker].append(score - usual[-1])
    spread = np.concatenate([np.subtract(own, np.median(own)) for own in excesses.values()])
    limit = rule.deviations * robust_deviation(spread, centre=0)
    chosen = Takes.of([take for unit in units for _, take in takes[unit]])
    counts = [len(takes[unit]) for unit in units]
    return {
        "frames": chosen.frames,
        "start": chosen.start,
        "count": chosen.count,
        "unit": np.repeat(units, counts),
        "usual": np.repeat(usual, counts),
        "limit": np.array(max(limit, _LEAST_EXCESS)),
    }


def wrong_takes(block: Arrays, exemplars: Arrays, rule: Rule) -> Mask:
    """Return a mask of the takes in a block that seem to contain other words than their prompt.

    Each take is compared with the same speaker's other takes, since an unusual voice is far from
    everyone. A shouted or whispered take is far too, but its sounds come in the exemplars' order: it
    aligns much better forwards than backwards, which other words do not.

    A take is flagged if its excess cost is over its speaker's median by the exemplars' `limit`, and it aligns
    better forwards by less than `rule.order`. Only kept takes of units with exemplars are judged, and only if
    their speaker has `_FEWEST_TAKES` such takes.
    """
    excess = _excess(block, exemplars, block["kept"] & np.isin(block["unit"], exemplars["unit"]))
    suspect = np.zeros(len(excess), bool)
    for own in np.split(np.arange(len(excess)), starts_of(block["takes"])[1:]):
        if len(judged := own[np.isfinite(excess[own])]) >= _FEWEST_TAKES:
            suspect[judged] = excess[judged] > np.median(excess[judged]) + exemplars["limit"]
    return np.asarray(_excess(block, exemplars, suspect, backwards=True) - excess < rule.order)


def by_unit(block: Arrays, among: Mask) -> dict[str, tuple[Integers, Takes]]:
    """Group the takes selected by the mask `among` by unit, as {unit: (indices in the block, takes)}."""
    start = starts_of(block["count"])
    order = np.argsort(block["unit"], kind="stable")
    order = order[among[order]]
    units, firsts = np.unique(block["unit"][order], return_index=True)
    return {
        unit: (rows, Takes(block["frames"], start[rows], block["count"][rows]))
        for unit, rows in zip(units.tolist(), np.split(order, firsts[1:]), strict=False)
    }


def _excess(block: Arrays, exemplars: Arrays, among: Mask, *, backwards: bool = False) -> Floats:
    """Return each take's score against the exemplars minus its unit's median score, or NaN if not `among`.

    With `backwards`, the takes are reversed in time first.
    """
    excess = np.full(len(among), np.nan)
    for unit, (rows, takes) in by_unit(block, among).items():
        own = np.flatnonzero(exemplars["unit"] == unit)
        theirs = Takes(exemplars["frames"], exemplars["start"][own], exemplars["count"][own])
        if backwards:
            spans = zip(takes.start, takes.start + takes.count, strict=True)
            takes = Takes.of([takes.frames[start:end][::-1] for start, end in spans])
        excess[rows] = _scores(dtw_costs(takes, theirs)) - exemplars["usual"][own[0]]
    return excess


def _scores(costs: Floats) -> Floats:
    """Return the log of each row's mean DTW cost against the nearer half of the exemplars.

    The nearer half are the most similar voices. A take may itself be an exemplar, so costs of 0 are ignored.
    """
    ranked = np.sort(np.where(costs > 0, costs, np.inf), axis=1)
    half = np.arange(costs.shape[1]) < np.count_nonzero(costs, axis=1)[:, None] / 2
    return np.asarray(np.log(np.maximum(ranked.sum(axis=1, where=half), 1e-9) / half.sum(axis=1).clip(1)))


class Dtw(Metric):
    """The mean DTW cost between two speakers' takes of the same units.

    A model stores only where a speaker's takes lie and which to use. The frames are read again for each
    comparison.
    """

    needs = "units"
    treatment = "rebanded"
    # How near a speaker's takes are to everyone's says more of their noise than of their voice.
    hub_exponent = corrections.FULL
    own_options = ("wrong", "screen")
    pair_counts = ("shared_units",)

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """Fit a template of each long prompt, and collect the exemplars for screening.

        The exemplars come from the first `SAMPLE_SPEAKERS` speakers. There are none if screening is off.
        """
        background = _templates(sample if self.settings.long_prompts else (), self.settings.long_prompts)
        chosen = sample[: SAMPLE_SPEAKERS if self.settings.screen else 0]
        blocks = (self._for_screening(self.model(speech, background), speech) for speech in chosen)
        return background | exemplars(blocks, self._rule)

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        """Return the frame span of each of the speaker's units, trimmed to its speech, before screening.

        Long prompts are cut into groups, and units with no speech are dropped. The arrays are each take's
        `unit`, `start`, `count` and `kept` flag, the number of `takes`, and the `usable_frames` of the kept
        takes.
        """
        units = self._units(speech, background)
        spoken = np.flatnonzero(speech.is_speech)
        first = spoken.searchsorted(units["start"])
        last = spoken.searchsorted(units["end"]) - 1
        has_speech = last >= first
        start = spoken[first[has_speech]]
        count = spoken[last[has_speech]] + 1 - start
        kept = units["kept"][has_speech]
        return {
            "unit": units["unit"][has_speech],
            "start": start,
            "count": count,
            "kept": kept,
            "takes": np.array([len(count)]),
            "usable_frames": count[kept].sum(keepdims=True),
        }

    def models(self, speeches: Iterable[Speech], background: Arrays) -> list[Arrays]:
        """Return each speaker's model, with the takes that fail screening marked as not `kept`.

        The takes of a block are screened together, which fills the DTW kernel's lanes.

        Failed takes no longer count in `usable_frames`. If screening is off, the models are those of `model`.
        """
        if not self.settings.screen:
            return super().models(speeches, background)
        models, blocks = [], []
        for speech in speeches:
            models.append(self.model(speech, background))
            blocks.append(self._for_screening(models[-1], speech))
        block = join(blocks)
        wrong = wrong_takes(block, background, self._rule)
        for model, own in zip(models, np.split(wrong, starts_of(block["takes"])[1:]), strict=True):
            model["kept"] &= ~own
            model["usable_frames"] = model["count"][model["kept"]].sum(keepdims=True)
        return models

    def block(self, models: Sequence[Arrays], speeches: Sequence[Speech]) -> Arrays:
        """Join the models, and add all their takes' `frames`, downsampled unless `published`."""
        step = 1 if self.settings.published else DTW_STEP
        each = zip(models, speeches, strict=True)
        frames = [average_frames(speech.frames, own["start"], own["count"], step) for own, speech in each]
        block = join(models)
        return block | {"frames": np.concatenate(frames), "count": -(-block["count"] // step)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        """Return the mean DTW cost over the units that two speakers share, and the number of those units.

        By default, units are weighted by length and the mean is raised to `DTW_POWER`. In the paper, they
        count equally. The distance is NaN if too few units are shared.

        Only kept takes count. A pair must share a tenth of `usual_units`, and at least one. The arrays are
        named `distance` and `shared_units`.
        """
        total, weights = np.zeros((2, len(a["takes"]), len(b["takes"])))
        shared = np.zeros(total.shape, np.int32)
        first, second = by_unit(a, a["kept"]), by_unit(b, b["kept"])
        ours, theirs = _speakers(a), _speakers(b)
        for unit in sorted(first.keys() & second.keys()):
            # Popped, so that the copy which the kernel makes of each unit is freed for the next.
            (rows, x), (columns, y) = first.pop(unit), second.pop(unit)
            costs = dtw_costs(x, None if a is b else y)
            weight = np.ones(costs.shape, np.int64) if self.settings.published else x.count[:, None] + y.count
            add_costs(costs, weight, ours[rows], theirs[columns], total, weights, shared)
        enough = shared >= max(1, self.settings.usual_units // 10)
        distance = np.where(enough, total / np.maximum(weights, 1), np.nan)
        return {"distance": distance ** (1 if self.settings.published else DTW_POWER), "shared_units": shared}

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        """List the speaker and unit of each take that was set aside, with a warning if there are any."""
        aside = ~everyone["kept"]
        whose = np.array(speakers)[_speakers(everyone)[aside]]
        units = everyone["unit"][aside]
        warning = MetricWarning(
            f"dtw sets aside {len(units):,} of {len(aside):,} prompts or breath groups as unlike other "
            "speakers'. To find the takes that need recording again, run `voicespace check`."
        )
        return Diagnostics(
            {"set_aside_speaker": whose, "set_aside_unit": units}, [warning] if len(units) else []
        )

    @property
    def _rule(self) -> Rule:
        """The screening rule for these settings.

        It is `PUBLISHED` if `published` is set, and otherwise `DEFAULT`.
        """
        return PUBLISHED if self.settings.published else DEFAULT

    def _units(self, speech: Speech, background: Arrays) -> Arrays:
        """Return each unit's name, `start`, `end` and `kept` flag, with long prompts cut into groups.

        Groups named in `speech.wrong` are left out. If the setting `half` is 0 or 1, only that half of each
        uncut unit is returned, and every second group of a cut prompt.
        """
        half = self.settings.half
        start = speech.unit_start
        count = speech.unit_count
        is_cut = np.isin(speech.unit, background["template_prompt"])
        if half is not None:
            start = start + half * (count // 2)
            count = count // 2
        whole = {"unit": speech.unit, "start": start, "end": start + count, "kept": ~is_cut}
        tables = [{name: values[~is_cut] for name, values in whole.items()}]
        for k in np.flatnonzero(is_cut).tolist():
            groups = _groups(speech, k, background)
            wanted = ~np.isin(groups["unit"], list(speech.wrong))
            if half is not None:
                wanted &= np.arange(len(wanted)) % 2 == half
            tables.append({name: values[wanted] for name, values in groups.items()})
        return join(tables)

    def _for_screening(self, model: Arrays, speech: Speech) -> Arrays:
        """Return one speaker's takes as a block for `exemplars` and `wrong_takes`, with subsampled frames.

        The step is the screening rule's. Speech with this metric's default normalisation is only centred
        instead.
        """
        if speech.treatment == self.treatment:
            # The default normalisation separates voices. Words are separated better on all bands, unscaled.
            speech = replace(speech, treatment="centred")
        step = self._rule.step
        count = -(-model["count"] // step)
        rows = step * rows_of(np.zeros_like(count), count) + np.repeat(model["start"], count)
        return model | {"count": count, "frames": speech.frames.take(rows, axis=0)}


@kernel
def add_costs(
    costs: Floats,
    weight: Integers,
    rows: Integers,
    columns: Integers,
    total: Floats,
    weights: Floats,
    shared: Integers,
) -> None:
    """Add one unit's weighted costs, weights and a count of 1 to the running sums of each speaker pair.

    `rows` and `columns` give the speaker of each row and column of `costs`.
    """
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            total[row, column] += weight[i, j] * np.float64(costs[i, j])
            weights[row, column] += weight[i, j]
            shared[row, column] += 1


def _downsample(speech: Speech, unit: int) -> DownsampledTake:
    """Return the speaker's take of the unit with this index, downsampled for alignment with a template."""
    rows = slice(speech.unit_start[unit], speech.unit_start[unit] + speech.unit_count[unit])
    return DownsampledTake.of(speech.cepstra[rows], speech.is_speech[rows])


def _templates(sample: Sequence[Speech], prompts: Collection[str]) -> Arrays:
    """Fit a template for each of `prompts` that the sample contains, and return them concatenated.

    Each template averages up to `TEMPLATE_TAKES` takes. `template_prompt` names the prompts, and
    `template_ends` holds their boundaries in `templates`, starting with 0.
    """
    takes: dict[str, list[DownsampledTake]] = {}
    for speech in sample:
        for k, unit in enumerate(speech.unit.tolist()):
            if unit in prompts and len(own := takes.setdefault(unit, [])) < TEMPLATE_TAKES:
                own.append(_downsample(speech, k))
        if sum(map(len, takes.values())) == TEMPLATE_TAKES * len(prompts):
            break
    templates = [fit_template(own) for own in takes.values()]
    return {
        "template_prompt": np.array(list(takes), str),
        "template_ends": np.cumsum([0, *map(len, templates)]),
        "templates": np.concatenate(templates) if templates else np.empty(0),
    }


def _groups(speech: Speech, unit: int, background: Arrays) -> Arrays:
    """Cut one take of a long prompt into groups by aligning it with the prompt's template.

    Return each group's `unit` name, `start` and `end`. A group of implausible length is not `kept`.
    """
    k = background["template_prompt"].tolist().index(speech.unit[unit])
    template = background["templates"][slice(*background["template_ends"][k : k + 2])]
    take = _downsample(speech, unit)
    start, count, likely = carry_groups(take, take.path_to(template), group_edges(template))
    names = [f"{speech.unit[unit]}/{number}" for number in range(1, len(start) + 1)]
    start += speech.unit_start[unit]
    return {"unit": np.array(names), "start": start, "end": start + count, "kept": likely}


def _speakers(block: Arrays) -> Integers:
    """Return the speaker index of each take in a block."""
    return np.repeat(np.arange(len(block["takes"])), block["takes"])
