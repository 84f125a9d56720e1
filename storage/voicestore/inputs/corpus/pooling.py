"""Several corpora as one pool, with their speakers and prompts kept apart unless they are the same."""

import re
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from voicestore.errors import InputError, some
from voicestore.ids import CORPUS_MARK, key, tidy
from voicestore.inputs.columns import per_value, repeated
from voicestore.inputs.corpus.folders import AUDIO_FOLDER
from voicestore.inputs.corpus.published import PUBLISHED
from voicestore.inputs.corpus.source import CorpusFiles, shared_start, slashed
from voicestore.inputs.corpus.subsets import SUBSET, is_subset, mark_subsets
from voicestore.inputs.corpus.utterances import Listing, stacked, words
from voicestore.inputs.speakers import SAME_PERSON

# A hash or a UUID, such as Common Voice's client_id, which two people do not get by chance.
_UNIQUE_ID = re.compile(r"(?=.*[a-f])[0-9a-f-]{16,}")


def pooled(sources: Sequence[CorpusFiles], corpora: Sequence[Listing]) -> Listing:
    """Each is named after its folder. Its ids become `CORPUS:ID`, and its speakers get a column `corpus`."""
    parts = dict(zip(_names(sources), corpora, strict=True))
    pool = Listing(" + ".join(dict.fromkeys(part.layout for part in corpora)), sources[0].root)
    people = _same_people(parts)
    for name, part in parts.items():
        mark = name + CORPUS_MARK
        part.describe({"corpus": dict.fromkeys(part.speakers, name)})
        for table in (part.takes, part.left_out):
            table["corpus"], table["filed_as"] = repeated(name, len(table)), table.speaker
            for column in ("speaker", "prompt"):
                table[column] = (mark + table[column]).where(table[column] != "", "")
        pool.roots[name] = part.root
        pool.notices += [f"{name}: {notice}" for notice in part.notices]
        pool.listings += part.listings
        for reason, paths in part.skipped.items():
            pool.skip(reason, paths)
        pool.describe(
            {h: {mark + s: cell for s, cell in column.items()} for h, column in part.attributes.items()}
        )
    pool.takes, pool.left_out = stacked([p.takes for p in corpora]), stacked([p.left_out for p in corpora])
    _check_apart(pool.takes)
    if all(map(is_subset, parts)):
        mark_subsets(pool, pool.takes.corpus.str.lower())
    if people:
        stated, pool.attributes = pool.attributes, {SAME_PERSON: people}
        pool.describe(stated)
        ids = sorted(set(people.values()))
        pool.notices.append(
            f"{len(ids)} people are in several of the corpora, and are kept together in lists and panels: "
            f"{some((name if len(name) < 20 else name[:16] + '…' for name in ids), 3)}."
        )
    return pool


def _names(sources: Sequence[CorpusFiles]) -> list[str]:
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


def _same_people(parts: dict[str, Listing]) -> dict[str, str]:
    """The speakers whose id is one person's in several corpora, each with that id.

    That is so where the id is a hash, or the corpora are of one published family, or are the train and test
    parts of one corpus.
    """
    families = {layout.layout: layout.ids or layout.layout for layout in PUBLISHED}
    found = defaultdict(list)
    for name, part in parts.items():
        family = families.get(part.layout) or (SUBSET if is_subset(name) else name + CORPUS_MARK)
        for speaker in filter(None, part.speakers):
            found["" if _UNIQUE_ID.fullmatch(key(speaker)) else family, key(speaker)].append((name, speaker))
    shared = [own for own in found.values() if len(own) > 1]
    return {name + CORPUS_MARK + speaker: own[0][1] for own in shared for name, speaker in own}


def _check_apart(takes: pd.DataFrame) -> None:
    rows = takes.loc[takes.path.duplicated(keep=False), ["path", "channel", "start", "corpus"]]
    first = rows.groupby([rows.path, rows.channel.clip(0), rows.start]).corpus.transform("first")
    for k in rows.index[rows.corpus != first][:1]:
        raise InputError(
            f"{rows.path[k]} is in both {first[k]} and {rows.corpus[k]}. Give corpora that do not overlap."
        )


def share_prompts(pool: Listing) -> None:
    """A text that several corpora have is one prompt, named by its words."""
    takes = pool.takes
    counts = takes[takes.text != ""].groupby(["prompt", "text"], sort=False).size()
    usual = counts.sort_values(ascending=False, kind="stable").reset_index().drop_duplicates("prompt")
    said = takes.prompt.map(per_value(usual.text, words).set_axis(usual.prompt)).astype("str").fillna("")
    is_shared = (said != "") & (takes.corpus.groupby(said).transform("nunique") > 1)
    takes["prompt"] = takes.prompt.mask(is_shared, said)
