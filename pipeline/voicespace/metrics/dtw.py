"""The mean DTW cost over the units that two speakers share (Charlet et al., section 3.3)."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from voicespace.acoustics.arrays import Arrays, Integers, join, starts_of
from voicespace.acoustics.dtw import dtw_costs
from voicespace.metrics import hubs, screening
from voicespace.metrics.base import Diagnostics, Metric, Notice
from voicespace.metrics.speech import Speech, rows_of

# Costs differ between pairs by a few per cent, and other metrics by tens. Raised to this power, they sway a
# selection as much as their weight says.
_POWER = 4


class Dtw(Metric):
    """A model says only where a speaker's takes lie and which to use. The frames are read again."""

    needs = "units"
    # How near a speaker's takes are to everyone's says more of their noise than of their voice.
    hub_exponent = hubs.FULL
    own_options = ("wrong", "screen")
    pair_counts = ("shared_units",)

    def background(self, sample: Sequence[Speech], rng: np.random.Generator) -> Arrays:
        """The exemplars for screening."""
        chosen = sample[: screening.SAMPLE_SPEAKERS if self.settings.screen else 0]
        blocks = (self._for_screening(self.model(speech, {}), speech) for speech in chosen)
        return screening.exemplars(blocks, self._rule)

    def model(self, speech: Speech, background: Arrays) -> Arrays:
        """Each take from its first speech frame to its last, before any is set aside."""
        spoken = np.flatnonzero(speech.is_speech)
        first = spoken.searchsorted(speech.unit_start)
        last = spoken.searchsorted(speech.unit_start + speech.unit_count) - 1
        heard = last >= first
        start = spoken[first[heard]]
        count = spoken[last[heard]] + 1 - start
        return {
            "unit": speech.unit[heard],
            "start": start,
            "count": count,
            "kept": np.ones(len(count), bool),
            "takes": np.array([len(count)]),
            "usable_frames": count.sum(keepdims=True),
        }

    def models(self, speeches: Iterable[Speech], background: Arrays) -> list[Arrays]:
        """The takes of a block are screened together, which fills the DTW kernel's lanes."""
        if not self.settings.screen:
            return super().models(speeches, background)
        models, blocks = [], []
        for speech in speeches:
            models.append(self.model(speech, background))
            blocks.append(self._for_screening(models[-1], speech))
        block = join(blocks)
        wrong = screening.wrong_takes(block, background, self._rule)
        for model, own in zip(models, np.split(wrong, starts_of(block["takes"])[1:]), strict=True):
            model |= {"kept": ~own, "usable_frames": model["count"][~own].sum(keepdims=True)}
        return models

    def block(self, models: Sequence[Arrays], speeches: Sequence[Speech]) -> Arrays:
        """The joined models, with all their takes' `frames` end to end."""
        each = zip(models, speeches, strict=True)
        frames = [speech.frames.take(rows_of(own["start"], own["count"]), axis=0) for own, speech in each]
        return join(models) | {"frames": np.concatenate(frames)}

    def compare(self, a: Arrays, b: Arrays, background: Arrays) -> Arrays:
        total = np.zeros((len(a["takes"]), len(b["takes"])))
        shared = np.zeros(total.shape, np.int32)
        first, second = screening.by_unit(a, a["kept"]), screening.by_unit(b, b["kept"])
        ours, theirs = _speakers(a), _speakers(b)
        for unit in sorted(first.keys() & second.keys()):
            # Popped, so that the copy which the kernel makes of each unit is freed for the next.
            (rows, x), (columns, y) = first.pop(unit), second.pop(unit)
            pairs = np.ix_(ours[rows], theirs[columns])
            total[pairs] += dtw_costs(x, None if a is b else y)
            shared[pairs] += 1
        enough = shared >= max(1, self.settings.usual_units // 10)
        distance = np.where(enough, total / np.maximum(shared, 1), np.nan)
        return {"distance": distance ** (1 if self.settings.published else _POWER), "shared_units": shared}

    def diagnostics(self, everyone: Arrays, background: Arrays, speakers: Sequence[str]) -> Diagnostics:
        aside = ~everyone["kept"]
        whose, units = np.array(speakers)[_speakers(everyone)[aside]], everyone["unit"][aside]
        takes = [f"{speaker} {unit}" for speaker, unit in zip(whose, units, strict=True)]
        notice = Notice(
            f"dtw sets aside {len(units)} of {len(aside)} takes as unlike their unit: {{}}.", takes
        )
        return Diagnostics(
            {"set_aside_speaker": whose, "set_aside_unit": units}, [notice] if len(units) else []
        )

    @property
    def _rule(self) -> screening.Rule:
        return screening.PUBLISHED if self.settings.published else screening.DEFAULT

    def _for_screening(self, model: Arrays, speech: Speech) -> Arrays:
        """One speaker's takes, as `screening` wants them."""
        if speech.treatment == "normalised":
            # That serves to tell voices apart. Words are told apart better on all the bands, unscaled.
            speech = replace(speech, treatment="centred")
        step = self._rule.step
        count = -(-model["count"] // step)
        rows = step * rows_of(np.zeros_like(count), count) + np.repeat(model["start"], count)
        return model | {"count": count, "frames": speech.frames.take(rows, axis=0)}


def _speakers(block: Arrays) -> Integers:
    """The speaker of each take."""
    return np.repeat(np.arange(len(block["takes"])), block["takes"])
