"""Voice conversion beside its peers: the scores of audio and of pairings, and the time that it takes."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import librosa
import numpy as np
import soundfile
import xarray as xr
from nnmnkwii.baseline.gmm import MLPG
from nnmnkwii.preprocessing import remove_zeros_frames
from nnmnkwii.preprocessing.alignment import IterativeDTWAligner
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import voicespace as vs
from benchmarks.measuring import Row, in_turn, seconds, watched
from tests.oracles import DATA
from tests.oracles.listening import listen, mcd
from tests.oracles.peers import WINDOWS, gmm_convert, librosa_mfcc
from voicespace.acoustics.arrays import Floats, Integers
from voicespace.acoustics.mfcc import mel_power
from voicespace.acoustics.speech import detect_speech
from voicespace.acoustics.world import DECIBELS
from voicespace.conversion.scores import distortion
from voicespace.data.models import WAV2VEC2
from voicespace.papers.svqtree_trials import Split
from voicespace.reporting.conversion import SCORES, mean_and_margin

# The settings of `neighbours` were chosen on the first pair, with other test sentences.
PAIRS = [
    ("arctic", "bdl", "slt"),
    ("arctic", "slt", "bdl"),
    ("vcc2016", "SM1", "TM1"),
    ("vcc2016", "TM1", "SM1"),
]
_SENTENCES, _TESTED = 216, 16


def measure(scratch: Path, corpora: Path) -> Iterator[Row]:
    yield from in_turn(
        scratch, corpora, scored_audio, scored_pairings, timed_experiment, timed_training, timed_conversion
    )


def scored_audio(scratch: Path, corpora: Path) -> Iterator[Row]:
    """The test sentences, the target's and the source's are three separate sets. `context` gets as many
    sentences of the source as of the target, and `neighbours` none.
    """
    order = np.random.default_rng(0).permutation(_SENTENCES)
    tested, for_target, for_source = order[:_TESTED], order[_TESTED:116], order[116:]
    for corpus, source, target in PAIRS:
        pair = {"source": source, "target": target}
        for count in (10, 80):
            folder, work = scratch / f"{source}-{count}", scratch / f"{source}-{count}-work"
            for speaker, own in ((source, for_source), (target, for_target)):
                link(corpus, speaker, [*tested, *own[:count]], folder)
            prompts = [recordings(corpus, source)[k].stem for k in tested]
            vs.ingest(folder, work)
            models = {
                "context": vs.train(work, **pair, pairing="context", hold_out=prompts),
                "neighbours": vs.train(work, target=target, backend="neighbours", hold_out=prompts),
            }
            scores = {
                name: vs.evaluate(work, model, **pair, recogniser=WAV2VEC2) for name, model in models.items()
            }
            if count == 10:
                unconverted = scores["context"].sel(system="source")
                yield from _rows(f"{source} to {target}, unconverted", unconverted)
                sides = (
                    [listen(recordings(corpus, speaker)[k]) for k in tested] for speaker in (source, target)
                )
                above = 100 * (unconverted.mcd.mean().item() / np.mean(list(map(mcd, *sides))) - 1)
                yield Row("  MCD, above that by pyworld, SPTK and librosa", above, "%", -3, 3)
                own_files = vs.evaluate(work, folder / target, **pair, prompts=prompts, recogniser="none")
                yield Row("  MCD of the target's own files", own_files.mcd[0].max().item(), "dB", most=0)
            converted = {name: each.sel(system="converted") for name, each in scores.items()}
            for name, each in converted.items():
                yield from _rows(f"{source} to {target}, {count} sentences, {name}", each)
            yield from _against(*(each[list(SCORES)].mean() for each in converted.values()))


def recordings(corpus: str, speaker: str) -> list[Path]:
    return sorted((DATA / corpus).glob(f"*{speaker}*/**/*.flac"))


def link(corpus: str, speaker: str, sentences: Sequence[int], folder: Path) -> None:
    files = recordings(corpus, speaker)
    (folder / speaker).mkdir(parents=True)
    for k in sentences:
        (folder / speaker / files[k].name).symlink_to(files[k])


def _rows(what: str, scores: xr.Dataset) -> Iterator[Row]:
    for name, (heading, digits, _) in SCORES.items():
        mean, margin = mean_and_margin(scores[name].values)
        yield Row(f"{what}: {heading}", mean, f"± {margin:.{digits}f}")


def _against(context: xr.Dataset, neighbours: xr.Dataset) -> Iterator[Row]:
    above = 100 * (neighbours[["mcd", "similarity"]] / context - 1)
    yield Row("  neighbours' MCD, above context's", above.mcd.item(), "%", most=2)
    yield Row("  its similarity, above context's", above.similarity.item(), "%", least=-2)
    errors = neighbours.character_error.item() - context.character_error.item()
    yield Row("  its character error, above context's", errors, "points", most=0)


def scored_pairings(scratch: Path, corpora: Path) -> Iterator[Row]:
    with vs.connect():
        yield from _pairings(scratch)


def _pairings(scratch: Path) -> Iterator[Row]:
    behind = []
    for corpus, source, target in PAIRS:
        vs.ingest(DATA / corpus, work := scratch / corpus)
        options = {"protocol": "disjoint", "features": "world", "components": 16, "splits": 4}
        result = vs.experiment(work, source=source, target=target, **options)
        score = result.distortion.mean("split").squeeze().to_series()
        for pairing, value in score.items():
            rivals = score[["inca", "svqtree_t"]].min() if pairing == "context" else None
            yield Row(f"{source} to {target}, MCD of {pairing}", value, "dB", most=rivals)
        behind.append(100 * (score.context / score.dtw_iterated - 1))
        yield Row("  context, above dtw_iterated", behind[-1], "%", most=6)
        if source in ("bdl", "SM1"):
            ours = result.distortion.sel(split=0, pairing="dtw_iterated").item()
            theirs = _nnmnkwii(*(_sentences(work, speaker, result) for speaker in (source, target)))
            yield Row(
                "  dtw_iterated, above nnmnkwii's, on the first split", 100 * (ours / theirs - 1), "%", most=2
            )
    yield Row("context, above dtw_iterated, on average", float(np.mean(behind)), "%", most=3)


def _sentences(work: Path, speaker: str, experiment: xr.Dataset) -> list[list[Floats]]:
    """The first split's parallel learning sentences, and its test sentences."""
    world = vs.open_result(work, f"world/{speaker}").load()
    spans = zip(
        world.utterance_prompt.values, world.frame_start.values, world.frame_count.values, strict=True
    )
    frames = {
        prompt: world.mcep.values[k : k + n][world.is_speech.values[k : k + n], 1:].astype(np.float64)
        for prompt, k, n in spans
    }
    prompts, roles = experiment.prompt.values, experiment.role.values[0]
    return [[frames[prompt] for prompt in prompts[roles == role]] for role in ("source", "test")]


