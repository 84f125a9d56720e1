"""Several corpora as one, with their speakers and prompts kept apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from upath import UPath

from voicestore.errors import InputError
from voicestore.ids import CORPUS_MARK, key, tidy
from voicestore.inputs.corpus import layouts
from voicestore.inputs.corpus.folders import AUDIO_FOLDER
from voicestore.inputs.corpus.reading import finished, listed, read_corpus
from voicestore.inputs.corpus.source import Source, shared_start, slashed
from voicestore.inputs.corpus.utterances import Corpus, Utterance, words


def read_corpora(
    paths: Sequence[UPath],
    *,
    pattern: str | None = None,
    encoding: str | None = None,
    ignore: Sequence[str] = (),
    speakers: UPath | None = None,
    prompts: UPath | None = None,
) -> Corpus:
    """As `read_corpus`, for one corpus or several.

    With several, each is named after its folder, its ids become `CORPUS:ID`, and the speakers get a
    `corpus` column. Prompts are shared only where their texts are equal. The pattern is for the corpora
    that it matches and that have no listing or published layout.
    """
    if len(paths) == 1:
        return read_corpus(
            paths[0], pattern=pattern, encoding=encoding, ignore=ignore, speakers=speakers, prompts=prompts
        )
    tables = {slashed(table) for table in (speakers, prompts) if table}
    sources = [Source(path, pattern, encoding, ignore, tables) for path in paths]
    for source in sources:
        if source.pattern and not layouts.needs_pattern(source):
            source.pattern = None
    parts = {
        name: listed(source, own_speakers=True, own_prompts=True)
        for name, source in zip(_names(sources), sources, strict=True)
    }
    _check_apart(parts)
    corpus = Corpus(" + ".join(dict.fromkeys(part.layout for part in parts.values())), sources[0].root)
    for name, part in parts.items():
        _add(corpus, name, part)
    corpus = finished(corpus, sources, speakers, prompts)
    corpus.describe({"corpus": {u.speaker: u.corpus for u in corpus.utterances}})
    _share_prompts(corpus)
    return corpus


def _names(sources: Sequence[Source]) -> list[str]:
    """Each corpus's own name, or where two have the same, that of the nearest folder in which they differ."""
    steps = []
    for source in sources:
        *above, last = slashed(source.path).rstrip("/").split("/")
        last = last if source.is_folder else last.partition(".")[0]
        # `crema-d/audio` and `crema-d/manifest.csv` are known as `crema-d`.
        is_telling = not AUDIO_FOLDER.fullmatch(last) and last not in ("manifest", "metadata")
        steps.append([last, *reversed(above)] if is_telling else [*above[-1:], last, *reversed(above[:-1])])
    names = []
    for own in steps:
        depth = max(shared_start([own, other]) for other in steps if other is not own)
        names.append(tidy("".join(own[depth : depth + 1])).replace(CORPUS_MARK, "_"))
    for source, name in zip(sources, names, strict=True):
        if not name or sum(key(other) == key(name) for other in names) > 1:
            raise InputError(f"{source.path} is given twice, or is named as another corpus is. Rename one.")
    return names


def _check_apart(parts: dict[str, Corpus]) -> None:
    owners: dict[tuple[object, ...], str] = {}
    for name, part in parts.items():
        for u in part.utterances:
            if (owner := owners.setdefault((u.path, u.channel or 0, u.start), name)) != name:
                raise InputError(f"{u.path} is in both {owner} and {name}. Give corpora that do not overlap.")


def _add(corpus: Corpus, name: str, part: Corpus) -> None:
    def full(own: str) -> str:
        return own and f"{name}{CORPUS_MARK}{own}"

    def moved(u: Utterance) -> Utterance:
        return replace(u, speaker=full(u.speaker), prompt=full(u.prompt), corpus=name, filed_as=u.speaker)

    corpus.roots[name] = part.root
    corpus.utterances += map(moved, part.utterances)
    corpus.rejected += [(moved(u), reason) for u, reason in part.rejected]
    corpus.notices += [f"{name}: {notice}" for notice in part.notices]
    corpus.listings += part.listings
    for reason, paths in part.skipped.items():
        corpus.skip(reason, paths)
    for header, column in part.attributes.items():
        corpus.describe({header: {full(speaker): cell for speaker, cell in column.items()}})


def _share_prompts(corpus: Corpus) -> None:
    """A text that several corpora have is one prompt, named by its words."""
    texts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for u in corpus.utterances:
        texts[u.prompt][u.text] += bool(u.text)
    said = {prompt: words(counts.most_common(1)[0][0]) for prompt, counts in texts.items()}
    readers = defaultdict(set)
    for u in corpus.utterances:
        readers[said[u.prompt]].add(u.corpus)
    shared = {prompt: text for prompt, text in said.items() if text and len(readers[text]) > 1}
    corpus.utterances = [
        u.saying(shared[u.prompt], u.text) if u.prompt in shared else u for u in corpus.utterances
    ]
