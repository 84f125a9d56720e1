"""Published corpora whose file names tell the speaker. Each is a pattern, with its texts and its table."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass

from voicestore.files import locate
from voicestore.ids import distinct, tidy
from voicestore.inputs.audio import file_of
from voicestore.inputs.columns import each, sample, text_column
from voicestore.inputs.corpus.source import CorpusFiles, folder_of, name_of, named, slashed
from voicestore.inputs.corpus.subsets import mark_subsets
from voicestore.inputs.corpus.utterances import TAKE_COLUMNS, Listing, take_frame
from voicestore.inputs.speakers import NobodyListed, read_speakers
from voicestore.inputs.tables import fold


@dataclass(frozen=True)
class Published:
    """A layout.

    Attributes:
        audio: The end of a recording's path, without its extension. It has the group `speaker`, and may
            have `prompt`, `text` and the speaker's `sex` and `dialect`. `name` is the utterance's, where
            that is not the file's; of files with one name, the first is used.
        texts: For each place where the texts may be: the file, relative to the recording's folder and
            filled in from those groups; and a line of it, with the group `text` and perhaps `name`.
        tables: The speaker tables' names. They are looked for in the corpus and the folders above it.
        not_speech: The end of the path of audio that is nobody's.
        text_names_prompt: Speakers' prompts have the same ids and other words, so a text, if any, decides.
        held_out: Each subset but `train`, with the file at the corpus's top that lists its recordings.
        ids: Whose ids its speakers have, where other corpora have them too. By default its own.
    """

    layout: str
    audio: str
    texts: tuple[tuple[str, str], ...] = ()
    tables: tuple[str, ...] = ()
    not_speech: str = r"(?!)"
    text_names_prompt: bool = False
    held_out: tuple[tuple[str, str], ...] = ()
    ids: str = ""


_WHOLE = r"(?s)(?P<text>.+)"
_NAME_AND_TEXT = r"(?P<name>\S+)\s(?P<text>.*)"

PUBLISHED = (
    Published(
        "ARCTIC",
        r"cmu_[a-z]+_(?P<speaker>\w+)_arctic/wav/(?P<prompt>[^/]+)",
        texts=(("../etc/txt.done.data", r'\(\s*(?P<name>\S+)\s+"(?P<text>.*)"\s*\)'),),
        not_speech=r"_arctic/(?!wav/).+",
    ),
    Published(
        "LibriSpeech",
        r"(?P<speaker>\d+)/(?P<chapter>\d+)/(?P=speaker)-(?P=chapter)-\d+",
        texts=(("{speaker}-{chapter}.trans.txt", _NAME_AND_TEXT),),
        tables=("SPEAKERS.TXT",),
        ids="LibriVox",
    ),
    Published(
        "LibriTTS",
        r"(?P<speaker>\d+)/(?P<chapter>\d+)/(?P=speaker)_(?P=chapter)_\d+_\d+",
        texts=(
            ("{speaker}_{chapter}.trans.tsv", r"(?P<name>\S+)\t(?:.*\t)?(?P<text>.*)"),
            ("{name}.normalized.txt", _WHOLE),
            ("{name}.original.txt", _WHOLE),
        ),
        tables=("SPEAKERS.txt", "speakers.tsv"),
        ids="LibriVox",
    ),
    Published(
        "Multilingual LibriSpeech",
        r"audio/(?P<speaker>\d+)/(?P<book>\d+)/(?P=speaker)_(?P=book)_\d+",
        texts=(("../../../transcripts.txt", _NAME_AND_TEXT),),
        tables=("metainfo.txt",),
        ids="LibriVox",
    ),
    Published(
        "VCTK",
        # Only the first two dozen texts are the same for everyone.
        r"(?:wav\d\d[^/]*/|(?=.*_mic[12]$))(?P<speaker>[ps]\d+)/"
        r"(?P<name>(?P=speaker)_(?:(?P<prompt>0[01]\d|02[0-3])|\d{3}))(?:_mic[12])?",
        texts=(("../../txt/{speaker}/{name}.txt", _WHOLE),),
        tables=("speaker-info.txt",),
        text_names_prompt=True,
    ),
    Published(
        "TIMIT",
        r"(?P<dialect>DR[1-8])/(?P<speaker>(?P<sex>[FM])[A-Z]{3}\d)/(?P<name>(?P<prompt>S[AIX]\d+))(?:\.WAV)?",
        texts=(("{name}.TXT", r"\d+ \d+ (?P<text>.*)"),),
        tables=("SPKRINFO.TXT", "DOC/SPKRINFO.TXT"),
    ),
    Published(
        "VoxCeleb",
        r"(?P<name>(?P<speaker>id\d{5})/[^/]+/\d{5})",
        tables=("vox1_meta.csv", "vox2_meta.csv"),
    ),
    Published(
        "Speech Commands",
        # The test set keeps its rarer words as `_unknown_/WORD_SPEAKER_nohash_0.wav.wav`.
        r"(?:_unknown_/|(?!_))(?:(?P<prompt>(?P<text>[^/_]+))[/_])?(?P<speaker>[0-9a-f]+)_nohash_\d+(?:\.wav)?",
        not_speech=r"/(_silence_|_background_noise_)/.+",
        held_out=(("validation", "validation_list.txt"), ("test", "testing_list.txt")),
    ),
)


def read(source: CorpusFiles) -> Listing | None:
    """The layout that the user named, or else the first that fits most of the audio."""
    source.sort_audio()
    examples = sample(source.audio, 100)
    for layout in PUBLISHED:
        expression = re.compile(rf"/(?:{layout.audio})$", re.IGNORECASE)
        stems = [file.rpartition(".")[0] for file in examples if not re.search(layout.not_speech, file)]
        fits = 2 * sum(bool(expression.search(stem)) for stem in stems) > len(stems)
        if fold(source.layout) == fold(layout.layout) if source.layout else fits:
            return _read(source, layout, expression)
    return None


def _read(source: CorpusFiles, layout: Published, expression: re.Pattern[str]) -> Listing:
    corpus = Listing(layout.layout, source.root)
    not_speech = re.compile(layout.not_speech).search
    takes: dict[object, tuple[str, dict[str, str]]] = {}
    # No layout looks further up than this, and starting there saves most of the search.
    start = len(source.prefix.rsplit("/", 5)[0])
    skipped = defaultdict(list)
    for file, _ in map(file_of, each(source.audio)):
        stem = file.rpartition(".")[0]
        if not_speech(file, start):
            skipped["not the corpus's speech"].append(file)
        elif match := expression.search(stem, start):
            fields = {"name": name_of(stem), **match.groupdict("")}
            if takes.setdefault((folder_of(file), fields["name"]), (file, fields))[0] != file:
                skipped["a second microphone or copy of a take"].append(file)
    for reason, files in skipped.items():
        corpus.skip(reason, text_column(files))
    names = sorted({fields["speaker"] for _, fields in takes.values()})
    ids = dict(zip(names, distinct(names, source.root), strict=True))
    texts = _texts(source, layout, dict(takes.values()))
    rows = []
    for file, fields in takes.values():
        speaker, text = ids[fields["speaker"]], texts.get(file) or fields.get("text", "")
        prompt = "" if text and layout.text_names_prompt else fields.get("prompt", "")
        name = tidy(fields["name"].replace("/", "-"))
        rows.append((speaker, file, name, prompt, text))
        for column in fields.keys() & {"sex", "dialect"}:
            corpus.attributes.setdefault(column, {})[speaker] = fields[column].upper()
    corpus.takes = take_frame(**dict(zip(TAKE_COLUMNS, zip(*rows, strict=True), strict=False)))
    corpus.attributes = dict(sorted(corpus.attributes.items()))
    _add_tables(source, layout, corpus)
    lists = [
        (subset, file) for subset, name in layout.held_out if (file := source.prefix + name) in source.others
    ]
    # By their stems, since the audio may have been given another format.
    subsets = {n.rpartition(".")[0]: subset for subset, file in lists for n in source.text(file).split()}
    if subsets:
        stems = (source.relative(path).rpartition(".")[0] for path in each(corpus.takes.path))
        mark_subsets(corpus, text_column(subsets.get(stem, "train") for stem in stems))
    return corpus


def _texts(source: CorpusFiles, layout: Published, takes: dict[str, dict[str, str]]) -> dict[str, str]:
    """The text of each recording that has one."""
    inside = {file.lower(): file for file in source.others} if layout.texts else {}
    texts: dict[str, str] = {}
    for template, line in layout.texts:
        wanted = defaultdict(list)
        ups = template.count("../")
        for file, fields in takes.items():
            if file not in texts:
                wanted[f"{file.rsplit('/', ups + 1)[0]}/{template[3 * ups :].format_map(fields)}"].append(
                    file
                )
        found = {
            place: real
            for place in wanted
            if (
                real := inside.get(place.lower())
                or (not place.startswith(source.prefix) and _exists(place) and place)
            )
        }
        contents, lines = source.texts(list(found.values())), re.compile(line).finditer
        for place, real in found.items():
            said = {entry.groupdict().get("name"): entry["text"] for entry in lines(contents[real])}
            for file in wanted[place]:
                if text := tidy(said.get(takes[file]["name"]) or said.get(None, "")):
                    texts[file] = text
    return texts


def _exists(file: str) -> bool:
    return locate(file).is_file() if "://" in file else posixpath.isfile(file)


def _add_tables(source: CorpusFiles, layout: Published, corpus: Listing) -> None:
    """Each table that describes any of the speakers. A corpus's subsets lie below its table."""
    inside = (
        named(source.others, "|".join(re.escape(name) for name in layout.tables)) if layout.tables else []
    )
    above = [
        f"{slashed(folder)}/{spelling}"
        for folder in list(source.root.parents)[:3]
        for name in layout.tables
        for spelling in dict.fromkeys([name, name.lower()])
    ]
    speakers = corpus.speakers
    for file in (inside or filter(_exists, above)) if speakers else []:
        source.listings.append(file)
        try:
            corpus.describe(read_speakers(locate(file), speakers, source.encoding)[0])
        except NobodyListed:
            continue
