"""100,000 synthetic speakers from audio to the report, `select` beside its peers, and a long listing."""

import argparse
import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn.cluster import MiniBatchKMeans
from sklearn.neighbors import kneighbors_graph
from threadpoolctl import threadpool_limits

import voicespace as vs
from benchmarks.measuring import Row, Watched, watched
from voicespace import synthetic
from voicespace.acoustics.arrays import Floats, Integers, stream, unit_length
from voicespace.commands import COMMANDS
from voicespace.engine import cluster
from voicespace.synthetic import read_aloud, speaker
from voicestore.files import SYNTHETIC_MARKER
from voicestore.inputs.audio import encode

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
    with (draft := folder / "partial").open("w", encoding="utf-8") as file:
        print(*_HEADER.split(), sep="\t", file=file)
        for k, (owner, text, clip) in enumerate(zip(speakers, texts, rng.permutation(rows), strict=True)):
            name = f"common_voice_en_{10**7 + clip}.mp3"
            ids = hashlib.sha512(b"%d" % owner).hexdigest(), hashlib.sha256(b"%d" % text).hexdigest()
            sentence = " ".join(words[word] for word in choices[text : text + 10]).capitalize()
            person = ("twenties", "male_masculine", "United States English") if owner % 3 else ("", "", "")
            cells = ids[0], name, ids[1], f'"{sentence}," she said.' if text % 50 == 0 else f"{sentence}."
            file.write("\t".join([*cells, "", "2", "0", *person, "", "en", ""]) + "\n")
            # Links to a few files, since a disk may not have two million inodes.
            if k % 50_000 == 0:
                (empty := folder / f".empty{k}").touch()
            if k % _MISSING:
                os.link(empty, folder / "clips" / name)
    draft.rename(table)


def listing(scratch: Path, corpora: Path, rows: int = 2_000_000) -> Iterator[Row]:
    """Time `ingest --preview` on a made-up language of Common Voice, with an empty file for each row."""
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


_RATE, _SPEAKERS_A_TASK = 8000, 1000
_DIMENSIONS, _GROUPS = 192, 40
# As many as a row of `select`'s own graph has.
_APRICOT_NEIGHBOURS = 400


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for part in PARTS.values():
        yield from part(Crowd(scratch, corpora, 100_000))
    yield from listing(scratch, corpora)


