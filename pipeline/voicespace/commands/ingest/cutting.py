"""`ingest --cut`: replace each long recording in a listing with a take for each line of its script."""

import base64
import math
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pandas as pd
import soxr
import xarray as xr

from voicespace.acoustics.arrays import Arrays, Floats, join, pieces
from voicespace.acoustics.cutting import DOUBTFUL, Cut, cut, find_speech
from voicespace.acoustics.mfcc import FRAME_RATE, mel_power
from voicespace.commands.ingest.audio import AudioFiles
from voicespace.commands.ingest.features import clips_to_analyse
from voicespace.commands.ingest.options import IngestOptions
from voicespace.commands.script.sentences import find_voice, run_espeak
from voicespace.data.answers import AnswerLoader
from voicespace.data.audio import read_clip
from voicespace.data.corpus import LANGUAGE_HEADERS, language_code
from voicespace.engine.building import Job, Recipe, build, earlier_result
from voicestore.errors import InputError, require, some
from voicestore.files import locate, read_text, stamps
from voicestore.ids import CORPUS_MARK, Ids
from voicestore.inputs.audio import BadAudio, Clip, Raw, file_of, probe, read_channels
from voicestore.inputs.corpus import Listing
from voicestore.inputs.corpus.listing import stack_frames, stem, take_frame, words
from voicestore.inputs.corpus.reading import share_prompts
from voicestore.inputs.corpus.source import compile_glob, folder_of, posix_path
from voicestore.inputs.corrections import AnswerTable
from voicestore.inputs.sentences import STRUCK, read_script, split_sentences
from voicestore.store import schema
from voicestore.store.decisions import CUT
from voicestore.store.results import digest
from voicestore.store.subjects import Subjects, read_arrivals
from voicestore.store.utterances import CLIP, clips_of
from voicestore.store.watching import system_names
from voicestore.store.workspace import Workspace

_ESPEAK_RATE = 22050


def find_recordings(corpus: Listing, globs: Sequence[str], required: Sequence[str]) -> pd.DataFrame:
    """Return the takes whose paths match a glob. Raise `InputError` if a `required` glob matches none."""
    if not globs:
        return take_frame()
    paths = corpus.takes.path
    for root in corpus.roots.values():
        paths = paths.str.removeprefix(f"{posix_path(root)}/")
    is_wanted = np.zeros(len(paths), bool)
    for glob in globs:
        matches = compile_glob(posix_path(glob), "--cut").fullmatch
        found = [bool(matches(a) or matches(b)) for a, b in zip(paths, corpus.takes.path, strict=True)]
        if glob in required and not any(found):
            raise InputError(
                f"--cut '{glob}' matches none of the corpus's recordings ({some(paths, 3)}). If the file is "
                "there, `ingest --preview` says why it is not read."
            )
        is_wanted |= found
    return corpus.takes[is_wanted]


def cut_listing(
    corpus: Listing,
    recordings: pd.DataFrame,
    files: AudioFiles,
    answers: AnswerTable | None,
    options: IngestOptions,
    workspace: Workspace,
) -> None:
    """Replace the recordings in a listing with their takes, in place, and set the listing's `doubts`.

    Args:
        recordings: Rows of `corpus.takes`.
        files: The hashes of the recordings' files.
        answers: A table whose corrected cuts apply, beside those in the workspace's log.
    """
    read_table = cache(lambda path: read_script(locate(path), options.encoding))
    scripts = []
    for _, recording in recordings.iterrows():
        source = _find_script(corpus, recording, options)
        corpus.listings += [source] if source and source not in corpus.listings else []
        if source and not source.lower().endswith(".txt"):
            scripts.append(read_table(source))
        else:
            sentences = split_sentences(read_text(source, options.encoding) if source else recording.text)
            own_prompt = recording.prompt if len(sentences) == 1 else ""
            scripts.append(pd.DataFrame({"prompt": own_prompt, "text": sentences}, dtype="str"))
        if scripts[-1].empty:
            raise InputError(f"{source} has no text to cut {recording.path} by. Write its sentences there.")
    recordings = recordings.assign(audio=files.contents(recordings.path))
    decisions = workspace.decisions
    if answers:
        listed = recordings.assign(path=files.relative(recordings.path))
        subjects = Subjects(listed, read_arrivals(None), folder=files.folder)
        decisions = decisions.adding(AnswerLoader(answers, workspace, subjects, decisions).cut_rows(), "")
    corrections = decisions.standing(CUT).query("verdict == 'cut'")
    find_prompt = Ids(corpus.takes.prompt.unique())
    parts = [corpus.takes.drop(recordings.index)]
    all_cuts = _stored_cuts(corpus, recordings, scripts, files, options, workspace)
    for k, script, cuts in zip(recordings.index, scripts, all_cuts, strict=True):
        recording = recordings.loc[k]
        name = files.relative(recordings.path[[k]]).item()
        channel = cuts.channel.iloc[0]
        cuts = _correct(
            cuts[cuts.index >= 0], script, corrections[corrections.audio == recording.audio], corpus
        )
        if cuts.empty:
            doubt = f"{DOUBTFUL}: no line of the script was found, so the recording is left whole"
            parts.append(corpus.takes.loc[[k]].assign(cut_doubt=doubt))
            corpus.notices.append(f"{name}: {doubt}. Check its script and --language.")
            continue
        lines = script.iloc[cuts.index]
        takes = corpus.takes.loc[[k] * len(cuts)].set_axis(lines.index).assign(**lines)
        mark = recording.corpus + CORPUS_MARK if recording.corpus else ""
        takes["prompt"] = [
            prompt and (find_prompt(mark + prompt) or mark + prompt) for prompt in lines.prompt
        ]
        takes["name"] = [
            f"{recording['name']}-{prompt or f'{n + 1:04}'}"
            for n, prompt in zip(lines.index, lines.prompt, strict=True)
        ]
        parts.append(takes.assign(start=cuts.start, end=cuts.end, channel=channel, cut_doubt=cuts.doubt))
        corpus.notices += _describe_losses(name, script, cuts)
    corpus.takes = stack_frames(parts).astype(corpus.takes.dtypes)
    corpus.name_prompts()
    if len(corpus.roots) > 1:
        share_prompts(corpus)
    corpus.sort()
    corpus.doubts = corpus.takes.pop("cut_doubt")