def _nnmnkwii(source: list[list[Floats]], target: list[list[Floats]]) -> float:
    """Three rounds of its aligner, and its frame-by-frame conversion with 16 components."""
    longest = 2 * max(map(len, source[0] + target[0]))
    x, y = (
        np.array([np.pad(s, [(0, longest - len(s)), (0, 0)]) for s in side[0]]) for side in (source, target)
    )
    np.random.seed(0)  # noqa: NPY002  (its mixtures take no seed of their own)
    with warnings.catch_warnings(action="ignore"):
        aligned = IterativeDTWAligner(n_iter=3, n_components_gmm=16).transform((x, y))
        joined = remove_zeros_frames(np.concatenate(aligned, axis=2).reshape(-1, 2 * x.shape[2]))
        conversion = MLPG(GaussianMixture(16, random_state=0).fit(joined), windows=WINDOWS[:1])
    return float(DECIBELS * distortion([conversion.transform(frames) for frames in source[1]], target[1]))


# Source, target, and the source's frames mapped by DTW.
Sentence = tuple[Floats, Floats, Floats]


def timed_experiment(scratch: Path, corpora: Path) -> Iterator[Row]:
    experiment = ["-m", "voicespace", "experiment", scratch, "--source=bdl", "--workers=2", "--verbose"]
    ours = watched("-m", "voicespace", "ingest", DATA / "arctic", scratch, "--workers=2").seconds
    # This one also compiles the kernels, if that has not been done.
    print(watched(*experiment, "--target=jmk").output)
    run = watched(*experiment, "--target=slt")
    print(run.output)
    ours += run.seconds

    files = [sorted((DATA / f"arctic/cmu_us_{name}_arctic/wav").iterdir()) for name in ("bdl", "slt")]
    corpus, errors = [], []
    with ProcessPoolExecutor(2, get_context("spawn"), _one_thread) as pool:
        list(pool.map(_sentence, *(side[:4] for side in files)))
        features = seconds(lambda: corpus.extend(pool.map(_sentence, *files)))
        two = seconds(lambda: errors.extend(pool.map(partial(_split, corpus), range(2))))
    yield Row("voicespace ingest and experiment, 16 splits", ours, "s")
    yield Row("The glued experiment on two processes, from 2 of the 16 splits", features + 8 * two, "s")
    yield Row("  against voicespace", (features + 8 * two) / ours, "×", least=3)
    mine = vs.open_result(scratch, "experiment").conversion_error.sel(
        split=[0, 1], components=16, normalisation="dtw"
    )
    for pairing in ("dtw", "svqtree_t"):
        theirs = np.mean([error[pairing, 16] for error in errors])
        yield Row(f"  its Table 2 for {pairing}, over ours", theirs / mine.sel(pairing=pairing).mean().item())


def _one_thread() -> None:
    """A worker imports this module to find this function, so the libraries to limit are loaded by now."""
    threadpool_limits(1)


