"""`Folds`: the folds of a split, as scikit-learn's cross-validation takes them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from voicespace.acoustics.arrays import Integers
from voicespace.stages.choosing.split import split
from voicespace.stages.shared.corpus import (
    Corpus,
)
from voicestore.errors import InputError
from voicestore.files import PathLike
from voicestore.store.workspace import Workspace


class Folds:
    """Folds that share no speaker and that each mirror the pool, to give scikit-learn as `cv`.

    They are stored as a split, so that everyone keeps their fold when the corpus grows.

    Args:
        workspace: The study's folder, which has distances.
        n_splits: The number of folds.
        balance: Columns of the takes whose distribution every fold keeps.
        match: Columns of the speaker table whose proportions every fold keeps.
        disjoint_prompts: Give each text to one fold.
        name: Of the stored split. Default: `5-folds` for five.
        seed: Another seed gives other folds.
        afresh: Forget the earlier folds of this name.

    Attributes:
        result: What `split` returned.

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
        self._used = Corpus.open(Workspace.open(workspace)).takes.used.to_numpy()
        self.n_splits = n_splits
        self.result = split(
            workspace,
            folds=n_splits,
            balance=balance,
            match=match,
            disjoint_prompts=disjoint_prompts,
            name=name or f"{n_splits}-folds",
            seed=seed,
            afresh=afresh,
        )

    def split(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[Integers, Integers]]:
        """For each fold, the rows to train on and the rows to test on. A take that is not used is in neither.

        `X` has a row for each row of `vs.takes`, or for each that is `used`, in that order.
        """
        fold = self.result.take_panel.values
        rows = len(fold) if X is None else X.shape[0] if hasattr(X, "shape") else len(X)  # type: ignore[arg-type]
        if rows not in (len(fold), self._used.sum()):
            raise InputError(
                f"X has {rows} rows. Give one for each of the {len(fold)} rows of `vs.takes`, or for each of "
                f"the {self._used.sum()} that are used, in that order."
            )
        fold = fold if rows == len(fold) else fold[self._used]
        for k in range(self.n_splits):
            yield np.flatnonzero((fold >= 0) & (fold != k)), np.flatnonzero(fold == k)

    def get_n_splits(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> int:
        return self.n_splits
