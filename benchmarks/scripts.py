"""Recording scripts from Common Voice's sentences, beside corpusgen and a greedy search.

Every method is given the same phones, and every figure is counted again here from the chosen sentences.
`python -m benchmarks.scripts PART ...` runs some of: covers, readable, instances, sized, timed.
"""

import csv
import heapq
import json
import lzma
import re
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import corpusgen
import numpy as np
import pandas as pd

import voicespace as vs
from benchmarks.measuring import Row, watched
from tests.oracles import DATA
from voicespace.commands.script.sentences import gather, transcribe

LANGUAGES = {"en": "en-us", "fr": "fr-fr", "ru": "ru"}
COVERS = (("diphone", 1), ("diphone", 5), ("triphone", 1))
SIZES = {"phone": 1, "diphone": 2, "triphone": 3}


def file_of(name: str) -> Path:
    return DATA / f"sentences/{name}.txt.xz"


@cache
def pool_of(name: str) -> pd.DataFrame:
    """The sentences in the file's order, with their `phones`, and whether eSpeak NG `switched` language."""
    lines = lzma.decompress(file_of(name).read_bytes()).decode().splitlines()
    texts = list(dict.fromkeys(" ".join(line.split()) for line in lines if line.strip()))
    spoken = transcribe(texts, LANGUAGES.get(name, "en-us"), judged=False)
    return pd.DataFrame(spoken, columns=["phones", "switched"]).assign(text=texts).query("phones != ''")


def count(sentences, unit: str = "diphone") -> Counter:
    runs = ((phones[k:] for k in range(SIZES[unit])) for phones in map(str.split, sentences))
    return Counter(" ".join(run) for shifted in runs for run in zip(*shifted, strict=False))


def length(sentences) -> int:
    return sum(len(phones.split()) for phones in sentences)


def imbalance(sentences, pool: Counter) -> float:
    own = count(sentences, "phone")
    return 50 * sum(abs(own[phone] / own.total() - pool[phone] / pool.total()) for phone in pool)


def greedy(sentences: list[str], cost: list[float], need: dict[str, int], unit: str) -> float:
    """The cost of taking the most new units for their cost each time, and then dropping the redundant."""
    holds, lacking, taken = [count([phones], unit) for phones in sentences], Counter(need), []

    def price(row: int) -> float:
        new = sum(min(times, lacking[name]) for name, times in holds[row].items() if lacking[name] > 0)
        return cost[row] / new if new else np.inf

    heapq.heapify(queue := [(price(row), row) for row in range(len(sentences))])
    while queue:
        known, row = heapq.heappop(queue)
        if (now := price(row)) == known < np.inf:
            taken.append(row)
            lacking.subtract(holds[row])
        elif now < np.inf:
            heapq.heappush(queue, (now, row))
    for row in sorted(taken, key=lambda row: -cost[row]):
        if all(lacking[name] + times <= 0 for name, times in holds[row].items()):
            taken.remove(row)
            lacking.update(holds[row])
    return sum(cost[row] for row in taken)


def by_corpusgen(sentences: list[str], most: int | None = None) -> list[str]:
    """Its lazy greedy search, which picks as its default does, in far less time."""
    phones = [each.split() for each in sentences]
    return corpusgen.select_sentences(
        sentences, unit="diphone", algorithm="celf", max_sentences=most, candidate_phonemes=phones
    ).selected_sentences


def covers() -> Iterator[Row]:
    for name in LANGUAGES:
        sentences = pool_of(name).phones.tolist()
        yield Row(f"{name}: corpusgen's cover of diphones", length(by_corpusgen(sentences)), "phones")
        for unit, times in COVERS:
            need = {each: min(times, held) for each, held in count(sentences, unit).items()}
            ours = vs.script(pool_of(name), unit=unit, times=times, raw=True)
            assert not Counter(need) - count(ours.phones.values, unit)
            cost, peer = (
                length(ours.phones.values),
                greedy(sentences, [length([s]) for s in sentences], need, unit),
            )
            yield Row(
                f"{name}: raw cover of each {unit} {times}×: {cost:,} phones, against greedy's {peer:,}",
                100 * (1 - cost / peer),
                "% less",
            )
            yield Row("  above its bound", 100 * (cost / ours.bound.item() - 1), "%", 0, 0.3)


def readable() -> Iterator[Row]:
    for name, language in LANGUAGES.items():
        pool, ours = pool_of(name).set_index("text"), vs.script(file_of(name), language=language)
        # Greedy gets the same sentences, charges and needs.
        nothing = pd.DataFrame({"text": [], "prompt": []}, dtype=object)
        judged = gather(
            pd.DataFrame({"text": pool.index}, dtype=object), nothing, {}, [], language, raw=False
        )
        rows, need = np.flatnonzero(judged.fault == ""), ours.need.to_series().to_dict()
        peer = greedy([judged.phones[row] for row in rows], judged.cost[rows].tolist(), need, "diphone")
        texts, running, held = ours.text.values, count(pool.phones), count(ours.phones.values)
        assert not Counter(need) - held
        lower = {word for text in pool.index for word in re.findall(r"\w+", text) if word.islower()}
        # By a rule that `script` does not use: a word of several letters that is never in lower case.
        named = [any(word.lower() not in lower for word in re.findall(r"\w\w+", text)) for text in texts]
        yield Row(f"{name}: default cover, of {len(texts)} sentences", length(ours.phones.values), "phones")
        yield Row("  above its bound", 100 * (ours.cost / ours.bound - 1).item(), "%", 0, 2)
        yield Row("  cheaper than greedy", 100 * (1 - ours.cost.item() / peer), "%", 10)
        yield Row("  sentences that switch language", pool.switched.reindex(texts).sum(), most=0)
        yield Row("  sentences with names", 100 * np.mean(named), "%", most=5)
        yield Row("  running diphones held", 100 * sum(map(running.get, held)) / running.total(), "%", 99.4)


