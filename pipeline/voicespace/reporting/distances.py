"""The tables and summaries of `distances` and `similar`."""

import numpy as np
import xarray as xr

from voicespace.metrics.corrections import goal_weights
from voicespace.reporting.base import NEXT_JOB, Kind, Remark, Summary, Table, frame_of, marked
from voicespace.reporting.select import ids_of
from voicestore.errors import some
from voicestore.store.schema import table_of

# The user is warned if no metric reaches this reliability.
_WEAK = 0.6
# `similar` calls a speaker possibly the same person if this fraction of people's own takes are as far apart,
_OWN = 0.05
# and if a pool of this size is expected to have at most this many strangers as near.
_STRANGERS = 0.25


def diagnostics(distances: xr.Dataset) -> list[Table]:
    """Return the table of the metrics' reliability, and the table of takes that dtw set aside, if any."""
    set_aside = table_of(distances, "set_aside")
    title = "Takes that dtw set aside as unlike their unit"
    return [metric_table(distances), *([Table("set-aside", title, set_aside)] if len(set_aside) else [])]


def metric_table(distances: xr.Dataset) -> Table:
    """Return a table of each metric's reliability, its coverage of speaker pairs, and its weight.

    All are percentages. The weight for mirroring and splitting has its own column where it differs.
    """
    cover, mirror = (
        goal_weights(distances.metric_weight.values, distances.manner_weight.values, mirrors=mirrors)
        for mirrors in (False, True)
    )
    frame = frame_of(
        {
            "metric": distances.metric,
            "reliability, %": 100 * distances.reliability,
            "pairs covered, %": 100 * distances.pair_coverage,
            "weight in a selection, %": 100 * cover / cover.sum(),
            **({"in mirror and split, %": 100 * mirror / mirror.sum()} if (mirror != cover).any() else {}),
        }
    )
    return Table("metrics", marked("How far each metric can be trusted on this corpus", distances), frame, 0)


def distances(matrices: xr.Dataset) -> Summary:
    """Summarise `distances`: say what was computed, and how reliable each metric is."""
    stores = matrices.attrs["stores"]
    published = all(attrs["options"].get("published") for attrs in stores.values())
    how = "as published" if published else "corrected for rooms and amounts of speech"
    answer: list[str | Table] = [
        marked(f"Distances between {matrices.sizes['speaker']} speakers", matrices)
        + f", by {some(stores, 8)}, {how}."
    ]
    if grown := [attrs for attrs in stores.values() if attrs["options"].get("extends")]:
        computed = max(attrs["computed_speakers"] for attrs in grown)
        answer.append(f"The last update computed {computed} new or changed speakers; --refit starts afresh.")
    answer += [
        metric_table(matrices),
        "Reliability is how well a metric would repeat on other speech from the same people.",
    ]
    paths = {metric: attrs["path"] for metric, attrs in stores.items()}
    by_metric = ("reliability", "pair_coverage", "metric_weight")
    return Summary(
        answer,
        _attention(matrices),
        next_step=NEXT_JOB,
        details=[f"distances/{metric}: {path}" for metric, path in paths.items()],
        data={"paths": paths, "metrics": list(stores)} | {name: matrices[name].values for name in by_metric},
    )


def _attention(matrices: xr.Dataset) -> list[str]:
    """Return warnings about speakers without speech, unused metrics and low reliability.

    Reliability is low if no metric that has a weight reaches `_WEAK`.
    """
    notes = []
    if "not_speech" in matrices and (others := ids_of(matrices, "not_speech")):
        notes.append(
            f"Most takes of {some(others, 10)} are not speech. They are never chosen unless included."
        )
    counted = matrices.metric_weight.values > 0
    if counted.any() and (silent := ~counted & (matrices.manner_weight.values == 0)).any():
        unused = some(matrices.metric.values[silent])
        notes.append(Remark(f"Not used, because too few pairs of speakers can be compared by it: {unused}."))
    if matrices.reliability.where(counted).max() < _WEAK:
        notes.append(
            "No metric is reliable on so little speech, so a selection will depend largely on chance."
        )
    return notes


KINDS = [
    Kind(
        "distances",
        "Map of the voices",
        place=20,
        template="map.html",
        headline=lambda r: f"{r.sizes['speaker']:,} speakers are compared by {', '.join(r.metric.values)}.",
        tables=diagnostics,
    ),
]


def similar(result: xr.Dataset) -> Summary:
    """Summarise `similar`: list the nearest speakers, and say whether any may be the same person.

    A speaker may be the same person if at least `_OWN` of people's own takes are as far apart, and at most
    `_STRANGERS` strangers in the pool are expected to be as near. Nothing is said of that if the distance
    between one person's takes is unknown.
    """
    pitch, rate = (result.attrs["voice_traits"][name] for name in ("pitch", "rate"))
    about = f" ({pitch:.0f} Hz, {rate:.1f} syllables a second)" if np.isfinite(pitch + rate) else ""
    frame = frame_of(
        {
            "speaker": result.speaker,
            "distance": result.distance,
            "own takes as far %": 100 * result.own_as_far,
            "strangers as near %": 100 * result.strangers_as_near,
            "pitch, semitones higher": result.pitch_difference,
            "syllables a second more": result.rate_difference,
        }
    )
    first = some(result.speaker.values, 3) or "nobody, since no other speaker has enough speech"
    answer: list[str | Table] = [
        f"{marked('Nearest', result)} to {result.voice.item()}{about}: {first}.",
        Table("similar", "", frame.dropna(axis=1, how="all"), digits=2),
    ]
    if np.isfinite(result.own_distance):
        is_rare = result.strangers_as_near * result.attrs["speaker_count"] <= _STRANGERS
        same = result.speaker.values[(result.own_as_far >= _OWN) & is_rare]
        answer.append(
            f"One person's takes are usually {result.own_distance.item():.2f} apart, and strangers' "
            f"{result.stranger_distance.item():.2f}. "
            + (
                f"May be the same person: {some(same)}."
                if len(same)
                else "Nobody stands out as the same person."
            )
        )
    return Summary(
        answer,
        []
        if result.attrs["by_model"]
        else ["Without --model, a shared room and microphone make voices seem near too."],
        data={"similar": result.to_dataframe().reset_index().to_dict("records")},
    )
