"""The few seconds of speech that the report plays: of the chosen, of suspects, and of conversions."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd
import soxr
import xarray as xr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import speech_span
from voicespace.reporting.contents import Contents, suspects_to_play
from voicespace.stages.shared.recordings import read_clip, read_clips
from voicespace.stages.shared.vocoder import converted, require_vocoder
from voicestore.errors import InputError, tally
from voicestore.inputs.audio import BadAudio, Clip, encode
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result
from voicestore.store.utterances import one_take_each, stored_clips, utterance_table

_CLIP_SECONDS, _EXAMPLE_SECONDS = 3, 10
_MOST_SPEAKERS = 300
_RATE = 16000


def add_clips(contents: Contents, results: Mapping[str, Result]) -> None:
    """Audio that is out of reach is an omission, and no error."""
    features = results["features"]
    table, clips = utterance_table(features), stored_clips(features)
    if contents.selection is not None:
        contents.voices = _one_for_each(table, contents.selection)
    suspects = suspects_to_play(contents.audit) if contents.audit is not None else []
    wanted = sorted(
        {*contents.voices.values(), *(k for each in suspects for row in each.rows for _, k in row.takes)}
    )
    is_speech = FrameReader(features, "is_speech")
    firsts = (speech_span(is_speech(table.start[k], table.frames[k])).start - 10 for k in wanted)
    cuts = [
        _cut(clips[k], table.frames[k], first, _CLIP_SECONDS) for k, first in zip(wanted, firsts, strict=True)
    ]
    failures = []
    for index, recording in read_clips(cuts, _RATE):
        if isinstance(recording, BadAudio):
            failures.append(str(recording))
        else:
            contents.clips[wanted[index]] = encode(recording.samples, _RATE, "MP3")
    if failures:
        contents.omissions.append(
            f"Some clips are left out, since their audio is out of reach: {tally(failures)}."
        )
    for name, model in results.items():
        try:
            if model.attrs["kind"] == "model":
                contents.conversions[name.partition("/")[2]] = _example(model, table, clips)
        except (BadAudio, InputError) as error:
            contents.omissions.append(f"No example of {name} is played: {error}")


def _one_for_each(utterances: pd.DataFrame, selection: xr.Dataset) -> dict[str, int]:
    """An utterance of each chosen speaker, doubtful speakers first: a flagged one, or else their longest."""
    chosen = selection.isel(speaker=selection.selected.values)
    speakers = chosen.speaker.sortby(chosen.worth_a_listen == "").values[:_MOST_SPEAKERS]
    takes = utterances[utterances.speaker.isin(speakers)]
    takes = takes.assign(flagged=takes.flag != "").sort_values(
        ["flagged", "speech"], ascending=False, kind="stable"
    )
    takes = takes.drop_duplicates("speaker")
    return dict(zip(takes.speaker, takes.index.tolist(), strict=True))


def _example(model: Result, utterances: pd.DataFrame, clips: list[Clip]) -> dict[str, bytes]:
    """One sentence, converted and by both speakers: if possible, one that the model did not learn from."""
    require_vocoder(rate := model.attrs["sample_rate"])
    options, spoken = model.attrs["options"], utterances[utterances.speech > 0]
    target = options["target"]
    source = options["source"] or next(iter(spoken.speaker[spoken.speaker != target]), target)
    spoken = spoken[spoken.speaker.isin([source, target])]
    shared = one_take_each(spoken).sort_values("prompt", kind="stable")
    shared = shared[shared.duplicated("prompt", keep=False)]
    unseen = shared[shared.prompt.isin(options.get("hold_out", []))]
    takes = next(each for each in (unseen, shared, spoken) if len(each))
    rows = (takes.index[takes.speaker == speaker][0] for speaker in (source, target))
    cuts = [_cut(clips[k], utterances.frames[k], 0, _EXAMPLE_SECONDS) for k in rows]
    made = soxr.resample(converted(model, cuts[0]), rate, _RATE)
    caption = (
        "Converted (held out)" if len(unseen) else "Converted (the model may have learnt from this sentence)"
    )
    sounds = {
        f"Source: {source}": read_clip(cuts[0], _RATE).samples,
        caption: made,
        f"Target: {target}": read_clip(cuts[1], _RATE).samples,
    }
    return {caption: encode(samples, _RATE, "MP3") for caption, samples in sounds.items()}


def _cut(clip: Clip, frames: int, first_frame: int, seconds: float) -> Clip:
    start = clip.start + max(first_frame, 0) / FRAME_RATE
    return replace(clip, start=start, end=min(start + seconds, clip.start + (frames + 2) / FRAME_RATE))