def instances() -> Iterator[Row]:
    best = dict(csv.reader((DATA / "set-covering/best.csv").read_text().splitlines()))
    missed, above, tried = [], 0, 0
    with tarfile.open(DATA / "set-covering/instances.tar.xz") as archive:
        for member in (member for member in archive if member.name.startswith("scp")):
            numbers = map(int, archive.extractfile(member).read().split())
            rows, columns = next(numbers), next(numbers)
            cost, holds = [next(numbers) for _ in range(columns)], [[] for _ in range(columns)]
            for row in range(rows):
                for _ in range(next(numbers)):
                    holds[next(numbers) - 1].append(f"r{row}")
            table = pd.DataFrame({"text": range(columns), "phones": map(" ".join, holds), "cost": cost})
            ours, known = vs.script(table, unit="phone", raw=True), int(best[Path(member.name).stem])
            taken = list(map(int, ours.text.values))
            assert len({row for column in taken for row in holds[column]}) == rows
            missed += [member.name] * (sum(cost[column] for column in taken) > known)
            above, tried = above + (ours.bound.item() > known), tried + 1
    yield Row(f"Of {tried} scp instances, above the best known cost {missed or ''}", len(missed), most=1)
    yield Row("  bounds above it", above, most=0)


def sized() -> Iterator[Row]:
    for name in LANGUAGES:
        pool = pool_of(name)
        phones, peer = count(pool.phones, "phone"), by_corpusgen(pool.phones.tolist(), 45)
        theirs, apart = len(count(peer)), imbalance(peer, phones)
        yield Row(f"{name}: 45 sentences by corpusgen", theirs, "diphones")
        yield Row("  distance from the pool's phones", apart, "%")
        yield Row(
            "  --raw", len(count(vs.script(pool, n=45, raw=True).phones.values)), "diphones", theirs + 1
        )
        even = vs.script(pool, n=45, raw=True, balance=True).phones.values
        yield Row("  --raw --balance", len(count(even)), "diphones", 0.985 * theirs)
        yield Row("    distance from the pool's phones", imbalance(even, phones), "%", most=apart / 2)
        # corpusgen has no filters, so it is given the sentences that pass ours.
        pool = pool[~pool.switched]
        nothing = pd.DataFrame({"text": [], "prompt": []}, dtype=object)
        judged = gather(pool[["text", "phones"]].astype(object), nothing, {}, [], "", raw=False)
        peer = by_corpusgen([judged.phones[row] for row in np.flatnonzero(judged.fault == "")], 45)
        theirs, apart = len(count(peer)), imbalance(peer, phones)
        yield Row("  corpusgen, on the readable sentences", theirs, "diphones")
        yield Row("    distance from the pool's phones", apart, "%")
        yield Row("  default", len(count(vs.script(pool, n=45).phones.values)), "diphones", theirs + 1)
        even = vs.script(pool, n=45, balance=True).phones.values
        yield Row("  --balance", len(count(even)), "diphones", 0.985 * theirs)
        yield Row("    distance from the pool's phones", imbalance(even, phones), "%", most=apart / 2)
    arctic = pool_of("arctic").phones[:45]
    yield Row(
        f"ARCTIC's first 45 prompts, of {length(arctic)} phones", theirs := len(count(arctic)), "diphones"
    )
    for raw in (True, False):
        ours = vs.script(pool_of("en"), length=length(arctic), raw=raw).phones.values
        assert length(ours) <= length(arctic)
        yield Row(f"  at that length{', raw' * raw}: {len(count(ours))}", len(count(ours)) / theirs, "×", 1.5)


def timed() -> Iterator[Row]:
    """The whole command, from the text. The first call compiles the kernels."""
    vs.script(file_of("harvard"))
    for name, language in LANGUAGES.items():
        command = ("-m", "voicespace", "script", file_of(name), "--language", language, "--json")
        for unit, times in COVERS:
            run = watched(*command, "--raw", "--unit", unit, "--times", times)
            yield Row(f"{name}: raw cover of each {unit} {times}×, from text", run.seconds, "s", most=20)
        run = watched(*command)
        assert json.loads(run.output)["prompts"]
        yield Row(f"{name}: default cover, from text", run.seconds, "s", most=60)
        yield Row("  peak memory, with two of eSpeak NG's", run.client + 2 * run.worker, "GB", most=1.5)


def large() -> Iterator[Row]:
    """A synthetic pool: each sentence is the first half of one French sentence and the second of another."""
    words = [line.split() for line in lzma.decompress(file_of("fr").read_bytes()).decode().splitlines()]
    pairs = np.random.default_rng(0).integers(len(words), size=(500_000, 2))
    lines = (" ".join(words[a][: len(words[a]) // 2] + words[b][len(words[b]) // 2 :]) for a, b in pairs)
    with tempfile.TemporaryDirectory() as folder:
        (pool := Path(folder, "pool.txt")).write_text("\n".join(lines))
        run = watched("-m", "voicespace", "script", pool, "--language", "fr-fr", "--json")
    yield Row("500,000 sentences: default cover, from text", run.seconds, "s")
    yield Row("  peak memory, with two of eSpeak NG's", run.client + 2 * run.worker, "GB", most=2)


PARTS = (covers, readable, instances, sized, timed, large)


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    for part in PARTS:
        yield from part()


if __name__ == "__main__":
    for part in (part for part in PARTS if part.__name__ in sys.argv[1:]):
        for row in part():
            print(row, flush=True)
