"""`Folds`: speaker-independent cross-validation for scikit-learn."""

import copy
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold

from voicespace.acoustics.arrays import Integers, components
from voicespace.commands.split import SplitOptions, make_split
from voicespace.data.copies import find_ties
from voicespace.data.corpus import Corpus
from voicespace.data.panels import readings, take_panels
from voicespace.data.placements import Choices, panel_names
from voicespace.data.refreshing import prepare_choice
from voicespace.data.standing import Standing, standing_names
from voicespace.selection.panels import share_prompts
from voicestore.errors import InputError, some
from voicestore.files import PathLike
from voicestore.store.datasets import as_result
from voicestore.store.workspace import Workspace

log = logging.getLogger("voicespace")

_EXCLUDED = "(excluded)"
_FOLD_NAME = re.compile(r"fold\d+")
_HELD_OUT_NAME = re.compile("test|eval|dev|valid", re.IGNORECASE)
_AFRESH = "Pass afresh=True to compute other folds."
_PASS_TAKES = 'Pass groups=takes["take"], or give X a `take` column or index.'
_PASS_IDS = (
    'Pass groups=takes.speaker or groups=takes["take"], as strings and in the order of the rows, or give X '
    "a `take` column or index. Without metadata routing, an inner search needs params={'groups': ...} too."
)


class Folds(GroupKFold):  # type: ignore[misc]
    """Divide the takes into folds that share no speaker, to give scikit-learn as `cv`.

    A stored split with these folds is used as it is, without its other panels. Otherwise the folds are
    computed, without the speakers whom any stored split holds out or excludes. Nothing is stored.

    Args:
        workspace: The study's folder, which has distances.
        n_splits: The number of folds.
        balance: Columns of the takes whose distribution every computed fold keeps.
        match: Columns whose proportions every computed fold keeps, in speakers and in takes.
        disjoint_prompts: Give each text to one fold.
        name: The stored split to use. Default: `5-folds` for five, or the unnamed split if it has five folds.
        seed: Another seed gives other computed folds.
        afresh: Compute the folds even if a stored split has them. The stored split does not change.

    Attributes:
        take_fold: The number of each take's fold, indexed by take id. It is -1 for a take in no fold.
        result: The split's dataset, as `split` returns it.

    Examples:
        >>> takes, folds = vs.takes("study"), vs.Folds("study", 3, balance=["prompt"])
        >>> [takes.speaker[test].nunique() for train, test in folds.split(takes)]
        [12, 12, 12]
    """

    def __init__(
        self,
        workspace: PathLike,
        n_splits: int = 5,
        *,
        balance: Sequence[str] = (),
        match: Sequence[str] = (),
        disjoint_prompts: bool = False,
        name: str | None = None,
        seed: int | None = None,
        afresh: bool = False,
    ) -> None:
        store = Workspace.open(workspace)
        corpus = Corpus.open(store)
        prepare_choice(corpus, (), brings_metrics=False)
        takes = _takes_with_ties(corpus)
        splits = {name.partition("/")[2]: Choices(store, name) for name in standing_names(store, "split")}
        choices = None if afresh else _split_to_use(splits, name, n_splits)
        if choices is None:
            held_out = _held_out_takes(corpus, takes, splits)
            options = SplitOptions(
                store.root,
                folds=n_splits,
                balance=balance,
                match=match,
                disjoint_prompts=disjoint_prompts,
                exclude=sorted(set(takes.speaker) - set(takes.speaker[~held_out])),
                seed=seed,
                afresh=True,
            )
            self.result = as_result(make_split(options, store=False))
            panel = take_panels(takes, self.result).mask(takes.recording.isin(takes.recording[held_out]), "")
            fold_names = list(options.sizes)
        else:
            if choices.is_by_take:
                raise InputError(
                    f"Folds keeps people apart, and {_title(choices)} is by take. Give its column of "
                    f"vs.takes to LeaveOneGroupOut as the groups. {_AFRESH}"
                )
            if disjoint_prompts and not choices.request["disjoint_prompts"]:
                raise InputError(f"disjoint_prompts: the folds of {_title(choices)} share texts. {_AFRESH}")
            if len(balance) or len(match) or seed is not None:
                message = "Folds uses %s as it is, so balance, match and seed have no effect. %s"
                log.warning(message, _title(choices), _AFRESH)
            standing = Standing(store, choices.name, corpus)
            self.result = as_result(standing.dataset())
            disjoint_prompts = choices.request["disjoint_prompts"]
            panel = standing.takes().panel
            fold_names = _fold_names(choices)
            is_outside = ~panel.isin(fold_names).groupby(takes.speaker).any()
            _warn_left_out(is_outside.index[is_outside], f"in no fold of {_title(choices)}")

        fold = pd.Index(fold_names).get_indexer(pd.Index(panel))
        takes = takes.assign(fold=fold, text=readings(takes) if disjoint_prompts else "")
        self._takes = takes.set_index("take")[["speaker", "used", "person", "recording", "text", "fold"]]
        self.take_fold = self._takes.fold
        # The base class gives `get_n_splits`, and asks metadata routing for `groups`.
        super().__init__(n_splits)

    def split(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Integers, Integers]]:
        """Return, for each fold, the positions of the rows to train on and of the rows to test on.

        Rows are identified by the take ids or speaker ids in `groups`, or in the `take` or `speaker` column
        or index of a DataFrame `X`. They may be in any order, filtered or repeated. A row whose take is in no
        fold is on neither side. If a whole fold has no rows, as in the inner loop of nested
        cross-validation, the people who are present are divided into `n_splits` new folds.

        Raises:
            InputError: The rows cannot be identified, or the folds would divide one of the `groups`.
        """
        labels = _row_labels(X, groups)
        rows = _identify_rows(self._takes, labels)
        fold = rows.fold.to_numpy(copy=True)
        in_folds = fold >= 0
        if len(np.unique(fold[in_folds])) < self.n_splits:
            fold[in_folds] = _divide_again(rows[in_folds], self.n_splits)
        if "groups" in labels:
            spans = pd.Series(fold[in_folds]).groupby(labels["groups"][in_folds].to_numpy()).nunique()
            if (spans > 1).any():
                raise InputError(
                    f"groups: {some(spans.index[spans > 1])} would be in several folds. Folds keeps only "
                    "people together. Pass groups=takes.speaker, or use GroupKFold for these groups."
                )
        return (
            (np.flatnonzero((fold >= 0) & (fold != k)), np.flatnonzero(fold == k))
            for k in range(self.n_splits)
        )

    def __sklearn_clone__(self) -> Self:
        # The folds never change, so a clone shares them and does not read the workspace again.
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"Folds(n_splits={self.n_splits})"