def _find_script(corpus: Listing, recording: pd.Series, options: IngestOptions) -> str:
    """Return the file that has a recording's script, or "" if that is the text that the listing gives it.

    A text or table of the recording's name comes first, then the listing's text, then --prompts, and then the
    nearest of the corpus's own tables of prompts.
    """
    base = posixpath.splitext(file_of(recording.path)[0])[0]
    beside = [
        base + case(end) for end in (".txt", ".tsv", ".csv", ".xlsx") for case in (str.lower, str.upper)
    ]
    if own := [file for file, stamp in zip(beside, stamps(beside), strict=True) if stamp]:
        return own[0]
    if recording.text:
        return ""
    if options.prompts:
        return posix_path(locate(options.prompts))
    if tables := [file for file in corpus.listings if stem(file).lower().startswith("prompts")]:
        above = [file for file in tables if recording.path.startswith(f"{folder_of(file)}/")]
        return max(reversed(above or tables), key=lambda file: file.count("/"))
    raise InputError(
        f"--cut needs the script of {recording.path}. Give --prompts TABLE, with the columns prompt and "
        f"text, or put its text in {beside[0]}."
    )


def _stored_cuts(
    corpus: Listing,
    recordings: pd.DataFrame,
    scripts: list[pd.DataFrame],
    files: AudioFiles,
    options: IngestOptions,
    workspace: Workspace,
) -> list[pd.DataFrame]:
    """Return each recording's cuts, indexed by line. Only a new recording, script or language is cut."""
    clips = clips_to_analyse(corpus, options).loc[recordings.index]
    # eSpeak NG's plain English is British, which matched the test speakers less well.
    voice_of = cache(lambda language: find_voice("en-US" if language == "en" else language)[1])
    keys = []
    tasks = {}
    for k, script in zip(recordings.index, scripts, strict=True):
        texts = tuple(script.text)
        voice = voice_of(_language_of(corpus, recordings.loc[k], texts, options))
        span = clips.loc[k, CLIP[1:]].astype(float).tolist()
        keys.append(f"{recordings.audio[k]}:{digest([span, texts, voice, repr(options.raw)])}")
        tasks[keys[-1]] = files.task(_cut_recording, clips.loc[[k]], options.raw, texts, voice, keys[-1])

    def compute(job: Job) -> xr.Dataset:
        """Cut the new recordings on the workers, and keep the earlier cuts of the others."""
        found = []
        if earlier := earlier_result(job):
            is_wanted = np.isin(earlier.read("cut_key"), keys)
            found.append({name: earlier.read(name)[is_wanted] for name in schema.SCHEMA["cuts"]})
        new = sorted(tasks.keys() - set(found[0]["cut_key"] if found else ()))
        needs = list(map(locate, system_names(clips.path[recordings.audio != ""].iloc[:1])))
        found += [part.load() for part in job.parts("cutting", [tasks[key] for key in new], needs=needs)]
        return schema.dataset("cuts", **join(found))

    result = build(
        Workspace.create(workspace.root), Recipe("cuts", 2, {"content": digest(sorted(tasks))}), compute
    )
    by_key = schema.table_of(result.open(), "cut").set_index("line").groupby("key")
    return [by_key.get_group(key).sort_index() for key in keys]


def _language_of(corpus: Listing, recording: pd.Series, texts: Sequence[str], options: IngestOptions) -> str:
    """Return a recording's language: from its or its speaker's columns, --language, or its script."""
    cells = [
        *recording.items(),
        *((name, each.get(recording.speaker)) for name, each in corpus.attributes.items()),
    ]
    stated = (language_code(str(cell or "")) for name, cell in cells if str(name).lower() in LANGUAGE_HEADERS)
    if language := next(filter(None, stated), options.language):
        return language
    language = require("py3langid", extra="script").classify(" ".join(texts[:200]).lower())[0]
    if (
        notice := f"--cut takes a script to be in '{language}'. If it is not, give --language."
    ) not in corpus.notices:
        corpus.notices.append(notice)
    return str(language)


