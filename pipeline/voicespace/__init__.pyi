# Written by `make docs` from the commands' options. Do not edit.
"""Design, check, choose and split speech corpora, and convert voices, on Dask, xarray and Zarr.

import voicespace as vs

vs.ingest("corpus/", "study/")
vs.distances("study/")
chosen = vs.select("study/", n=200)
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from pandas import DataFrame
from upath import UPath
from xarray import Dataset

from voicespace.engine.cluster.connection import connect as connect
from voicespace.engine.cluster.settings import Cluster as Cluster
from voicespace.engine.cluster.settings import Slurm as Slurm
from voicespace.reporting import figures as figures
from voicespace.stages.upkeep.open_result import open_result as open_result
from voicestore.errors import ClusterError as ClusterError
from voicestore.errors import DamagedResult as DamagedResult
from voicestore.errors import InputError as InputError
from voicestore.errors import StaleResult as StaleResult
from voicestore.version import __version__ as __version__

def audit(
    workspace: str | PathLike[str] | UPath,
    *,
    output: str | PathLike[str] | UPath | None = None,
    embeddings: str | PathLike[str] | UPath | None = None,
    force: bool = False,
    seed: int = 0,
) -> Dataset:
    """Rank the ids that may be one person, and the takes that may be under the wrong id. It changes nothing.

    Args:
        workspace: The study's folder, or an s3:// address.
        output: Write the suggestions as a .csv or .xlsx table, for ingest --corrections.
        embeddings: Your own vector for each utterance, named by its name or path.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.

    Returns:
        Four lists, likeliest first: `twin`, `stray`, `mixed` (an id that may hold two people) and `copy`.
        In each, `_flagged` marks the entries that pass a threshold set on this corpus.
    """

def clean(
    workspace: str | PathLike[str] | UPath, *, dry_run: bool = False, only: set[str] | None = None
) -> DataFrame:
    """Remove what no name points to, or with `only` those of its paths that a dry run listed.

    Files that voicespace did not write stay, and so does a draft that a run holds.

    Args:
        workspace: The study's folder, or an s3:// address.
        dry_run: List them, and remove nothing.

    Returns:
        The `path`, `state` and `bytes` of each.
    """

def convert(
    model: Dataset | str | PathLike[str] | UPath,
    inputs: str | PathLike[str] | UPath | Sequence[str | PathLike[str] | UPath],
    *,
    output: str | PathLike[str] | UPath,
    encoder: str | None = None,
    force: bool = False,
) -> list[str]:
    """Convert audio, and return the paths written: 16-bit WAV at the model's rate.

    Args:
        model: What `train` saved, or in Python what it returned.
        inputs: Audio files or folders, at any sample rate.
        output: The folder for the WAV files.
        encoder: Where the model's encoder is, if it has moved since training.
        force: Replace a file that voicespace did not write, unless it is an input.
    """

def demo(
    workspace: str | PathLike[str] | UPath = "voicespace-demo", *, seed: int = 0
) -> list[tuple[str, Any]]:
    """Synthesise 40 speakers; audit, choose and split them; convert one voice; and write the report.

    Args:
        workspace: The study's folder, or an s3:// address.
        seed: Seed of all random choices.

    Returns:
        Each stage's name and result.
    """

def distances(
    workspace: str | PathLike[str] | UPath,
    *,
    metrics: Literal["dtw", "gmm", "cv", "hmm", "voice", "neural"]
    | Sequence[Literal["dtw", "gmm", "cv", "hmm", "voice", "neural"]] = (),
    published: bool = False,
    refit: bool = False,
    model: str | PathLike[str] | UPath | None = None,
    prompts: Sequence[str] = (),
    wrong: str | PathLike[str] | UPath | None = None,
    screen: bool = True,
    vowels: Mapping[str, Sequence[str]] | None = None,
    subtract_mean: bool = True,
    seed: int = 0,
) -> Dataset:
    """Compute the distance between every two speakers, by each metric that the corpus allows.

    After speakers arrive, leave or change, only their own rows are computed.

    Args:
        workspace: The study's folder, or an s3:// address.
        metrics: Default: all that the corpus allows. Choose from dtw, gmm, cv, hmm, voice, neural.
        published: Use the Neologos paper's metrics, with no correction for rooms, hubs or reliability.
        refit: Fit each metric to today's pool, and so get what a new workspace would.
        model: A speaker-verification model, by hub name or folder, as a further metric.
        prompts: Use only these prompts.
        wrong: A table of `speaker` and `unit`: takes that dtw must leave out.
        screen: Set aside takes that are unlike other speakers' takes of their unit.
        vowels: The phones that cv counts as a, i or u.
        subtract_mean: Normalise each speaker's cepstra, so that a microphone is not a voice.
        seed: Seed of all random choices.

    Returns:
        `distance(metric, speaker, other)`, with each metric's `reliability` and `metric_weight`.
    """

def evaluate(
    workspace: str | PathLike[str] | UPath,
    converted: Dataset | str | PathLike[str] | UPath,
    *,
    source: str,
    target: str,
    prompts: Sequence[str] = (),
    output: str | PathLike[str] | UPath | None = None,
    recogniser: str | None = None,
    model: str | None = None,
    encoder: str | None = None,
    force: bool = False,
) -> Dataset:
    """Score a model, or any system's audio, on sentences that both speakers read.

    Args:
        workspace: The study's folder, or an s3:// address.
        converted: A model, or a folder of audio from any system, with each file named after its prompt.
        source: Whose voice was converted.
        target: Whose voice it should have become.
        prompts: Default: those that the model held out, or that the folder has.
        output: A table of each sentence's scores.
        recogniser: A CTC model for character error, or none. With the neural extra, default:
            facebook/wav2vec2-base-960h.
        model: A speaker-verification model for similarity, or none. Default: that of `distances`.
        encoder: Where the model's encoder is, if it has moved since training.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        `mcd`, `f0_rmse`, `voicing_error`, `similarity` and `character_error`, by system and prompt. The
        systems are `converted`, and `source` for the same sentences unconverted.
    """

def experiment(
    workspace: str | PathLike[str] | UPath,
    *,
    source: str,
    target: str,
    protocol: Literal["paper", "disjoint"] = "paper",
    splits: int = 16,
    pairings: Literal[
        "none", "mean_variance", "dtw", "svqtree_c", "svqtree_t", "inca", "context", "dtw_iterated"
    ]
    | Sequence[
        Literal["none", "mean_variance", "dtw", "svqtree_c", "svqtree_t", "inca", "context", "dtw_iterated"]
    ] = (),
    components: int | Sequence[int] = ...,
    features: Literal["mfcc", "world"] = "mfcc",
    seed: int = 0,
) -> Dataset:
    """Train a conversion on each pairing's pairs, and score it on held-out sentences.

    Args:
        workspace: The study's folder, or an s3:// address.
        source: Whose voice is converted.
        target: Whose voice it becomes.
        protocol: Whether both speakers learn from the same prompts. Choose from paper, disjoint.
        splits: Random divisions into learning and test prompts.
        pairings: Default: the first five under paper, and all under disjoint. Choose from none,
            mean_variance, dtw, svqtree_c, svqtree_t, inca, context, dtw_iterated.
        components: The sizes of the joint mixture.
        features: With world, distortion is MCD in dB. Choose from mfcc, world.
        seed: Seed of all random choices.
    """

def export(
    workspace: str | PathLike[str] | UPath,
    result: str,
    *,
    output: str | PathLike[str] | UPath,
    format: Literal["kaldi", "lhotse", "nemo", "csv"] = "csv",
    force: bool = False,
) -> DataFrame:
    """Write the utterances of a selection or a split as manifests. The audio stays where it is.

    Args:
        workspace: The study's folder, or an s3:// address.
        result: `split` or `selection`, or the name of one, such as wave-1.
        output: The folder to write. A split gets a folder in it for each panel.
        format: The kind of manifest. Choose from kaldi, lhotse, nemo, csv.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        A row for each folder: its `panel`, its path, and its speakers, utterances and seconds; and how many
        takes were left out as `not_speech`, or as another panel's `other_prompts`.
    """

def forget(workspace: str | PathLike[str] | UPath, result: str) -> list[str]:
    """Stop using a result. What was made from it goes out of date. Its files stay until `clean`.

    Args:
        workspace: The study's folder, or an s3:// address.
        result: A name that `status` lists, such as distances/ecapa, or a whole kind, such as selection.

    Returns:
        The names that were forgotten.
    """

def ingest(
    corpus: str | PathLike[str] | UPath | Sequence[str | PathLike[str] | UPath] = (),
    workspace: str | PathLike[str] | UPath | None = None,
    *,
    preview: bool = False,
    pattern: str | None = None,
    ignore: Sequence[str] = (),
    speakers: str | PathLike[str] | UPath | None = None,
    prompts: str | PathLike[str] | UPath | None = None,
    corrections: str | PathLike[str] | UPath | None = None,
    labels: str | PathLike[str] | UPath | None = None,
    align: str | None = None,
    channel: int | None = None,
    sample_rate: int | None = None,
    raw_encoding: str | None = None,
    raw_rate: int | None = None,
    encoding: str | None = None,
    strict: bool = False,
    max_loss: float = 0.1,
) -> Dataset:
    """Read a corpus, check its recordings and store their MFCCs. Only new audio is analysed.

    Args:
        corpus: A folder or a sources. Several make one pool.
        workspace: A new or empty folder, or a workspace. A preview needs none.
        preview: Show how the corpus would be read, and compute nothing.
        pattern: How paths name things, as in '{speaker}_{prompt}_*'.
        ignore: Leave out the files and folders that match.
        speakers: A row for each speaker. Default: the corpus's own.
        prompts: Columns `prompt` and `text`. Default: the corpus's own.
        corrections: Merges, moves and drops, as `audit` writes them.
        labels: Label files. Default: those beside the audio.
        align: Align the English takes that have a text and no labels.
        channel: Counted from 0. Default: the listing's, or the one with speech.
        sample_rate: Default: the highest, up to 16000, that 95% of files reach.
        raw_encoding: For files with no header.
        raw_rate: The rate of those files.
        encoding: Of text files. Default: UTF-8, UTF-16 or cp1252.
        strict: Fail if any file has to be left out.
        max_loss: Fail if more than this share has.

    Returns:
        `features`, with the speaker table's columns. For a preview, only the listing's variables.
    """

def report(
    workspace: str | PathLike[str] | UPath,
    *,
    output: str | PathLike[str] | UPath | None = None,
    audio: bool = True,
    embed_audio: bool = False,
    tables: str | PathLike[str] | UPath | None = None,
    force: bool = False,
) -> str:
    """Write an HTML page that works offline. By default the page itself carries no voice.

    Args:
        workspace: The study's folder, or an s3:// address.
        output: Default: report.html in the workspace.
        audio: Write short clips of the voices, in a folder beside the page.
        embed_audio: Put the clips in the page itself, so that it carries the voices.
        tables: Also write every table as CSV, here.
        force: Replace a file that voicespace did not write, unless it is an input.

    Returns:
        The page's path.
    """

def run(
    study: str | PathLike[str] | UPath,
    *,
    dry_run: bool = False,
    seed: int | None = None,
    cluster: Cluster | None = None,
) -> list[tuple[str, Any]] | DataFrame:
    """Run the stages that a study file names, on `cluster` if that is given, or else on the file's.

    Args:
        study: The study file.
        dry_run: Compute nothing, and list what is done and what is not.
        seed: In place of the file's seed.

    Returns:
        Each stage's name and result. For a dry run, each result's `name` and `state`: done or to compute.
    """

def select(
    source: Any = None,
    n: int | Sequence[int] | None = None,
    *,
    name: str | None = None,
    metrics: Sequence[str] = (),
    match: Any = None,
    quotas: Mapping[str, Mapping[Any, Any]] | None = None,
    exclude: Sequence[str] = (),
    embeddings: Any = None,
    matrices: Any = None,
    speakers: Any = None,
    output: str | PathLike[str] | UPath | None = None,
    force: bool = False,
    seed: int = 0,
    goal: Literal["cover", "mirror", "worst"] = "cover",
    include: Sequence[str] = (),
    keep: Any = None,
    max_changes: int | None = None,
    reserves: int = 3,
    cost: Any = None,
    budget: float | None = None,
    population: Sequence[str] | Mapping[str, Any] = (),
    candidates: Sequence[str] | Mapping[str, Any] = (),
    weight: Any = None,
    method: Literal["optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools", "swaps"]
    | Sequence[
        Literal["optimal", "kmedians", "agglomerative", "divisive", "focal", "hmm-pools", "swaps"]
    ] = (),
    random_lists: int | None = None,
    min_fom: float = 95.0,
) -> Dataset:
    """Choose the speakers who stand best for all.

    Args:
        source: The study's folder. In Python also a square array, DataFrame or DataArray, a dict of them, or
            what `distances` returned: then nothing is stored.
        name: Store the result under this name, beside others.
        metrics: Use these, and count them alike. Default: every current matrix, as far as it is reliable.
        match: Keep these columns' proportions. Age=30,45,60 sets bands.
        quotas: As in Sex=Female:90-110 or Age=60..:20-. In a split, test:Sex=Female:5- binds one panel only.
        exclude: Leave these out: ids, a file of ids, or COLUMN=VALUE.
        embeddings: Speaker embeddings, as a further metric.
        matrices: A ready matrix, as a further metric.
        speakers: A speaker table, in place of the one ingested.
        output: Write a row for every speaker to this table.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.
        n: How many to choose. Several give a curve. Default: as many as the kept list has or the budget
            serves best; with --population and --candidates, all the candidates; else 200.
        goal: Be near everyone on average, be distributed as the pool is, or leave nobody far away. Choose
            from cover, mirror, worst.
        include: Must be on the list: ids, a file of ids, or COLUMN=VALUE.
        keep: An earlier list, of which only what must change does: its name, its table, or ids.
        max_changes: Let this many places of the kept list change.
        reserves: Stand-ins to rank for each chosen speaker.
        cost: The column that says what each speaker costs.
        budget: The most that the list may cost.
        population: Who is to be represented.
        candidates: Who may be chosen.
        weight: The column that says how much each speaker counts.
        method: Default: all that serve the goal. Choose from optimal, kmedians, agglomerative, divisive,
            focal, hmm-pools, swaps.
        random_lists: How many to rank the list against. Default: 100,000, or fewer for a long mirror list.
        min_fom: The Figure of Merit to reach under every main metric.

    Returns:
        The selection. With several sizes it has an `n` dimension.
    """

def split(
    source: Any = None,
    panels: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    metrics: Sequence[str] = (),
    match: Any = None,
    quotas: Mapping[str, Mapping[Any, Any]] | None = None,
    exclude: Sequence[str] = (),
    embeddings: Any = None,
    matrices: Any = None,
    speakers: Any = None,
    output: str | PathLike[str] | UPath | None = None,
    force: bool = False,
    seed: int = 0,
    pin: Mapping[str, Sequence[str]] | None = None,
    disjoint_prompts: bool = False,
) -> Dataset:
    """Divide the speakers into panels, such as train, dev and test, so that each mirrors the pool.

    Args:
        source: The study's folder. In Python also a square array, DataFrame or DataArray, a dict of them, or
            what `distances` returned: then nothing is stored.
        name: Store the result under this name, beside others.
        metrics: Use these, and count them alike. Default: every current matrix, as far as it is reliable.
        match: Keep these columns' proportions. Age=30,45,60 sets bands.
        quotas: As in Sex=Female:90-110 or Age=60..:20-. In a split, test:Sex=Female:5- binds one panel only.
        exclude: Leave these out: ids, a file of ids, or COLUMN=VALUE.
        embeddings: Speaker embeddings, as a further metric.
        matrices: A ready matrix, as a further metric.
        speakers: A speaker table, in place of the one ingested.
        output: Write a row for every speaker to this table.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.
        panels: Each panel's count of speakers, its share, or `rest`: train=67, dev=0.1, test=10%.
        pin: Put these in that panel: ids with commas between, a file of ids, or COLUMN=VALUE.
        disjoint_prompts: Give each text to one panel, and drop the other panels' takes of it.

    Returns:
        The split. Its `panel` names each speaker's panel, and is empty for those in none.
    """

def status(workspace: str | PathLike[str] | UPath) -> DataFrame:
    """List the results, in the order in which the stages make them.

    Args:
        workspace: The study's folder, or an s3:// address.

    Returns:
        Each one's `name`, `state` and `path`, and a `note`. The state is current, waiting (still of use,
        but the corpus has gained or lost files), stale (an input has changed), damaged, superseded or
        unfinished.
    """

def synth(
    folder: str | PathLike[str] | UPath,
    *,
    speakers: int = 40,
    prompts: int = 12,
    sample_rate: int = 8000,
    seed: int = 0,
) -> DataFrame:
    """Write a synthetic corpus that `ingest` reads with no options, and return its speaker table.

    Speakers read the same invented sentences, and differ in vocal-tract length, pitch, rate and
    accent. One take in a hundred is missing. The Neologos shape is 1000 speakers and 45 prompts.

    Args:
        folder: A new or empty folder.
        speakers: How many speakers. The Neologos corpus has 1000.
        prompts: How many sentences each reads. The Neologos corpus has 45.
        sample_rate: That of the audio.
        seed: Seed of all random choices.
    """

def train(
    workspace: str | PathLike[str] | UPath,
    *,
    source: str | None = None,
    target: str,
    backend: Literal["mixture", "neighbours"] | None = None,
    hold_out: Sequence[str] = (),
    output: str | PathLike[str] | UPath | None = None,
    pairing: Literal["dtw", "dtw_iterated", "svqtree_t", "inca", "context"] | None = None,
    components: int | None = None,
    model: str | None = None,
    force: bool = False,
    seed: int = 0,
) -> Dataset:
    """Train a model that turns the source's voice, or any voice, into the target's.

    Args:
        workspace: The study's folder, or an s3:// address.
        source: Whose voice is converted. Without one, the model converts any voice.
        target: Whose voice it becomes.
        backend: Default: mixture with a source, else neighbours. Choose from mixture, neighbours.
        hold_out: Prompts to keep for `evaluate`, and not learn from. A * matches anything.
        output: Where to save a copy of the model.
        pairing: Default: dtw_iterated where half of the speech is parallel, else context. Choose from dtw,
            dtw_iterated, svqtree_t, inca, context.
        components: The size of the joint mixture. Default: up to 32, by the amount of speech.
        model: A speech encoder, on the hub or in a folder. Default: facebook/wav2vec2-base-960h.
        force: Replace a file that voicespace did not write, unless it is an input.
        seed: Seed of all random choices.
    """