def _takes_with_ties(corpus: Corpus) -> pd.DataFrame:
    """Return the takes with a `person` that twins share, and a `recording` that copies share.

    `person` is the first id of the speaker's set of twins, or else the speaker's own id.
    """
    takes = corpus.takes
    ties = find_ties(corpus.workspace, corpus=corpus)
    first_id = {speaker: ids[0] for ids in ties.people for speaker in ids}
    person = takes.speaker.map(lambda speaker: first_id.get(speaker, speaker))
    return takes.assign(person=person, recording=ties.original)


def _title(choices: Choices) -> str:
    """Return a stored split's name for messages, such as "the stored split 5-folds"."""
    return f"the stored {choices.name.replace('/', ' ', 1)}"


def _fold_names(choices: Choices) -> list[str]:
    """Return the names of the panels that are folds, in numerical order."""
    return sorted(filter(_FOLD_NAME.fullmatch, panel_names(choices)), key=lambda name: int(name[4:]))


def _split_to_use(splits: Mapping[str, Choices], name: str | None, n_splits: int) -> Choices | None:
    """Return the stored split that has the folds, or None if they must be computed.

    This is the split called `name`, or `N-folds` if no name is given. InputError is raised if it exists with
    another number of folds. Without a `name`, the unnamed split is the fallback if it has `n_splits` folds. A
    `name` that is not stored logs a warning.
    """
    wanted = name or f"{n_splits}-folds"
    if wanted in splits:
        if (count := len(_fold_names(splits[wanted]))) != n_splits:
            raise InputError(
                f"The stored split {wanted} has {count or 'no'} folds, not {n_splits}. "
                "Give another n_splits or name, or pass afresh=True to compute other folds."
            )
        return splits[wanted]
    if name:
        log.warning("There is no stored split %s, so Folds computes folds and does not store them.", name)
    elif "" in splits and len(_fold_names(splits[""])) == n_splits:
        return splits[""]
    return None


