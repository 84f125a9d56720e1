"""`ingest --preview` of a made-up language of Common Voice: two million rows, and an empty file for each."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import Row, watched

_HEADER = (
    "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents variant "
    "locale segment"
)
# One in this many listed files does not exist.
_MISSING = 1000


def common_voice(folder: Path, rows: int) -> None:
    """Write `validated.tsv` and `clips`, with a speaker for every 22 rows and a text for every 1.6.

    Those are about the proportions of Common Voice's English, and the cells are as long as its cells.
    """
    if (table := folder / "validated.tsv").exists():
        return
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("etaoinshrdlu"), size)) for size in rng.integers(2, 9, 5000)]
    words[::200] = [f"{word}’s" for word in words[::200]]
    speakers = np.sort((rng.random(rows) ** 3 * rows / 22).astype(int))
    texts, choices = rng.integers(rows, size=rows), rng.integers(len(words), size=rows + 10).tolist()
    with (partial := folder / "partial").open("w", encoding="utf-8") as file:
        print(*_HEADER.split(), sep="\t", file=file)
        for k, (speaker, text, clip) in enumerate(zip(speakers, texts, rng.permutation(rows), strict=True)):
            name = f"common_voice_en_{10**7 + clip}.mp3"
            ids = hashlib.sha512(b"%d" % speaker).hexdigest(), hashlib.sha256(b"%d" % text).hexdigest()
            sentence = " ".join(words[word] for word in choices[text : text + 10]).capitalize()
            person = ("twenties", "male_masculine", "United States English") if speaker % 3 else ("", "", "")
            cells = ids[0], name, ids[1], f'"{sentence}," she said.' if text % 50 == 0 else f"{sentence}."
            file.write("\t".join([*cells, "", "2", "0", *person, "", "en", ""]) + "\n")
            # Links to a few files, since a disk may not have two million inodes.
            if k % 50_000 == 0:
                (empty := folder / f".empty{k}").touch()
            if k % _MISSING:
                os.link(empty, folder / "clips" / name)
    partial.rename(table)


def measure(scratch: Path, corpora: Path, rows: int = 2_000_000) -> Iterator[Row]:
    common_voice(folder := corpora / f"common-voice-{rows}", rows)
    bare = watched(
        "-c", f"import pandas; pandas.read_csv({str(folder / 'validated.tsv')!r}, sep='\\t', quoting=3)"
    )
    yield Row("pandas.read_csv of the table alone", bare.seconds, "s")
    yield Row("  peak memory", bare.client, "GB")
    for what, corpus in (("the folder", folder), ("the table", folder / "validated.tsv")):
        run = watched("-m", "voicespace", "ingest", corpus, "--preview", "--json")
        yield Row(f"voicespace ingest --preview, given {what}", run.seconds, "s", most=30)
        yield Row("  peak memory", run.client, "GB", most=2)
        miscounted = json.loads(run.output)["utterances"] - (rows - len(range(0, rows, _MISSING)))
        yield Row("  takes counted, less the files that exist", miscounted, least=0, most=0)
