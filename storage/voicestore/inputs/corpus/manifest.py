"""A table with a row for each utterance, in any file format and under the headers that tools give it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from voicestore.errors import InputError, some
from voicestore.files import locate
from voicestore.ids import key, one_spelling, tidy
from voicestore.inputs.corpus import records
from voicestore.inputs.corpus.paths import resolve
from voicestore.inputs.corpus.placing import CHANNEL, channel_of, places_audio, spans
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, name_of, named
from voicestore.inputs.corpus.utterances import Corpus, Utterance, stem
from voicestore.inputs.speakers import SPEAKER_HEADERS, Cells
from voicestore.inputs.tables import TextTable, fold, read_table

PATH = (
    *("path", "audio_path", "audio_filepath", "file_path", "wav_path", "audio_file", "wav_file", "file_name"),
    *("audio_filename", "wav_filename", "file", "audio", "wav"),
)
PROMPT = ("prompt", "prompt_id")
TEXT = (
    *(
        "text",
        "sentence",
        "transcript",
        "transcription",
        "wrd",
        "words",
        "normalized_text",
        "text_normalized",
    ),
    "raw_text",
)
NAME = ("utterance", "utterance_id", "utterance_name", "utt_id", "utt", "segment_id")
FILES = rf".*(\.(csv|tsv|txt|xlsx|lst|list|psv|parquet)|{records.JSON})"

# The first of these to list anything is used. A delta release may have nothing validated yet.
_COMMON_VOICE = (r"validated\.tsv", r"ss-corpus-.*\.tsv", r"(train|dev|test)\.tsv", r"other\.tsv")
# These describe a speaker even where their rows disagree. Any other column does only if they agree.
_PERSONAL = ("age", "gender", "sex", "accent", "accents", "variant")
_TECHNICAL = re.compile(
    r"(sentence|audio|chapter)?(id|domain)?|.*(votes|path|file|rate)|(num)?(channels|samples|frames)|segment|unnamed:\d+"
)


class NoPaths(InputError):
    """A table does not say which file each row is."""


class NoSpeakers(InputError):
    """A table of files does not say who speaks in them."""


def read_named(source: CorpusFiles, files: list[str]) -> list[Corpus]:
    """The file that was given, or the one called `manifest` in each folder."""
    if not source.is_folder:
        if not named(files, FILES):
            raise InputError(
                f"{source.path} is a file, and no manifest. Give the folder that holds the corpus."
            )
        return [read(source, files[0])]
    first_in: dict[str, str] = {}
    for file in named(files, r"manifest\.(csv|tsv|xlsx)"):
        first_in.setdefault(folder_of(file), file)
    return [read(source, file) for file in first_in.values()]


def read(source: CorpusFiles, file: str) -> Corpus:
    if file.lower().endswith(".parquet"):
        return from_table(source, records.parquet_table(source, file), "Parquet")
    if named([file], f".*{records.JSON}"):
        table = records.json_table(file, records.json_records(source, file))
    elif not file.lower().endswith(".xlsx") and (listed := records.bar_table(file, source.text(file))):
        return from_table(source, listed, "file list")
    else:
        source.listings.append(file)
        table = read_table(locate(file), source.encoding, expect=PATH)
    marks = {"audio_filepath": "NeMo", "file_name": "Hugging Face audiofolder", "spk_id": "SpeechBrain"}
    layout = next((layout for header, layout in marks.items() if header in table.header), "manifest")
    return from_table(source, table, layout)


def from_table(
    source: CorpusFiles, table: TextTable, layout: str, *, prompt: Sequence[str] = PROMPT
) -> Corpus:
    file = str(table.path).replace("\\", "/")
    if (column := table.find(PATH)) is None:
        raise NoPaths(f"{file}: no column is headed path. Its columns are {some(table.header, 12)}.")
    if table.find(["rttm_filepath"]) is not None and any(table.require(["rttm_filepath"])):
        raise InputError(
            f"{file}: rttm_filepath places its speakers. List their turns by offset and duration."
        )
    listed = [row[column] for row in table.verbatim]
    if table.find(["client_id"]) is not None:
        # The first releases of Common Voice list their clips without an extension.
        listed = [name if "." in name or not name else f"{name}.mp3" for name in listed]
    paths = resolve(listed, folder_of(file), source.audio)
    speakers, prompts = _speakers_and_prompts(source, table, paths, prompt)
    # SpeechBrain's `ID` names the utterance, where other tables may only count their rows.
    texts, names, channels = (
        table.column(headers) or [""] * len(paths)
        for headers in (TEXT, (*NAME, "id") if layout == "SpeechBrain" else NAME, CHANNEL)
    )
    corpus = Corpus(layout, table.path.parent, attributes=_attributes(table, speakers))
    for k, (line, times) in enumerate(zip(table.lines, spans(table, paths), strict=True)):
        if not paths[k] or not speakers[k]:
            entry = Utterance(speakers[k], paths[k] or f"{file}, line {line}", "")
            corpus.rejected.append(
                (entry, f"no {'speaker' if paths[k] else 'path'}: {name_of(file)}, line {line}")
            )
            continue
        channel = channel_of(channels[k], f"{file}, line {line}") if channels[k] else None
        name = names[k] or tidy(stem(paths[k]))
        corpus.utterances.append(
            Utterance(speakers[k], paths[k], name, prompts[k], texts[k], channel, *times)
        )
    return corpus


def _speakers_and_prompts(
    source: CorpusFiles, table: TextTable, paths: list[str], prompt: Sequence[str]
) -> tuple[list[str], list[str]]:
    speakers, prompts = table.column(SPEAKER_HEADERS), table.column(prompt)
    # NeMo keeps the speaker under `label`, as it does the class of a sound.
    labels = table.column(["label"]) if table.find(["audio_filepath"]) is not None else None
    if speakers is None and labels and not {"infer", "speech", "background"} & set(labels):
        speakers = labels
    if source.pattern:
        fields = [source.pattern.fields(source.relative(path)) or ("", "") for path in paths]
        speakers, prompts = [speaker for speaker, _ in fields], prompts or [name for _, name in fields]
    if speakers is None:
        raise NoSpeakers(
            f"{table.path}: no column is headed speaker. Its columns are {some(table.header, 12)}. Add one, "
            "or say how the paths tell the speaker, as in --pattern '{speaker}/*'."
        )
    return one_spelling(speakers), prompts or [""] * len(paths)


def _attributes(table: TextTable, speakers: list[str]) -> Cells:
    """The columns that describe the speakers and not their utterances."""
    used = {fold(name) for name in (*PATH, *SPEAKER_HEADERS, *PROMPT, *TEXT, *NAME, *CHANNEL)}
    attributes = {}
    for k, header in enumerate(table.header):
        if fold(header) in used or places_audio(header) or _TECHNICAL.fullmatch(fold(header)):
            continue
        cells = [row[k] for row in table.rows]
        if header != "label" and (column := by_speaker(speakers, cells, vote=fold(header) in _PERSONAL)):
            attributes[header] = column
    return attributes


def by_speaker(speakers: Sequence[str], cells: Sequence[str], *, vote: bool) -> dict[str, str]:
    """Each speaker's value. If a speaker's cells disagree: the commonest with `vote`, else none at all."""
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (speaker, cell), count in Counter(zip(speakers, cells, strict=True)).items():
        if speaker and cell:
            seen[speaker][cell] = count
    if not vote and any(len(counts) > 1 and len(set(map(key, counts))) > 1 for counts in seen.values()):
        return {}
    return {speaker: max(sorted(counts), key=counts.__getitem__) for speaker, counts in seen.items()}


def read_common_voice(source: CorpusFiles, files: list[str]) -> list[Corpus]:
    """A folder for each language, with its clips and several tables that overlap."""
    folders = defaultdict(list)
    for file in named(files, "|".join(_COMMON_VOICE)):
        folders[folder_of(file)].append(file)
    corpora = []
    for own in folders.values():
        for choice in _COMMON_VOICE:
            if tables := [table for file in named(own, choice) if (table := _clip_table(source, file))]:
                # In Spontaneous Speech a prompt is a question to answer, and no text to read.
                corpora += [from_table(source, table, "Common Voice", prompt=()) for table in tables]
                break
    return corpora


def _clip_table(source: CorpusFiles, file: str) -> TextTable | None:
    if "client_id" not in source.text(file).partition("\n")[0].lower() and name_of(file) != "validated.tsv":
        return None
    table = read_table(locate(file), source.encoding, expect=PATH, may_be_empty=True)
    return table if table.rows else None