@dataclass(frozen=True)
class Crowd:
    """A list has a hundredth of the `speakers`, and the smaller pool a tenth."""

    scratch: Path
    corpora: Path
    speakers: int

    def prepare(self) -> Iterator[Row]:
        """Write the corpora and compile the kernels, so that no other part has to."""
        for speakers in (self.speakers // 10, self.speakers):
            self._corpus(speakers)
        _run("ingest", self._corpus(100), warm := self.scratch / "warm")
        for name, *rest in (("distances",), ("audit",), ("split", "--folds=2")):
            _run(name, warm, *rest)
        self._select(4200, 200, "--random-lists=10", "--method=optimal")
        yield from ()

    def ingest(self) -> Iterator[Row]:
        """From audio to distances. Here and in `study`, each command has default options and two workers."""
        few, tenth, whole = self.scratch / "few", 0.0, 0.0
        for words in (("ingest", self._corpus(self.speakers // 10), few), ("distances", few)):
            tenth += _run(*words).seconds
        shutil.rmtree(self._work, ignore_errors=True)
        for name, *rest in (("ingest", self._corpus(self.speakers), self._work), ("distances", self._work)):
            whole += (run := _run(name, *rest)).seconds
            yield Row(f"voicespace {name}, {self.speakers:,} speakers", run.seconds, "s")
            yield from _memory(run)
        yield Row("Both, over the same for a tenth of the speakers", whole / tenth, "×", most=12)

    def study(self) -> Iterator[Row]:
        """From the workspace that `ingest` left to the report. It is then removed, so none is timed twice."""
        if not self._work.exists():
            yield from self.ingest()
        for name, *rest in (
            ("audit",),
            ("select", "-n", self.speakers // 100),
            ("split", "train=rest", "dev=10%", "test=10%"),
            ("export", "split", "--output", self.scratch / "export"),
            ("report",),
            ("status",),
        ):
            run = _run(name, self._work, *rest)
            yield Row(f"voicespace {name}", run.seconds, "s", most=120 if name == "split" else None)
            yield from _memory(run)
        yield Row("Certified gap of the list", vs.open_result(self._work, "selection").gap.item(), "%")
        shutil.rmtree(self._work)

    def peers(self) -> Iterator[Row]:
        """Every list's Q is computed here, in the same way."""
        vectors, n = _vectors(self.speakers), self.speakers // 100
        run, work = self._select(self.speakers, n, "--workers=2")
        chosen = vs.open_result(work, "selection")
        ours = _quality(vectors, np.flatnonzero(chosen.selected))
        yield Row(f"select {n:,} of {self.speakers:,} vectors", run.seconds, "s", most=600)
        yield from _memory(run)
        yield Row("  certified gap", chosen.gap.item(), "%", most=2)
        for name, peer in (
            ("Mini-batch k-means", _k_means),
            ("apricot's sparse facility location", _apricot),
        ):
            with threadpool_limits(2):
                start, members = time.perf_counter(), peer(vectors, n)
            yield Row(name, time.perf_counter() - start, "s")
            yield Row("  its Q, above ours", 100 * (_quality(vectors, members) / ours - 1), "%", least=0)

    @property
    def _work(self) -> Path:
        return self.corpora / f"crowd-{self.speakers}-workspace"

    def _select(self, speakers: int, n: int, *more: str) -> tuple[Watched, Path]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        np.savez(folder / "voices.npz", ids=[f"s{k:07}" for k in range(speakers)], vectors=_vectors(speakers))
        words = ["select", folder / "work", "-n", n, "--embeddings", folder / "voices.npz", "--quiet", *more]
        return watched("-m", "voicespace", *words), folder / "work"

    def _corpus(self, speakers: int) -> Path:
        folder = self.corpora / f"crowd-{speakers}"
        if not (folder / "speakers.csv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / SYNTHETIC_MARKER).write_text("{}")
            batches = [
                range(speakers)[k : k + _SPEAKERS_A_TASK] for k in range(0, speakers, _SPEAKERS_A_TASK)
            ]
            with vs.connect(vs.Cluster(workers=2)):
                tables = cluster.run("synthesising", [partial(_write, folder, each) for each in batches])
            pd.concat(tables).to_csv(folder / "speakers.csv", index=False)
        return folder


PARTS = {each.__name__: each for each in (Crowd.prepare, Crowd.ingest, Crowd.study, Crowd.peers)}


def _run(name: str, *words: object) -> Watched:
    where = ["--workers=2"] if COMMANDS[name].computes else []
    return watched("-m", "voicespace", name, *words, *where, "--quiet")


def _memory(run: Watched) -> Iterator[Row]:
    yield Row("  peak memory of the client", run.client, "GB", most=3)
    if run.worker:
        yield Row("  peak memory of a worker", run.worker, "GB", most=1.5)


def _write(folder: Path, numbers: range) -> pd.DataFrame:
    """Each speaker reads a sentence of their own. Each of its breath groups is a take of about a second."""
    rows = []
    for number in numbers:
        voice, name = speaker(0, number), f"s{number:07}"
        reading = read_aloud(voice, synthetic.prompt(0, number)[:3], _RATE, stream(0, "take", number))
        (folder / name).mkdir(exist_ok=True)
        for start, end, group in reading.groups:
            samples = reading.samples[int((start - 0.07) * _RATE) : int((end + 0.07) * _RATE)]
            (folder / name / f"p{number}-{group}.wav").write_bytes(encode(samples, _RATE))
        rows.append((name, voice.sex, voice.age, voice.region))
    return pd.DataFrame(rows, columns=["speaker", "sex", "age", "region"])


def _vectors(speakers: int) -> Floats:
    """Shaped like a speaker model's embeddings: groups of uneven size, and a spectrum that falls as 1/k."""
    rng, spread = np.random.default_rng(0), np.arange(1, _DIMENSIONS + 1, dtype=np.float32) ** -0.5
    centres = rng.standard_normal((_GROUPS, _DIMENSIONS), np.float32)
    group = rng.choice(_GROUPS, speakers, p=rng.dirichlet(np.ones(_GROUPS)))
    own = rng.standard_normal((speakers, _DIMENSIONS), np.float32)
    return unit_length((0.7 * centres[group] + own) * spread)


def _quality(vectors: Floats, members: Integers) -> float:
    chosen = vectors[members].T.astype(np.float64)
    return float(sum((1 - (some @ chosen).max(axis=1)).sum() for some in np.array_split(vectors, 100)))


def _k_means(vectors: Floats, n: int) -> Integers:
    centres = MiniBatchKMeans(n, batch_size=4096, random_state=0).fit(vectors).cluster_centers_
    members: list[int] = []
    for cosines in centres @ vectors.T:
        # Two centres may have the same nearest speaker, and the list must be of full size.
        cosines[members] = -np.inf
        members.append(int(cosines.argmax()))
    return np.array(members)


def _apricot(vectors: Floats, n: int) -> Integers:
    """It is given the graph, since its own cosine graph takes a square matrix, and squares the cosines."""
    from apricot import FacilityLocationSelection

    graph = kneighbors_graph(vectors, _APRICOT_NEIGHBOURS, mode="distance", include_self=True)
    graph.data = 1 - graph.data**2 / 2
    # apricot reads a candidate's row for those whom it would serve.
    selector = FacilityLocationSelection(n, metric="precomputed").fit(csr_matrix(graph.T, dtype=np.float64))
    return np.asarray(selector.ranking)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run some parts of the crowd benchmark, or at another size.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}. Default: all.")
    parser.add_argument("--speakers", type=int, default=100_000)
    parser.add_argument("--corpora", type=Path, help="Keep the synthetic corpora here, for the next run.")
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        crowd = Crowd(Path(scratch), options.corpora or Path(scratch), options.speakers)
        for row in (row for name in options.parts or PARTS for row in PARTS[name](crowd)):
            print(row, flush=True)
            met &= row.is_met
    sys.exit(not met)


if __name__ == "__main__":
    main()
