"""Lhotse manifests: recordings with supervisions, or cuts, as JSON or JSON lines, perhaps gzipped."""

import math
from collections import defaultdict
from collections.abc import Iterator

from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.inputs.corpus.commands import decoded_file
from voicestore.inputs.corpus.manifest import Row, from_rows
from voicestore.inputs.corpus.records import JSON, Record, cell_text, field_columns, json_records
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, name_of, named
from voicestore.inputs.corpus.utterances import Listing

_SWAPS = (("supervisions", "recordings"), ("supervision", "recording"), ("supervision", "audio"))
_ROUNDING_SECONDS = 1e-3

# A supervision, with its times counted from the start of its recording; and that, or why there is none.
_Pair = tuple[Record, Record | str]


def read(source: CorpusFiles, files: list[str]) -> list[Listing]:
    """Folders of manifests, or one manifest: the other of its pair is found beside it."""
    folders = defaultdict(list)
    for file in named(files, f".*{JSON}"):
        folders[folder_of(file)].append(file)
    corpora = []
    for own in folders.values():
        if source.is_folder:
            own = named(own, ".*(recording|supervision).*") or named(own, ".*cuts.*")
        else:
            own = [*own, *(file for file in _partners(own[0]) if locate(file).is_file())]
        source.listings += own
        manifests = {file: [record for _, record in json_records(file, source.encoding)] for file in own}
        if manifests := {file: entries for file, entries in manifests.items() if _is_lhotse(entries)}:
            try:
                corpora += [
                    _corpus(source, file, pairs) for file, pairs in _pairs(source, manifests) if pairs
                ]
            except (LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{source.path}: not Lhotse recordings, supervisions or cuts of them (no {error})."
                ) from error
    return corpora


def _is_lhotse(entries: list[Record]) -> bool:
    fields = entries[0].keys() if entries else set()
    return "audio_filepath" not in fields and bool(
        fields & {"sources", "recording_id", "supervisions", "tracks"}
    )


def _partners(file: str) -> list[str]:
    name = name_of(file)
    others = {name.replace(*pair) for swap in _SWAPS for pair in (swap, swap[::-1])} - {name}
    return [f"{folder_of(file)}/{other}" for other in sorted(others)]


def _pairs(source: CorpusFiles, manifests: dict[str, list[Record]]) -> Iterator[tuple[str, list[_Pair]]]:
    """Yield each file with its supervisions, each paired with its recording.

    Recipes reuse a recording's id for each microphone, so the file's own partner comes first.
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
                pairs += _of_cut(entry)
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


def _of_cut(cut: Record) -> Iterator[_Pair]:
    """Yield a cut's supervisions, each paired with its recording."""
    if "tracks" in cut:
        # A cut that was only padded has one track of sound.
        tracks = [track["cut"] for track in cut["tracks"] if "supervisions" in track["cut"]]
        if len(tracks) == 1:
            yield from _of_cut(tracks[0])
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
        # What is left of a supervision that the cut shortens no longer says its text.
        if last - first < inner["duration"] - 10 * _ROUNDING_SECONDS:
            placed |= {"text": "", "custom": {**placed["custom"], "prompt": ""}}
        yield placed, recording


def _corpus(source: CorpusFiles, file: str, pairs: list[_Pair]) -> Listing:
    """Return the takes of one manifest. A supervision's custom fields become columns."""
    folder = folder_of(file)
    records, rows = [], []
    for entry, recording in pairs:
        custom = {name: value for name, value in (entry.get("custom") or {}).items() if not _is_array(value)}
        name = str(custom.pop("utterance", "") or entry["id"])
        prompt = cell_text(custom.pop("prompt", ""))
        records.append({field: entry[field] for field in ("gender", "language") if entry.get(field)} | custom)
        speaker = cell_text(entry.get("speaker"))
        sound = recording if isinstance(recording, str) else _sound(recording, entry)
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
    """Whether a custom field points to further audio or features, and so is no column."""
    return isinstance(value, dict) and bool(value.keys() & {"sources", "storage_type", "array"})


def _sound(recording: Record, supervision: Record) -> tuple[str, int] | str:
    """Return the file and its channel, or the reason why there is none."""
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
