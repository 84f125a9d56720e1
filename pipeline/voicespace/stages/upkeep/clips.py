"""The few seconds of speech that the report plays: of speakers, of suspects, and of conversions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import soxr

from voicespace.acoustics.mfcc import FRAME_RATE
from voicespace.acoustics.speech import speech_span
from voicespace.engine import cluster
from voicespace.engine.batching import batches
from voicespace.reporting.contents import MOST_QUESTIONS, Contents
from voicespace.reporting.voice_space import sample
from voicespace.stages.shared.corpus import Corpus, one_take_each
from voicespace.stages.shared.recordings import read_clip, read_clips
from voicespace.stages.shared.vocoder import converted, require_vocoder
from voicestore.errors import InputError, tally
from voicestore.inputs.audio import BadAudio, Clip, small_mp3
from voicestore.store.frames import FrameReader
from voicestore.store.results import Result

_CLIP_SECONDS, _EXAMPLE_SECONDS = 3, 10
# So many speakers have a clip, or up to the second number if the chosen and their reserves need that.
_USUAL_VOICES, _MOST_VOICES = 300, 1000
_RATE = 16000


def add_clips(contents: Contents, corpus: Corpus, results: Mapping[str, Result]) -> None:
    """Audio that is out of reach is an omission, and no error."""
    table = corpus.takes
    contents.voices = _one_for_each(table, contents)
    asked = (question for each in contents.questions.values() for question in each.asked[:MOST_QUESTIONS])
    wanted = sorted({*contents.voices.values(), *(k for each in asked for _, k in each.takes if k >= 0)})
    calls = [
        partial(_excerpts, corpus.features, takes, corpus.clips(takes))
        for takes in batches(table.loc[wanted], 40)
    ]
    # On threads, since a report is also written where the cluster has gone.
    made = {k: clip for batch in cluster.run("clips", calls, on_threads=True) for k, clip in batch.items()}
    contents.clips = {k: made[k] for k in wanted if isinstance(made[k], bytes)}
    if failures := [str(clip) for clip in made.values() if isinstance(clip, BadAudio)]:
        contents.omissions.append(
            f"Some clips are left out, since their audio is out of reach: {tally(failures)}."
        )
    for name, model in results.items():
        try:
            if model.attrs["kind"] == "model":
                contents.conversions[name] = _example(model, corpus)
        except (BadAudio, InputError) as error:
            contents.omissions.append(f"No example of {name} is played: {error}")


def _excerpts(features: Result, takes: pd.DataFrame, clips: list[Clip]) -> dict[int, Any]:
    """For each take's position, the start of its speech as MP3, or the `BadAudio` that reading it gave."""
    is_speech = FrameReader(features, "is_speech")
    cuts = [
        _cut(clip, frames, speech_span(is_speech(start, frames)).start - 10, _CLIP_SECONDS)
        for clip, start, frames in zip(clips, takes.first_frame, takes.frames, strict=True)
    ]
    return {
        int(takes.index[k]): heard if isinstance(heard, BadAudio) else small_mp3(heard.samples, _RATE)
        for k, heard in read_clips(cuts, _RATE)
    }


def _one_for_each(utterances: pd.DataFrame, contents: Contents) -> dict[str, int]:
    """Return the take to play for each speaker who gets a clip.

    That is the longest used take, or a flagged take if the flag is the reason to listen to the speaker.
    """
    first: list[str] = []
    doubted: list[str] = []
    if (selection := contents.first("selection")) is not None:
        chosen = selection[["reserve", "worth_a_listen"]].isel(speaker=selection.selected.values)
        doubted = list(chosen.speaker.values[chosen.worth_a_listen.values != ""])
        first = list(
            dict.fromkeys(filter(None, [*doubted, *chosen.speaker.values, *chosen.reserve.T.values.flat]))
        )
    everyone = contents.speakers.index
    others = everyone[sample(len(everyone))]
    # In a stride through the map's speakers, and not from the start of the alphabet.
    spread = [*others[sample(len(others), _USUAL_VOICES)], *others]
    speakers = list(dict.fromkeys([*first, *spread]))[: np.clip(len(first), _USUAL_VOICES, _MOST_VOICES)]
    takes = utterances[utterances.speaker.isin(speakers)]
    takes = takes.assign(fits=(takes.ingest_flag != "") == takes.speaker.isin(doubted))
    takes = takes[takes.used | (takes.fits & takes.speaker.isin(doubted))]
    takes = takes.sort_values(["fits", "speech"], ascending=False, kind="stable").drop_duplicates("speaker")
    return dict(zip(takes.speaker, takes.index.tolist(), strict=True))


def _example(model: Result, corpus: Corpus) -> dict[str, bytes]:
    """One sentence, converted and by both speakers: if possible, one that the model did not learn from."""
    require_vocoder(rate := model.attrs["sample_rate"])
    options = model.attrs["options"]
    spoken = corpus.takes[corpus.takes.used & (corpus.takes.speech > 0)]
    target = options["target"]
    source = options["source"] or next(iter(spoken.speaker[spoken.speaker != target]), target)
    spoken = spoken[spoken.speaker.isin([source, target])]
    if lacking := {source, target} - set(spoken.speaker):
        raise InputError(f"no take of {min(lacking)} is in use.")
    shared = one_take_each(spoken).sort_values("prompt", kind="stable")
    shared = shared[shared.duplicated("prompt", keep=False)]
    unseen = shared[shared.prompt.isin(options.get("hold_out", []))]
    takes = next(each for each in (unseen, shared, spoken) if len(each))
    rows = [takes.index[takes.speaker == speaker][0] for speaker in (source, target)]
    each = zip(corpus.clips(takes.loc[rows]), takes.frames[rows], strict=True)
    cuts = [_cut(clip, frames, 0, _EXAMPLE_SECONDS) for clip, frames in each]
    made = soxr.resample(converted(model, cuts[0]), rate, _RATE)
    caption = (
        "Converted (held out)" if len(unseen) else "Converted (the model may have learnt from this sentence)"
    )
    sounds = {
        f"Source: {source}": read_clip(cuts[0], _RATE).samples,
        caption: made,
        f"Target: {target}": read_clip(cuts[1], _RATE).samples,
    }
    return {caption: small_mp3(samples, _RATE) for caption, samples in sounds.items()}


def _cut(clip: Clip, frames: int, first_frame: int, seconds: float) -> Clip:
    start = clip.start + max(first_frame, 0) / FRAME_RATE
    return replace(clip, start=start, end=min(start + seconds, clip.start + (frames + 2) / FRAME_RATE))
