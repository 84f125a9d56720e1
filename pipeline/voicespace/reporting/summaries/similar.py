"""What `similar` says."""

import numpy as np
import xarray as xr

from voicespace.reporting.summaries.base import Summary
from voicespace.reporting.tables.base import Table, frame_of, marked
from voicestore.errors import some

# A speaker may be the very person if at least the first share of people's own takes are as far apart, and
# a pool of this size would have at most so many strangers as near.
_OWN, _STRANGERS = 0.05, 0.25


def similar(result: xr.Dataset) -> Summary:
    voice, by_model = result.voice.item(), result.attrs["by_model"]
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
    first = some(result.speaker.values, 3) or "nobody"
    answer: list[str | Table] = [
        f"{marked('Nearest', result)} to {voice}{about}: {first}.",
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
        [] if by_model else ["Without --model, a shared room and microphone make voices seem near too."],
        data={"similar": result.to_dataframe().reset_index().to_dict("records")},
    )