def _cut_recording(
    take: pd.DataFrame, raw: Raw | None, texts: tuple[str, ...], voice: str, key: str
) -> Arrays:
    """Return the variables of `cuts` for one recording. Its first row has the line -1, and is no cut."""
    (clip,) = clips_of(take, raw)
    cuts = [Cut(-1, 0, 0, "")]
    # An unreadable file is left whole, so that it is reported as any other is.
    with suppress(BadAudio):
        rate = 16000 if probe(replace(clip, end=clip.start)).rate >= 16000 else 8000
        if clip.channel is None:
            clip = replace(clip, channel=_choose_channel(clip, rate))
        power, seconds = _read_power(clip, rate)
        cuts += cut(find_speech(power), _synthesise(texts, voice, rate), seconds)
    table = pd.DataFrame(cuts).assign(key=key, channel=-1 if clip.channel is None else clip.channel)
    table[["start", "end"]] += clip.start
    table["doubt"] = [
        doubt and f"{doubt} ({start:.2f} to {end:.2f} s)"
        for doubt, start, end in table[["doubt", "start", "end"]].to_numpy()
    ]
    return {f"cut_{name}": np.array(table[name].tolist()) for name in table}


def _choose_channel(clip: Clip, rate: int) -> int:
    """Return the channel that has the speech in a recording's first minutes, or else in all of it."""
    try:
        return read_clip(replace(clip, end=min(clip.start + 120, clip.end)), rate).channel
    except BadAudio:
        return read_clip(clip, rate).channel


def _read_power(clip: Clip, rate: int) -> tuple[Floats, float]:
    """Return the mel band powers and the duration of one channel, without holding all its samples."""
    powers = []
    pending = np.empty(0, np.float32)

    def receive(_: int, block: Floats) -> None:
        nonlocal pending
        pending = np.concatenate([pending, block])
        powers.append(mel_power(pending, rate))
        pending = pending[len(powers[-1]) * rate // FRAME_RATE :]

    ((_, channels),) = read_channels([clip], rate, math.inf, receive)
    if isinstance(channels, BadAudio):
        raise channels
    return np.concatenate(powers), channels[0].seconds


@lru_cache(maxsize=1)
def _synthesise(texts: tuple[str, ...], voice: str, rate: int) -> list[Floats]:
    """Return the frames of each text as eSpeak NG speaks it."""
    # eSpeak NG would spell some words in capitals, and read out the mark between breath groups.
    plain = [(text.lower() if text.isupper() else text).replace("|", " ") for text in texts]
    frames = {}
    for batch in pieces(list(dict.fromkeys(plain)), 100):
        for text, encoded in zip(batch, run_espeak(voice, "speak", texts=batch), strict=True):
            samples = np.frombuffer(base64.b64decode(encoded), np.int16).astype(np.float32)
            frames[text] = find_speech(mel_power(soxr.resample(samples, _ESPEAK_RATE, rate), rate)).frames
    return [frames[text] for text in plain]


def _correct(cuts: pd.DataFrame, script: pd.DataFrame, rows: pd.DataFrame, corpus: Listing) -> pd.DataFrame:
    """Return the cuts with the spans that a person has given. A row names its line by prompt or by text."""
    cuts = cuts[["start", "end", "doubt"]].copy()
    for path, text, start, end in rows[["path", "text", "start", "end"]].to_numpy():
        names = {words(text), words(text.partition(CORPUS_MARK)[2])} - {""}
        lines = np.flatnonzero(script.prompt.map(words).isin(names) | (script.text.map(words) == words(text)))
        if len(lines):
            # Of several lines with one text, the one nearest in time is meant.
            times = cuts.start.reindex(range(len(script))).ffill().fillna(0).to_numpy()
            cuts.loc[int(lines[np.abs(times[lines] - start).argmin()])] = [start, end, ""]
        else:
            corpus.notices.append(f"A corrected cut is not used: the script of {path} has no {text}.")
    return cuts.sort_index()


def _describe_losses(name: str, script: pd.DataFrame, cuts: pd.DataFrame) -> list[str]:
    """Return a warning that counts a recording's doubtful cuts and absent lines, if it has any."""
    lines = script[script.get(STRUCK, script.text) != "yes"]
    absent = lines.prompt.where(lines.prompt != "", lines.text.str.slice(0, 30)).drop(
        cuts.index, errors="ignore"
    )
    remarks = [f"{len(absent)} lines were not found ({some(absent, 3)})"] if len(absent) else []
    if doubtful := (cuts.doubt != "").sum():
        remarks.append(f"{doubtful} cuts are doubtful, which `voicespace check` lists")
    return [f"{name} is cut into {len(cuts)} takes: {', and '.join(remarks)}."] if remarks else []