def _held_out_panels(panels: "pd.Series[str]") -> list[str]:
    """Return the names of a split's panels that are neither folds nor for training.

    If no panel is a fold or is named for training, the largest panel without a held-out name is for training.
    `panels` is each speaker's panel. A held-out name contains test, eval, dev or valid. Any other name that
    contains train is for training. The names are sorted, and omit "" and `_EXCLUDED`.
    """
    names = sorted(set(panels.unique()) - {"", _EXCLUDED})
    candidates = [name for name in names if not _HELD_OUT_NAME.search(name)]
    training = [name for name in candidates if _FOLD_NAME.fullmatch(name) or "train" in name.lower()]
    if candidates and not training:
        training = [str(panels.value_counts()[candidates].idxmax())]
    return [name for name in names if name not in training]


def _held_out_takes(corpus: Corpus, takes: pd.DataFrame, splits: Mapping[str, Choices]) -> "pd.Series[bool]":
    """Return which takes are of a person whom a stored split holds out or excludes, and name these people.

    A person is held out if any of their ids is in one of a split's `_held_out_panels`. A warning is logged
    for each such panel, and for each split's exclusions.
    """
    held_out = pd.Series(False, takes.index)
    for choices in splits.values():
        standing = Standing(corpus.workspace, choices.name, corpus)
        panels = standing.speakers
        if choices.is_by_take:
            own = standing.takes().panel
            held_out |= own.isin(names := _held_out_panels(own))
            for name in names:
                log.warning("The takes in %s of %s are left out of the folds.", name, _title(choices))
            panels = pd.Series("", panels.index)
        panels = panels.mask(panels.index.isin(choices.marked("excluded")), _EXCLUDED)
        reasons = {panel: f"in {panel} of" for panel in _held_out_panels(panels)}
        for panel, reason in (reasons | {_EXCLUDED: "excluded from"}).items():
            people = takes.person[takes.speaker.isin(panels.index[panels == panel])]
            is_theirs = takes.person.isin(people)
            _warn_left_out(pd.Index(takes.speaker[is_theirs].unique()), f"{reason} {_title(choices)}")
            held_out |= is_theirs
    return held_out


def _warn_left_out(speakers: pd.Index, reason: str) -> None:
    """Log a warning that these speakers are left out of the folds, if there are any."""
    if len(speakers):
        log.warning("Folds leaves out the people who are %s: %s.", reason, some(speakers))


def _row_labels(X: Any, groups: Any) -> dict[str, pd.Index]:
    """Return all the labels that may identify the rows, by where they were found.

    These are the `take` and `speaker` columns or index levels of a pandas `X`, its unnamed index of strings,
    and `groups`. InputError is raised unless `groups` is None or has one id for each row.
    """
    labels = {}
    if isinstance(X, pd.DataFrame | pd.Series):
        for name in ("take", "speaker"):
            if isinstance(X, pd.DataFrame) and name in X.columns:
                labels[f"X's {name} column"] = pd.Index(X[name])
            elif name in X.index.names:
                labels[f"X's {name} index"] = X.index.get_level_values(name)
        if X.index.names == [None] and pd.api.types.is_string_dtype(X.index):
            labels["X's index"] = X.index
    if groups is not None:
        if np.ndim(groups) != 1:
            raise InputError(f"groups must have one id for each row. {_PASS_IDS}")
        if X is not None and (count := X.shape[0] if hasattr(X, "shape") else len(X)) != len(groups):
            raise InputError(f"X has {count} rows, and groups has {len(groups)}. {_PASS_IDS}")
        labels["groups"] = pd.Index(np.asarray(groups))
    return labels


