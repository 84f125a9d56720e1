"""`diagnose`: find for whom a model does worse, and whom to collect."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import chain
from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import AfterValidator, PlainValidator
from scipy import sparse

from voicespace.acoustics.arrays import Floats, Integers, unit_length
from voicespace.choosing import attributes
from voicespace.choosing.inputs import PoolInputs, Work, gather, store_result
from voicespace.data.panels import classes
from voicespace.data.speakers import speaker_frame, speaker_table_digest
from voicespace.diagnosis import (
    LEVEL,
    Contrasts,
    Scores,
    contrasts,
    corrected_p,
    intervals,
    main_axes,
    predict,
    regions,
    standardise,
)
from voicespace.engine.building import Recipe
from voicespace.engine.options import (
    Flag,
    Force,
    Location,
    Options,
    Seed,
    WorkspaceFolder,
    command,
    is_path,
    option,
)
from voicespace.reporting.diagnose import unscored
from voicespace.selection.energy import embed_speakers
from voicespace.selection.panels import one_hot
from voicespace.selection.quality import Run
from voicestore.errors import InputError
from voicestore.files import PathLike, locate
from voicestore.inputs.scores import read_scores
from voicestore.inputs.speakers import SAME_PERSON
from voicestore.inputs.tables import name_key
from voicestore.outputs.writer import Writer
from voicestore.store import schema
from voicestore.store.utterances import table_digest
from voicestore.store.watching import Watched
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

REGION = "voices"
# The fewest speakers in a group.
FEWEST_SPEAKERS = 5
# Only this many of a column's groups, the largest, are tested.
_MOST_GROUPS = 40
# The most groups that a description names, and the least correlation of each with what is described.
_MOST_NAMED = 3
_LEAST_CORRELATION = 0.3

# Words for the lowest and the highest band of each measure.
_IN_WORDS = {
    "pitch": ("low pitch", "high pitch"),
    "pitch_range": ("flat intonation", "lively intonation"),
    "rate": ("slow speech", "fast speech"),
    "pause_share": ("few pauses", "many pauses"),
    "snr": ("noisy recordings", "clean recordings"),
    "level": ("quiet recordings", "loud recordings"),
    "bandwidth": ("narrow bandwidth", "wide bandwidth"),
    "duration": ("short takes", "long takes"),
    "uncertainty": ("speech that a recogniser is sure of", "speech that a recogniser is unsure of"),
}

# The words in a score's name that tell whether lower or higher is better.
# If a name has both kinds, as `error_score` does, lower wins.
_BETTER = {
    "lower": "[wcpdemst]er|eer|mcd|errors?|err|loss|wrong|incorrect|mistakes?|miss(ed|es)?|fail(ed|ures?)?|"
    "r?mse|mae|distance|distortion|cost|nll|perplexity|entropy|latency|edits?|f[ar]r",
    "higher": "acc(uracy)?|correct(ness)?|right|ok|hits?|success|f1|precision|recall|uar|auc|score|"
    "[a-z]*mos|pesq|e?stoi|[sp]?s[dn]r|bleu|sim(ilarity)?|confidence|(log)?prob(ability)?|likelihood",
}


def _validate_scores(value: object) -> object:
    """Validate the `scores` option: pass a path or DataFrame, and turn a Series into a DataFrame.

    A Series without a name becomes the column `score`. Anything else raises `ValueError`.
    """
    if isinstance(value, pd.Series):
        return value.to_frame(value.name or "score")
    if not (is_path(value) or isinstance(value, pd.DataFrame)):
        raise ValueError("Give the path of a table, or a DataFrame")
    return value


class DiagnoseOptions(Options):
    """The options of `diagnose`."""

    workspace: WorkspaceFolder
    scores: Annotated[
        PathLike | pd.DataFrame | pd.Series,
        PlainValidator(_validate_scores),
        Flag("A table of a model's scores, by take or by speaker.", "SCORES", positional=True, path=True),
    ]
    _: KW_ONLY
    score: str | None = option(None, "The column of scores. Default: the only one.", "COLUMN")
    better: str | None = option(
        None, "Which scores are better. Default: by the column's name.", "WAY", choices=tuple(_BETTER)
    )
    weight: str | None = option(None, "Weigh each row by this column, such as its number of words.", "COLUMN")
    name: Annotated[str, AfterValidator(attributes.plain_name)] | None = option(
        None, "Store the result under this name, beside others.", "NAME"
    )
    output: Location | None = option(
        None, "Write the speakers who have no score, the hardest first.", "TABLE", keyed=False
    )
    force: Force = False
    seed: Seed = 0

    def results(self) -> list[str]:
        """Return the name of the diagnosis that these options store."""
        return [f"diagnosis/{self.name}" if self.name else "diagnosis"]


@dataclass(frozen=True)
class CorpusDescription:
    """What is known of the corpus, apart from the scores.

    Attributes:
        speakers: The speaker table, for everyone, and `traits` likewise.
        takes: The takes' own columns and measures, in the order of `Corpus.takes`.
        measures: For each of those columns that is a measure of ours, its usual name.
        person: For each speaker, a number that the ids of one person share.
        points: The speakers in the voice space.
    """

    speakers: pd.DataFrame
    traits: pd.DataFrame
    takes: pd.DataFrame
    measures: dict[str, str]
    person: np.ndarray
    points: Floats


@dataclass(frozen=True)
class Grouping:
    """The groups into which one column divides the rows of scores.

    Attributes:
        groups: A row for each group, with the variables that name it in the result.
        inside: 1 where a row of scores is in a group. Shape (rows, groups).
        tested: The columns of `inside` and then, for numbers, their descending and ascending ranks.
        speaks_for: The group of each tested column. A trend counts for the band at its worse end.
    """

    groups: pd.DataFrame
    inside: sparse.csc_array
    tested: sparse.csc_array
    speaks_for: Integers


@command(DiagnoseOptions)
def diagnose(options: DiagnoseOptions) -> xr.Dataset:
    """Find the groups, traits and regions of the voice space where a model does worse, beyond chance.

    Returns:
        The diagnosis. `mean`, `low` and `high` are by `group`, of which the first is `all`, and `finding`
        marks those where the model does worse. `explained` is the share of the speakers' variance that
        voices account for, and `expected` the score that each speaker's voice predicts.

    Examples:
        >>> errors = vs.speakers("study").pitch.rank().rename("errors")
        >>> result = vs.diagnose("study", errors)
        >>> result["mean"].sel(group="all").item(), result.finding.sel(group="sex=Female").item()
        (18.5, True)
    """
    workspace = Workspace.open(options.workspace)
    given = options.scores
    source = pd.DataFrame(given) if isinstance(given, pd.DataFrame | pd.Series) else locate(given)
    file = None if isinstance(source, pd.DataFrame) else source
    writer = Writer(workspace, [file], options.force)
    writer.check_table(options.output)
    evidence = gather(options.workspace, (), {}, None)
    corpus = evidence.corpus
    table = evidence.speakers
    inputs = {**evidence.inputs, **(corpus.measured_by if corpus else {})}
    # A take that is not used for training still has its score.
    takes = corpus.takes if corpus else pd.DataFrame()

    header, rows, notices = read_scores(
        source, options.score, options.weight, table.get_index("speaker"), takes
    )
    for notice in notices:
        log.warning("%s", notice)
    better = options.better or _guess_direction(header)

    def compute(run: Run) -> xr.Dataset:
        """Describe the corpus, and return the diagnosis of the scores."""
        return diagnosis(describe(evidence, run), rows, header, better == "higher", options.seed)

    key = options.key(
        score=header, better=better, scores=table_digest(rows), columns=speaker_table_digest(table)
    )
    key |= corpus.verdict_key if corpus else {}
    recipe = Recipe(options.results()[0], 2, key, inputs, options.seed, Watched.of([file]))
    result = store_result(workspace, Work(recipe, compute), "diagnose")
    if options.output:
        writer.write_table(options.output, unscored(result).frame)
    return result


def _guess_direction(header: str) -> str:
    """Guess from a score's header whether "lower" or "higher" is better. Warn and assume lower if unsure.

    The header's words are matched with `_BETTER`. If both kinds occur, lower wins.
    """
    words = re.findall(r"[a-z]+\d*", re.sub("(?<=[a-z])(?=[A-Z])", " ", header).lower())
    for direction, names in _BETTER.items():
        if any(re.fullmatch(names, word) for word in words):
            return direction
    log.warning("A lower %s is taken to be better. If it is not, give --better higher.", header)
    return "lower"


def describe(evidence: PoolInputs, run: Run) -> CorpusDescription:
    """Collect the columns, traits, person numbers and voice coordinates by which scores can be grouped.

    Without a corpus, there are no traits or columns of takes. A measure that has the name of a user's column
    becomes `measured_NAME`.
    """
    speakers = speaker_frame(evidence.speakers)
    ids = speakers.index
    traits = pd.DataFrame(index=ids)
    own = pd.DataFrame()
    names = {}
    if corpus := evidence.corpus:
        traits = corpus.traits.reindex(ids)
        own = corpus.own_columns
        takes = corpus.takes.join(corpus.measures)
        measured = ["duration", *(name for name in traits if name in takes)]
        # A user's column keeps its name.
        names = {n: "measured_" * (n in own or n in speakers) + n for n in ("duration", *traits)}
        own = takes[["prompt", *measured]].rename(columns=names).join(own)
    pool = evidence.pool(np.ones(len(ids)), np.ones(len(ids), bool), run)
    points = embed_speakers(pool, evidence.metric_weight)
    person = evidence.number_sets(evidence.twins)
    measures = {column: measure for measure, column in names.items()}
    return CorpusDescription(speakers, traits.rename(columns=names), own, measures, person, points)


def diagnosis(
    known: CorpusDescription, rows: pd.DataFrame, header: str, higher_is_better: bool, seed: int
) -> xr.Dataset:
    """Return the diagnosis dataset for the rows of `read_scores`: group tests and predicted scores.

    Ids of one person count as one speaker, and fewer than `FEWEST_SPEAKERS` raise `InputError`. The column
    called `header` is not used for grouping. Unless voices account for the scores beyond chance, `expected`
    is NaN and no group is recommended for collection.
    """
    ids = known.speakers.index
    rng = np.random.default_rng(seed)
    owner = ids.get_indexer(pd.Index(rows.speaker))
    people, first_row, person = np.unique(known.person[owner], return_index=True, return_inverse=True)
    if len(people) < FEWEST_SPEAKERS:
        raise InputError(
            f"There are scores for {len(people)} speakers. At least {FEWEST_SPEAKERS} are needed to tell a "
            "weakness of the model from one difficult speaker."
        )
    # One id stands for each person.
    scored = owner[first_row]
    worse = -1 if higher_is_better else 1
    scores = Scores(rows.value.to_numpy(), (rows.weight / rows.weight.mean()).to_numpy(), person)

    traits = standardise(known.traits.to_numpy(float))
    blocks = [traits] if traits.size else []
    region = np.full(len(ids), "", object)
    if known.points.any():
        blocks.append(main_axes(known.points, scored))
        region = "near " + ids.to_numpy(object)[regions(blocks[-1], scored, seed)]
    columns = _grouping_columns(known, region, owner, rows["take"].to_numpy())
    groupings = (
        make_grouping(name, column, person, known.measures.get(name, ""))
        for name, column in columns
        if name_key(name) != name_key(header)
    )
    groups, shares, overall = compare_groups(
        scores, worse, filter(None, groupings), [b[scored] for b in blocks], rng
    )

    expected = np.full(len(ids), np.nan)
    explained = 0.0
    if blocks:
        expected, explained = predict(blocks, scored, scores.means, scores.variances, rng)
    found = groups[groups.finding]
    voices_matter = explained > 0 and (
        overall <= LEVEL or found.group_column.isin([REGION, *known.traits]).any()
    )
    wanted = most_alike(worse * expected[scored], shares, found) if voices_matter else []
    return schema.dataset(
        "diagnosis",
        **{str(name): column for name, column in groups.items()},
        collect=pd.Index(wanted).get_indexer(groups.index) + 1,
        speaker=ids,
        score=pd.Series(scores.means, people).reindex(known.person),
        expected=np.where(voices_matter, expected, np.nan),
        region=region,
        explained=explained,
        voices_matter=voices_matter,
        chance_share=np.mean(scores.within / scores.totals / scores.variances),
    ).assign_attrs(rows=len(rows), people=len(people))


def _grouping_columns(
    known: CorpusDescription, region: np.ndarray, owner: np.ndarray, take: np.ndarray
) -> Iterator[tuple[str, pd.Series]]:
    """Yield the name and values of each column that may define groups, with a value per row of scores.

    A row gets its take's value, or else its speaker's. `owner` and `take` are each row's speaker and take
    indices, with -1 for no take.

    The columns are the speaker table's except `SAME_PERSON`, the traits, `region` under the name `REGION`,
    and the takes' columns if any row has a take.
    """
    of_speakers = (
        known.speakers.rename(columns={REGION: f"{REGION}_"}).join(known.traits).assign(**{REGION: region})
    )
    of_takes = known.takes if (take >= 0).any() else pd.DataFrame()
    for name in dict.fromkeys([*of_speakers, *of_takes]):
        if name == SAME_PERSON:
            continue
        known_of = [of_takes[name].reindex(take)] if name in of_takes else []
        known_of += [of_speakers[name].iloc[owner]] if name in of_speakers else []
        own, *others = (column.reset_index(drop=True) for column in known_of)
        yield name, own.where(own.notna() & (own != ""), others[0]).infer_objects() if others else own


def make_grouping(name: str, column: pd.Series, person: Integers, measure: str = "") -> Grouping | None:
    """Divide the rows into groups by a column's classes, or by its quartiles if it holds numbers.

    Return None if no group has enough speakers, or if one group holds every row.

    Only the `_MOST_GROUPS` largest groups are kept, and each needs `FEWEST_SPEAKERS` speakers. For numbers
    with three or more groups, a rising and a falling trend are tested too.

    Args:
        person: Each row's speaker, as a number.
        measure: The measure that the column holds, if it is one of ours.
    """
    is_number = pd.api.types.is_numeric_dtype(column)
    column = column.astype(float) if is_number else column
    if measure and (largest := column.abs().max()) > 0:
        # Three digits are enough for a band's name.
        column = column.round(2 - int(np.floor(np.log10(largest))))
    codes, values = classes(column, speaker=person)
    is_known = codes >= 0
    speakers = pd.Series(person[is_known]).groupby(codes[is_known]).nunique().to_numpy()
    most = np.sort(np.argsort(-speakers, kind="stable")[:_MOST_GROUPS])
    kept = most[speakers[most] >= FEWEST_SPEAKERS]
    if not len(kept) or (len(values) == 1 and is_known.all()):
        return None
    inside = one_hot(codes, len(values)).tocsc()[:, kept]
    groups = pd.DataFrame({"group": [f"{name}={values[k]}" for k in kept], "group_column": name})
    groups = groups.assign(group_about="", group_speakers=speakers[kept])
    ends = [0, len(kept) - 1]
    if is_number and len(kept) > 1:
        groups.loc[ends, "group_about"] = _IN_WORDS.get(measure, ("", ""))
    if not is_number or len(kept) < 3:
        return Grouping(groups, inside, inside, np.arange(len(kept)))
    rank = column.rank(pct=True).fillna(0.5).to_numpy()
    tested = sparse.hstack([inside, sparse.csc_array(np.column_stack([1 - rank, rank]))], format="csc")
    return Grouping(groups, inside, tested, np.array([*range(len(kept)), *ends]))


def compare_groups(
    scores: Scores,
    worse: int,
    groupings: Iterable[Grouping],
    blocks: Sequence[Floats],
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, Floats, float]:
    """Estimate each group's mean score, and test whether the group does worse than the other rows.

    `worse` is 1 if higher scores are worse, and -1 if lower scores are.

    A group is a `finding` if its corrected p-value is at most `LEVEL` and its mean is worse than that of the
    other rows. Each region of the voice space is described by the groups that resemble it most.

    Returns:
        A table with a row for `all` and then for each group; each speaker's share in each group, for
        `most_alike`; and the corrected p-value of the `blocks` of features.
    """
    faults = replace(scores, value=worse * scores.value)
    ones = sparse.csc_array(np.ones((len(scores.value), 1)))
    names = {"group": ["all"], "group_column": "", "group_about": "", "group_speakers": len(scores.totals)}
    tables: list[pd.DataFrame] = []
    parts = []
    speaks_for = []
    for each in chain([Grouping(pd.DataFrame(names), ones, ones, np.zeros(1, int))], groupings):
        mean, low, high = intervals(scores, each.inside)
        sizes = scores.weight @ each.inside
        rest = scores.weight.sum() - sizes
        others = (scores.weight @ scores.value - sizes * mean) / np.where(rest > 1e-6, rest, np.nan)
        speaks_for += list(each.speaks_for + sum(map(len, tables)))
        tables.append(each.groups.assign(mean=mean, low=low, high=high, others=others))
        parts.append(contrasts(faults, each.tested))
    tried = Contrasts(*map(np.hstack, zip(*parts, strict=True)))
    p, z, overall = corrected_p(faults, tried, blocks, rng)
    tests = pd.DataFrame({"p": p, "strength": z}, speaks_for)
    groups = pd.concat(tables, ignore_index=True).join(
        tests.groupby(level=0).agg({"p": "min", "strength": "max"})
    )
    groups["finding"] = (groups.p <= LEVEL) & (worse * (groups["mean"] - groups.others) > 0)

    # A group that all speakers have a part in, such as a prompt, describes nobody.
    shares = (tried.shares * tried.between)[:, ~tests.index.duplicated()]
    is_region = groups.group_column == REGION
    for k in groups.index[is_region]:
        alike = groups.loc[most_alike(shares[:, k], shares, groups[~is_region])]
        groups.loc[k, "group_about"] = ", ".join(
            alike.group_about.where(alike.group_about != "", alike.group)
        )
    return groups, shares, overall


def most_alike(values: Floats, shares: Floats, groups: pd.DataFrame) -> list[int]:
    """Return the indices of the few groups whose membership correlates best with the speakers' `values`.

    At most one group of each column is returned.

    There are at most `_MOST_NAMED`, best first, each with a correlation of at least `_LEAST_CORRELATION`.

    Args:
        shares: How much of each speaker is in each group. Shape (speakers, groups), by the index of `groups`.
    """
    centred = shares[:, groups.index].T - shares[:, groups.index].mean(axis=0)[:, None]
    alike = groups.assign(correlation=unit_length(centred) @ unit_length((values - values.mean())[None])[0])
    alike = alike[alike.correlation >= _LEAST_CORRELATION].sort_values("correlation", ascending=False)
    return alike.drop_duplicates("group_column").index[:_MOST_NAMED].tolist()
