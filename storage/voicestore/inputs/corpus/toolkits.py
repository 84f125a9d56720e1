"""Read the listings of Kaldi, Lhotse and diarisers (RTTM).

A shell command in a listing is never run. If it only decodes, resamples or picks a channel, the file that it
names is read directly.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from voicestore.errors import InputError, some
from voicestore.files import stamps
from voicestore.ids import tidy
from voicestore.inputs.corpus.listing import Listing, span, stem, subset_of_listing, take_frame, time_of
from voicestore.inputs.corpus.manifest import Row, channel_of, from_rows, resolve
from voicestore.inputs.corpus.records import JSON, Record, cell_text, field_columns, json_records
from voicestore.inputs.corpus.source import (
    CorpusFiles,
    files_in,
    filter_names,
    folder_of,
    name_of,
    shared_start,
    unzipped,
)
from voicestore.inputs.tables import each, text_column

_FILE = r"(?P<file>-|[^-\s]\S*)"
_STDOUT = r"(?:-|/dev/stdout|pipe:1?)"

_SOX_QUIET = r"-[qDRGS]|-V\d?|--(?:no-dither|no-show-progress|guard|ignore-length)"
# A rate or an encoding before the file's name would override its header.
_SOX_IN = rf"(?: (?:{_SOX_QUIET}|(?:-t ?|--type[ =])\.?(?:wav|flac|mp3|sph|ogg|opus|aiff?|au|sox)))*"
_SOX_OUT = (
    rf"(?: (?:{_SOX_QUIET}|-[s1234LB]|(?:-[rb] ?|--(?:rate|bits)[ =])[\d.]+k?|(?:-c ?|--channels[ =])[12]"
    r"|(?:-[et] ?|--(?:encoding|type|endian)[ =])[\w.-]+))*"
)
_SOX_EFFECTS = (
    r"(?: (?:rate(?: -[a-zA-Z])*(?: [\d.]+k?)?|channels 1|dither|remix (?:-|(?P<from1>[1-9]\d*))))*"
)
_FFMPEG_QUIET = r"-(?:y|nostdin|nostats|hide_banner|vn|sn|dn|bitexact)|-(?:v|loglevel|threads) \S+"
_FFMPEG_OUT = (
    rf"(?: (?:{_FFMPEG_QUIET}|-(?:ar|ab|b:a|sample_fmt|map_metadata|f?flags) \S+|-ac [12]|-f (?:wav|flac)"
    r"|-(?:acodec|c:a|codec:a|c) (?:pcm_\w+|flac)|-map 0:a(?::0)?|-map_channel 0\.0\.(?P<from0>\d+)"
    r"|-(?:af|filter:a) (?:aresample=[\w=:]+|pan=(?:mono|1c)\|(?:c0|FC)=c(?P<pan>\d+))))*"
)
_FLAC = r"(?: (?:-[cdsF]+|--decode|--stdout|--silent|--totally-silent))*"
_SPH2PIPE = r"(?: (?:-f ?(?:wav|rif)|-[pua]|-c ?(?P<from1>[12])))*"

# The steps that a command may be made of. Only the first reads a file.
_STEPS = [
    re.compile(step)
    for step in (
        rf"sox{_SOX_IN} {_FILE}{_SOX_OUT} (?:{_STDOUT}|-p){_SOX_EFFECTS}",
        rf"ffmpeg(?: (?:{_FFMPEG_QUIET}|-f (?:wav|flac|mp3)))* -i {_FILE}{_FFMPEG_OUT} {_STDOUT}"
        rf"(?: (?:{_FFMPEG_QUIET}))*",
        rf"flac{_FLAC} {_FILE}{_FLAC}",
        rf"sph2pipe{_SPH2PIPE} {_FILE}{_SPH2PIPE.replace('from1', 'after')}",
        rf"(?:cat|wav-copy) {_FILE}(?: -)?",
        rf"mpg123(?: -[qm])* (?:-w|--wav) -(?: -[qm])* {_FILE}",
        rf"(?:lame(?: --decode| --quiet| --silent)+|shorten -x) {_FILE} -",
        rf"opusdec(?: --force-wav| --quiet| --rate \d+)* {_FILE} -",
        rf"oggdec(?: -Q| --quiet)* -o - {_FILE}",
    )
]
_FIRST_CHANNEL = {"from0": 0, "pan": 0, "from1": 1, "after": 1}
_WORD = re.compile(r"""\||(?:[^\s|'"\\]|\\.|'[^']*'|"[^"]*")+|\S""")
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")

_KALDI_FILES = re.compile(r"wav\.scp|segments|text|utt2(?!dur$|num_frames$)\w+|spk2(?!utt$)\w+")

_SWAPS = (("supervisions", "recordings"), ("supervision", "recording"), ("supervision", "audio"))
_ROUNDING_SECONDS = 1e-3

# The recording's name and the speaker's may hold spaces. The confidence and the last field may be left out.
_TURN = re.compile(
    r"SPEAKER (?P<recording>.+?) (?P<channel>\S+) (?P<start>-?[\d.]\S*) (?P<length>-?[\d.]\S*) [^\d ]\S* \S+"
    r" (?P<speaker>.+?)( (<?NA>?|-?\d*[.,]\d+)){0,2}",
    re.IGNORECASE,
)

# A supervision, timed from the start of its recording, and the recording or the reason why it is missing.
_Pair = tuple[Record, Record | str]


def read_kaldi(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Return a listing for each Kaldi data directory that has its `wav.scp` among the files.

    Kaldi's job folders, such as `split4/1`, are skipped.
    """
    # `split4/1` and the like repeat the directory above them.
    return [
        _read_kaldi_directory(source, folder_of(file))
        for file in filter_names(files, r"wav\.scp")
        if not re.search(r"/split\d+(utt)?/\d+/wav.scp$", source.relative(file))
    ]


def _read_kaldi_directory(source: CorpusFiles, folder: str) -> Listing:
    """List the takes of one Kaldi data directory.

    An extra file `spk2NAME` becomes a column of the speakers, and `utt2NAME` a column of the takes.

    Without `segments`, each recording is one take. An utterance without usable audio, or without a needed
    speaker, is left out with a reason. `utt2name` and `spk2name` restore the names that an export replaced. A
    missing `utt2spk` raises an InputError if speakers are needed.
    """
    names = sorted(map(name_of, files_in(folder)))
    lines = {
        name: _read_kaldi_table(source, f"{folder}/{name}") for name in names if _KALDI_FILES.fullmatch(name)
    }
    if "utt2spk" not in lines and source.need_speakers:
        raise InputError(f"{folder} has a wav.scp but no utt2spk, which must name each utterance's speaker.")
    values = {name: {key: value for key, (_, value) in entries.items()} for name, entries in lines.items()}
    speakers, texts, prompts, utterance_names, speaker_names = (
        values.pop(name, {}) for name in ("utt2spk", "text", "utt2prompt", "utt2name", "spk2name")
    )
    # An id cannot hold a space, so an export gives the true ones in `spk2name`.
    if len(set(speaker_names.values())) < len(speaker_names):
        speaker_names = {}
    sounds = {name: _kaldi_audio(entry, line) for name, (line, entry) in lines["wav.scp"].items()}
    segments = lines.get("segments") or {name: (0, name) for name in sounds}
    ids = [*segments, *sorted(speakers.keys() - segments.keys())]

    def row_of(name: str) -> Row:
        """Return an utterance's take, with a reason if it has no audio or no speaker."""
        speaker = speakers.get(name, "")
        said = (
            utterance_names.get(name, name),
            speaker_names.get(speaker, speaker),
            prompts.get(name, ""),
            texts.get(name, ""),
        )
        if name not in segments:
            listing = "segments" if lines.get("segments") else "wav.scp"
            reason = f"not in {listing}: utt2spk, line {lines['utt2spk'][name][0]}"
            return Row(*said, reason=reason, entry=f"{folder}/utt2spk: {name}")
        line, entry = segments[name]
        recording, start, end, channel, *_ = [*entry.split(), "", "", "", ""]
        if isinstance(sound := sounds.get(recording, f"not in wav.scp: segments, line {line}"), str):
            return Row(*said, reason=sound, entry=f"{folder}/wav.scp: {recording}")
        where = f"{folder}/segments, line {line}"
        reason = "" if speaker or not source.need_speakers else f"no speaker: utt2spk lacks {name}"
        side = channel_of(channel, where) if sound[1] is None else sound[1]
        return Row(*said, sound[0], side, *span(start, end, where), reason)

    own = {
        file[4:]: text_column(cells.get(name, "") for name in ids)
        for file, cells in values.items()
        if file.startswith("utt2")
    }
    corpus = from_rows(source, "Kaldi", f"{folder}/wav.scp", list(map(row_of, ids)), own)
    for file, cells in values.items():
        if file.startswith("spk2"):
            corpus.describe({file[4:]: {speaker_names.get(key, key): tidy(cells[key]) for key in cells}})
    return corpus


def _kaldi_audio(entry: str, line: int) -> tuple[str, int | None] | str:
    """Return the file and channel of an entry in `wav.scp`, or the reason why it has none.

    The channel is None unless a decoding command picks one. A command that does more than decode, an offset
    into an archive and a blank entry give a reason. `line` is quoted in the reason.
    """
    if entry.endswith("|"):
        return decoded_file(entry) or f"a command, which is never run: wav.scp, line {line}"
    if not entry or re.search(r":\d+$", name_of(entry)):
        return f"not a file of its own: wav.scp, line {line}"
    return entry, None


def _read_kaldi_table(source: CorpusFiles, file: str) -> dict[str, tuple[int, str]]:
    """Read a Kaldi table, and map each line's first word to the line number and the rest of the line.

    A key that is repeated with another value raises an InputError.
    """
    entries: dict[str, tuple[int, str]] = {}
    for line, text in enumerate(source.text(file).split("\n"), 1):
        if text.strip():
            key, value, *_ = [*text.strip().split(maxsplit=1), ""]
            if entries.setdefault(tidy(key), (line, value))[1] != value:
                raise InputError(f"{file}: {key} is on lines {entries[tidy(key)][0]} and {line}. Keep one.")
    return entries


def decoded_file(command: str) -> tuple[str, int | None] | None:
    """Parse a shell command that only decodes audio, and return its input file and channel.

    The channel counts from 0, and is None if the command picks none. Return None for any other command.
    """
    command = re.sub(r" (?:2> ?|< ?)/dev/null", "", command).strip().removesuffix("|")
    # Within double quotes a shell still expands $ and `, and within single ones nothing.
    if re.search(r"[;&<>`$\0]", _QUOTED.sub(lambda part: re.sub("[;&<>]", "", part[3] or ""), command)):
        return None
    steps: list[list[str]] = [[]]
    for word in _WORD.findall(command):
        if word == "|":
            steps.append([])
        else:
            # A space within a word becomes NUL for now, so that spaces can separate the words.
            steps[-1].append(_QUOTED.sub(lambda part: part[part.lastindex or 0], word).replace(" ", "\0"))
    files = []
    channels = []
    for program, *arguments in (step or [""] for step in steps):
        line = " ".join([program.rpartition("/")[2].removesuffix(".exe"), *arguments])
        if not (match := next(filter(None, (step.fullmatch(line) for step in _STEPS)), None)):
            return None
        fields = match.groupdict()
        files.append("-" if match["file"] in ("pipe:", "pipe:0", "/dev/stdin") else match["file"])
        channels += [int(fields[name]) - first for name, first in _FIRST_CHANNEL.items() if fields.get(name)]
    if files[0] == "-" or any(file != "-" for file in files[1:]):
        return None
    return files[0].replace("\0", " "), next(iter(channels), None)


def read_lhotse(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Return a listing for each Lhotse manifest of supervisions or cuts among the files.

    If the user gave a single manifest, the matching recordings or supervisions are found beside it.

    In a folder, only JSON files with `recording` or `supervision` in their names are read, or failing those,
    files with `cuts`. Files without Lhotse's fields are passed over, and malformed manifests raise an
    InputError.
    """
    folders = defaultdict(list)
    for file in filter_names(files, f".*{JSON}"):
        folders[folder_of(file)].append(file)
    corpora = []
    for own in folders.values():
        if source.is_folder:
            own = filter_names(own, ".*(recording|supervision).*") or filter_names(own, ".*cuts.*")
        else:
            own = [*own, *(file for file in _partners(own[0]) if stamps([file])[0])]
        source.listings += own
        manifests = {file: [record for _, record in json_records(file, source.encoding)] for file in own}
        if manifests := {file: entries for file, entries in manifests.items() if _is_lhotse(entries)}:
            try:
                corpora += [
                    _lhotse_listing(source, file, pairs)
                    for file, pairs in _pair_supervisions(source, manifests)
                    if pairs
                ]
            except (LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{source.path}: not Lhotse recordings, supervisions or cuts of them (no {error})."
                ) from error
    return corpora


def _is_lhotse(entries: list[Record]) -> bool:
    """Return whether the first entry has the fields of a Lhotse recording, supervision or cut."""
    fields = entries[0].keys() if entries else set()
    return "audio_filepath" not in fields and bool(
        fields & {"sources", "recording_id", "supervisions", "tracks"}
    )


def _partners(file: str) -> list[str]:
    """Return the possible paths of a manifest's counterpart, by swapping `supervisions` and `recordings`."""
    name = name_of(file)
    others = {name.replace(*pair) for swap in _SWAPS for pair in (swap, swap[::-1])} - {name}
    return [f"{folder_of(file)}/{other}" for other in sorted(others)]


def _pair_supervisions(
    source: CorpusFiles, manifests: dict[str, list[Record]]
) -> Iterator[tuple[str, list[_Pair]]]:
    """Yield each file with its supervisions, each paired with its recording.

    Recipes reuse a recording's id for each microphone, so the file's own partner comes first.

    A supervision whose recording is not listed is paired with a reason instead. Raise an InputError if all
    supervisions or all recordings are missing, or if an id still stands for different recordings.
    """
    recordings: defaultdict[str, list[tuple[str, Record]]] = defaultdict(list)
    for file, entries in manifests.items():
        for entry in entries:
            if "sources" in entry:
                recordings[entry["id"]].append((file, entry))
    if all("sources" in entries[0] for entries in manifests.values()):
        raise InputError(f"{source.path}: Lhotse's supervisions are missing.")
    for file, entries in manifests.items():
        partners = {file, *_partners(file)}
        pairs: list[_Pair] = []
        for entry in entries:
            if "supervisions" in entry or "tracks" in entry:
                pairs += _cut_supervisions(entry)
            elif "recording_id" in entry:
                if not recordings:
                    raise InputError(f"{source.path}: Lhotse's recordings are missing.")
                found = recordings.get(name := entry["recording_id"], [])
                found = [(place, recording) for place, recording in found if place in partners] or found
                if any(recording["sources"] != found[0][1]["sources"] for _, recording in found):
                    places = some(dict.fromkeys(name_of(place) for place, _ in found))
                    raise InputError(
                        f"{file}: {name} is the id of several recordings, in {places}. Keep one."
                    )
                pairs.append((entry, found[0][1] if found else f"no recording: {name} is not listed"))
        yield file, pairs


def _cut_supervisions(cut: Record) -> Iterator[_Pair]:
    """Yield a cut's supervisions, each paired with its recording.

    Each supervision is clipped to the cut and timed from the start of the recording. If clipping shortens it
    by over 10 ms, it loses its text and prompt. A mix of several tracks yields one pair, with a reason in
    place of the recording.
    """
    if "tracks" in cut:
        # A cut that was only padded has one track of sound.
        tracks = [track["cut"] for track in cut["tracks"] if "supervisions" in track["cut"]]
        if len(tracks) == 1:
            yield from _cut_supervisions(tracks[0])
        else:
            yield {"id": cut["id"]}, "transformed: Lhotse mixes this cut as it reads"
        return
    recording = cut["recording"]
    for inner in cut["supervisions"]:
        first, last = max(0, inner["start"]), min(cut["duration"], inner["start"] + inner["duration"])
        placed = {
            "channel": cut.get("channel", 0),
            **inner,
            "custom": {**(cut.get("custom") or {}), **(inner.get("custom") or {})},
            "start": cut["start"] + first,
            "duration": last - first,
        }
        # A supervision that the cut shortens no longer matches its text.
        if last - first < inner["duration"] - 10 * _ROUNDING_SECONDS:
            placed |= {"text": "", "custom": {**placed["custom"], "prompt": ""}}
        yield placed, recording


def _lhotse_listing(source: CorpusFiles, file: str, pairs: list[_Pair]) -> Listing:
    """Return the takes of one Lhotse manifest. A supervision's custom fields become columns.

    So do its gender and language, while the custom `utterance` and `prompt` give the take's name and prompt.
    A supervision without readable audio, or without a needed speaker, is left out. One that covers its whole
    recording gets an end of NaN. An impossible span raises an InputError.
    """
    folder = folder_of(file)
    records = []
    rows = []
    for entry, recording in pairs:
        custom = {name: value for name, value in (entry.get("custom") or {}).items() if not _is_array(value)}
        name = str(custom.pop("utterance", "") or entry["id"])
        prompt = cell_text(custom.pop("prompt", ""))
        records.append({field: entry[field] for field in ("gender", "language") if entry.get(field)} | custom)
        speaker = cell_text(entry.get("speaker"))
        sound = recording if isinstance(recording, str) else _lhotse_audio(recording, entry)
        if isinstance(sound, str) or isinstance(recording, str) or (source.need_speakers and not speaker):
            reason = sound if isinstance(sound, str) else "no speaker"
            rows.append(Row(name, speaker, reason=reason, entry=f"{folder}: {name}"))
            continue
        start, end = float(entry["start"]), round(entry["start"] + entry["duration"], 9)
        if start < 0 or end <= start:
            raise InputError(f"{folder}: supervision {name} cannot run from {start} to {end} s.")
        if start == 0 and abs(end - recording.get("duration", math.inf)) < _ROUNDING_SECONDS:
            end = math.nan
        rows.append(Row(name, speaker, prompt, cell_text(entry.get("text")), *sound, start, end))
    return from_rows(source, "Lhotse", file, rows, field_columns(records))


def _is_array(value: object) -> bool:
    """Return whether a custom field points to further audio or features, and so cannot be a column."""
    return isinstance(value, dict) and bool(value.keys() & {"sources", "storage_type", "array"})


def _lhotse_audio(recording: Record, supervision: Record) -> tuple[str, int] | str:
    """Return the file and channel that hold a supervision's audio, or the reason why it cannot be read.

    The channel counts from 0 within that file, and is -1 if the supervision covers all of its several
    channels. Files, S3 addresses and commands that only decode are accepted. Any transform but resampling
    gives a reason.
    """
    if any(step.get("name") != "Resample" for step in recording.get("transforms") or []):
        return "transformed: Lhotse alters this audio as it reads"
    listed = supervision.get("channel", 0)
    channels = listed if isinstance(listed, list) else [listed]
    for part in recording["sources"]:
        if channels[0] in part["channels"]:
            # Given all the channels of a file, the one with the speech is used.
            is_open = len(channels) > 1 and set(part["channels"]) <= set(channels)
            within = -1 if is_open else part["channels"].index(channels[0])
            if part["type"] == "file" or part["source"].startswith("s3://"):
                return part["source"], within
            if part["type"] == "command" and (decoded := decoded_file(part["source"])):
                return decoded[0], within if decoded[1] is None else decoded[1]
            return f"a {part['type']}, which is never run or fetched: recording {recording['id']}"
    return f"no channel {channels[0]}: recording {recording['id']} lacks it"


def read_rttm(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """List the turns in the RTTM files as takes, with a listing for each folder and subset.

    A speaker's id is `RECORDING/ID`. The command `group` finds who is in several recordings.

    A take is named `RECORDING-START`, in milliseconds. It has the columns `recording`, and `overlap`, the
    seconds that it shares with other turns. Recordings of the same name are told apart by their folders.
    """
    files = filter_names(files, r".*\.rttm")
    audio = _audio_by_name(source.nearby_audio) if files else {}
    turns = pd.DataFrame(
        [turn for file in files for turn in _read_turns(source, file, audio)],
        columns=["folder", "subset", "recording", "path", "channel", "start", "end", "speaker"],
    )
    is_shared = turns.groupby("recording").path.transform("nunique") > 1
    in_full = [unzipped(source.relative(path)).rpartition(".")[0] for path in turns.path]
    turns["recording"] = turns.recording.mask(is_shared, pd.Series(in_full, dtype="str"))
    # NIST counts channels from 1. A recording whose turns are all on one leaves the choice to the audio.
    sides = turns.groupby("path").channel
    first = (sides.transform("min") > 0).astype(int)
    turns["channel"] = np.where(sides.transform("max") > first, turns.channel - first, -1)
    corpora = []
    for (_, subset), own in turns.groupby(["folder", "subset"]):
        overlap = pd.concat(_overlaps(each) for _, each in own.groupby(["path", "channel"]))[own.index]
        takes = take_frame(
            {"recording": text_column(own.recording), "overlap": [f"{seconds:.3f}" for seconds in overlap]},
            speaker=text_column(own.recording + "/" + own.speaker),
            path=text_column(own.path),
            name=text_column(
                own.recording.str.replace("/", "-") + (own.start * 1000).map("-{:08.0f}".format)
            ),
            **own[["channel", "start", "end"]],
        )
        corpora.append(Listing("RTTM", source.root, takes, subset=str(subset)))
    return corpora


def _overlaps(turns: pd.DataFrame) -> pd.Series:
    """Return, for each turn of one channel, the seconds of it during which another turn goes on."""
    steps = pd.Series(np.repeat([1, -1], len(turns)), [*turns.start, *turns.end]).groupby(level=0).sum()
    times = steps.index.to_numpy()
    overlapped = np.append(0, np.cumsum(np.diff(times) * (steps.cumsum().to_numpy()[:-1] > 1)))
    start, end = np.interp([turns.start, turns.end], times, overlapped)
    return pd.Series(end - start, turns.index)


def _audio_by_name(audio: pd.Series) -> dict[str, list[str]]:
    """Return the audio files that each name in an RTTM file may stand for.

    A file is known by its name, with or without its extension. If no file has the name, it may be a name
    with `_` for its spaces, or the part before the first point, as `m1` is of `m1.Mix-Headset.wav`.
    """
    exact = defaultdict(list)
    loose = defaultdict(list)
    for path in each(audio):
        name = tidy(stem(path))
        for spelling in (name, name_of(path)):
            exact[spelling].append(path)
        for spelling in {name.replace(" ", "_"), name.partition(".")[0]}:
            loose[spelling].append(path)
    return {**loose, **exact}


def _find_recording(
    source: CorpusFiles, file: str, name: str, audio: dict[str, list[str]], *, is_alone: bool
) -> tuple[str, str]:
    """Return the name and path of a recording that an RTTM file names. Of several, the nearest is meant.

    If it `is_alone` in the RTTM file and no audio has its name, such as pyannote's `waveform`, it is the
    audio that is named as the RTTM file is.
    """
    if is_alone and name not in audio and tidy(stem(file)) in audio:
        name = tidy(stem(file))
    nearness = {path: shared_start([path.split("/"), file.split("/")]) for path in audio.get(name, [])}
    nearest = [path for path in nearness if nearness[path] == max(nearness.values())]
    return name, nearest[0] if len(nearest) == 1 else resolve(text_column([name]), folder_of(file), source)[0]


def _read_turns(source: CorpusFiles, file: str, audio: dict[str, list[str]]) -> Iterator[tuple[object, ...]]:
    """Yield (folder, subset, recording, path, channel, start, end, speaker) for each turn in an RTTM file.

    Only `SPEAKER` lines count, and those of zero length or with the speaker `<NA>` are skipped. Times are in
    seconds, and channels are numbered as in the file. A malformed line raises an InputError.
    """
    rows = enumerate(map(tidy, source.text(file).split("\n")), 1)
    turns = {line: _TURN.fullmatch(row) for line, row in rows if re.match(r"(?i)\W*SPEAKER\b", row)}
    names = {turn["recording"] for turn in turns.values() if turn}
    recordings = {
        name: _find_recording(source, file, name, audio, is_alone=len(names) == 1) for name in names
    }
    place = folder_of(file), subset_of_listing(source.relative(file))
    for line, turn in turns.items():
        where = f"{file}, line {line}"
        if not turn:
            raise InputError(f"{where}: a turn needs a recording, channel, start, duration and speaker.")
        start, length = time_of(turn["start"], where), time_of(turn["length"], where)
        if start < 0 or length < 0:
            raise InputError(f"{where}: a turn cannot start at {start:g} s and last {length:g} s.")
        if length and turn["speaker"] != "<NA>":
            channel = int(turn["channel"]) if turn["channel"].isdecimal() else 1
            yield (
                *place,
                *recordings[turn["recording"]],
                channel,
                start,
                round(start + length, 9),
                turn["speaker"],
            )