def _identify_rows(takes: pd.DataFrame, labels: Mapping[str, pd.Index]) -> pd.DataFrame:
    """Return the row of `takes` for each row of X. Given only a speaker, return one of the speaker's takes.

    Numbers never match an id, because integer codes could equal the ids of other speakers. That take is in a
    fold if any of the speaker's takes is. InputError is raised if no label holds ids of the corpus, if a
    label has both known and unknown ids, if two labels disagree, or if there are only speaker ids and one of
    these speakers has a withheld take.
    """
    speakers = takes.sort_values("fold").drop_duplicates("speaker", keep="last")
    found = {}
    for kind, table in {"take": takes, "speaker": speakers.set_index("speaker", drop=False)}.items():
        for source, ids in labels.items():
            positions = table.index.get_indexer(ids)
            if (positions >= 0).all():
                found[kind, source] = table.iloc[positions]
            elif (positions >= 0).any():
                unknown = some(ids[positions < 0].unique())
                raise InputError(f"{source}: the corpus has no {kind} {unknown}. {_PASS_IDS}")
    if not found:
        cause = f"No id of the corpus is in {' or '.join(labels)}. " if labels else ""
        raise InputError(f"Folds cannot tell whose takes the rows are. {cause}{_PASS_IDS}")

    # Take ids come first, because they are exact.
    (kind, source), rows = next(iter(found.items()))
    for (other_kind, other_source), other in found.items():
        ours = rows.index if other_kind == "take" else pd.Index(rows.speaker)
        if not ours.equals(other.index):
            raise InputError(f"{other_source} and {source} disagree about the rows. {_PASS_IDS}")
    if kind == "speaker":
        _check_speakers_suffice(takes[takes.speaker.isin(rows.speaker[rows.fold >= 0]) & (takes.fold < 0)])
    return rows.reset_index(drop=True)


def _check_speakers_suffice(left_out: pd.DataFrame) -> None:
    """Refuse speaker ids if one of their takes in no fold is withheld. An unused take cannot leak.

    `left_out` holds these takes. A used take among them raises InputError, and unused takes only log a
    warning.
    """
    if len(withheld := left_out.speaker[left_out.used].unique()):
        raise InputError(
            f"Some takes of {some(withheld)} are withheld, and speaker ids do not tell which rows these "
            f"are. {_PASS_TAKES}"
        )
    if len(unused := left_out.speaker.unique()):
        log.warning(
            "Some takes of %s are unused, but Folds keeps any rows of them. %s", some(unused), _PASS_TAKES
        )


def _divide_again(rows: pd.DataFrame, n_splits: int) -> Integers:
    """Return new folds with about equally many rows, which share no person, recording or `text`.

    A row whose text goes to another fold gets -1. The result is each row's fold number. InputError is raised
    if any fold would be empty.
    """
    person, people = pd.factorize(rows.person, sort=True)
    first_owner = pd.Series(person).groupby(rows.recording.to_numpy()).transform("first").to_numpy()
    group = components(len(people), person, first_owner)[person]
    fold = np.full(len(rows), -1)
    if len(np.unique(group)) >= n_splits:
        for k, (_, test) in enumerate(GroupKFold(n_splits).split(group, groups=group)):
            fold[test] = k
        if (has_text := (rows.text != "").to_numpy()).any():
            text, texts = pd.factorize(rows.text[has_text], sort=True)
            counts = np.zeros((len(texts), n_splits))
            np.add.at(counts, (text, fold[has_text]), 1)
            text_fold = share_prompts(counts, np.full(n_splits, 1 / n_splits), np.full(len(texts), -1))
            fold[has_text] = np.where(text_fold[text] == fold[has_text], fold[has_text], -1)
    if len(np.unique(fold[fold >= 0])) < n_splits:
        raise InputError(
            f"The rows have too few people or texts for {n_splits} folds: {len(people)} people are neither "
            "held out nor excluded. Give more rows, or use fewer folds."
        )
    return fold