def _sentence(*files: Path) -> Sentence:
    sounds = (soundfile.read(file, dtype="float32") for file in files)
    # voicespace's speech detection, so that both work on the same frames.
    x, y = (librosa_mfcc(*s)[detect_speech(mel_power(*s)).mask, 1:].astype(np.float64) for s in sounds)
    cost, path = _aligned(x, y)
    joined = np.full(cost.shape, np.inf)
    joined[*path] = cost[*path]
    return x, y, y[joined.argmin(axis=1)]


def _aligned(x: Floats, y: Floats) -> tuple[Floats, Integers]:
    cost = cdist(x, y)
    return cost, librosa.sequence.dtw(C=cost, weights_mul=np.array([2.0, 1.0, 1.0]))[1].T


def _split(corpus: list[Sentence], number: int) -> dict[tuple[str, int], float]:
    """Equation 5 for each pairing and mixture size. The distortion is computed too, as voicespace does."""
    split = Split.draw(number, 0, len(corpus), disjoint=False)
    x, y, mapped = (np.concatenate([corpus[k][side] for k in split.source]) for side in range(3))
    tree, errors = _tree(x, y), {}
    tree(np.concatenate([corpus[k][0] for k in split.test]))
    for name, target in zip(("dtw", "svqtree_c", "svqtree_t"), (mapped, *tree(x)), strict=True):
        for components in (2, 4, 8, 16):
            with warnings.catch_warnings(action="ignore"):
                mixture = GaussianMixture(components, random_state=0).fit(np.hstack([x, target]))
            ratios = []
            for source, other, by_dtw in (corpus[k] for k in split.test):
                _aligned(converted := gmm_convert(mixture, source), other)
                ratios.append(np.sum((converted - by_dtw) ** 2) / np.sum((source - by_dtw) ** 2))
            errors[name, components] = float(np.mean(ratios))
    return errors


def _tree(x: Floats, y: Floats) -> Callable[[Floats], Floats]:
    """The function that maps frames by svqTreeC and by svqTreeT."""
    if min(len(x), len(y)) < 3:
        return partial(_in_leaf, x.mean(axis=0), y)
    ours, theirs = _two_means(x), _two_means(y)
    squared = cdist(ours.cluster_centers_, theirs.cluster_centers_, "sqeuclidean")
    crossed = squared[0, 1] + squared[1, 0] < np.trace(squared)
    children = [_tree(x[ours.labels_ == half], y[theirs.labels_ == half ^ crossed]) for half in (0, 1)]

    def descend(frames: Floats) -> Floats:
        side, mapped = cdist(frames, ours.cluster_centers_).argmin(axis=1), np.empty((2, *frames.shape))
        for half in np.unique(side):
            mapped[:, side == half] = children[half](frames[side == half])
        return mapped

    return descend


def _two_means(frames: Floats) -> KMeans:
    centred = frames - frames.mean(axis=0)
    side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
    return KMeans(2, init=np.array([frames[side].mean(axis=0), frames[~side].mean(axis=0)]), n_init=1).fit(
        frames
    )


def _in_leaf(centroid: Floats, y: Floats, frames: Floats) -> Floats:
    nearest = y[cdist(frames - centroid + y.mean(axis=0), y).argmin(axis=1)]
    return np.array(np.broadcast_arrays(y.mean(axis=0), nearest))


_TRAIN = """
import sys, time, voicespace as vs
vs.train(sys.argv[1], source="s0001", target="s0002", pairing="svqtree_t", components=1)
start = time.perf_counter()
vs.train(sys.argv[1], source="s0001", target="s0002", pairing=sys.argv[2])
print(time.perf_counter() - start)
"""


def timed_training(scratch: Path, corpora: Path) -> Iterator[Row]:
    """Synthetic: 115 prompts are 6 minutes of speech, and 1150 an hour. Analysis is linear, and left out."""
    for prompts in (115, 1150):
        with vs.connect():
            vs.synth(corpora / f"pair-{prompts}", speakers=2, prompts=prompts)
            vs.ingest(corpora / f"pair-{prompts}", scratch / f"pair-work-{prompts}")
    for pairing in ("context", "dtw_iterated"):
        short, long = (
            watched("-c", _TRAIN, scratch / f"pair-work-{prompts}", pairing) for prompts in (115, 1150)
        )
        yield Row(f"Training with {pairing} on an hour a speaker", float(long.output), "s")
        yield Row("  against six minutes", float(long.output) / float(short.output), "×", most=15)
        yield Row("  peak memory", long.client, "GB", most=2)


def timed_conversion(scratch: Path, corpora: Path) -> Iterator[Row]:
    """Processor time over all threads, with reading and writing, once the libraries are loaded."""
    for speaker in ("bdl", "slt"):
        link("arctic", speaker, range(80), scratch / "corpus")
    vs.ingest(scratch / "corpus", scratch / "work")
    files = recordings("arctic", "bdl")[80:90]
    length = sum(soundfile.info(file).duration for file in files)
    for backend in ("mixture", "neighbours"):
        model = vs.train(scratch / "work", source="bdl", target="slt", backend=backend)
        start = time.process_time()
        vs.convert(model, files, output=scratch / backend)
        yield Row(f"{backend}, faster than real time", length / (time.process_time() - start), "×", least=1)
