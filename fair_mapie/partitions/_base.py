"""What every partition provides, and how it becomes a rule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.placement import Placement
from fair_mapie._core.ranking import Ranking
from fair_mapie._core.rule import Rule
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target, follows_ranks
from fair_mapie._core.transform import Identity, Transform
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._wording import (
    qualify_guarantee,
    warn_of_small_cells,
    warn_of_uneven_rows,
)

# A subclass that defines one of these expects it to shape the sets, and it wouldn't.
_NEVER_CALLED = ("tabulate_scores", "select_labels", "compare_scores", "predict_mask")


class BasePartition(BaseEstimator, ABC):
    """Base class for partitions, which sort (row, label) pairs into cells.

    Each cell gets a threshold from its own calibration rows, so coverage holds in
    each cell. A subclass needs only `get_cells` and `assign_cells`, and sets
    ``uses_groups = True`` if it reads the groups. :doc:`/extending` shows the other
    methods that it may override.

    Attributes
    ----------
    cells_ : list of length n_cells
        The names of the cells.
    counts_ : ndarray of shape (n_cells,)
        The number of calibration rows, or people, behind each threshold.
    thresholds_ : ndarray of shape (n_cells, n_levels)
        A label is in the set if its score is at most its cell's threshold. With
        several folds they are only a summary, since each fold's model has a say.
    levels_ : ndarray of shape (n_levels,)
        The confidence levels.
    coverage_ : ndarray of shape (n_levels,)
        The coverage that the partition claims.
    guarantee_ : str
        Where that coverage holds, such as ``"in each group"``, and what is proved.
    classes_ : list of length n_classes
        The labels.
    groups_ : list of length n_groups
        The groups. Those of several attributes taken apart are (attribute, value). The
        value None stands in for rows that lack the attribute. Unless the rule is blind,
        they get the most generous set of the groups that they could be in, and of None
        itself where it has enough rows.
    transform_ : Transform
        What `learn` returned, or the identity.
    rule_ : object
        What the estimators predict from. It never changes, whatever is set later.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.partitions import BasePartition
    >>> class ByConfidence(BasePartition):
    ...     def get_cells(self):
    ...         return ["unsure", "sure"]
    ...     def assign_cells(self, proba, groups):
    ...         return (proba.max(axis=1, keepdims=True) > 0.999).astype(int)
    >>> clf = FairConformalClassifier(MultinomialNB(), ByConfidence(), random_state=0)
    >>> clf.fit(*load_digits(return_X_y=True)).partition_.thresholds_.shape
    (2, 1)
    """

    uses_groups: ClassVar[bool] = False

    classes_: list[Any]
    groups_: list[Any]
    levels_: Floats
    _shown_thresholds: Floats

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in _NEVER_CALLED:
            if hasattr(cls, name):
                raise TypeError(
                    f"{cls.__name__} defines {name}, which is never called. To change "
                    "the scores, return a Transform from learn. To change the "
                    "thresholds, return a Target from set_thresholds."
                )

    @property
    def thresholds_(self) -> Floats:
        """The thresholds, to be read only: changing them would change no set."""
        view = self._shown_thresholds.view()
        view.flags.writeable = False
        return view

    @thresholds_.setter
    def thresholds_(self, thresholds: Floats) -> None:
        raise AttributeError(
            "Setting thresholds_ would change no set. Return Target(thresholds) from "
            "set_thresholds."
        )

    @abstractmethod
    def get_cells(self) -> Sequence[Any]:
        """Name the cells. `classes_` and `groups_` are set by then.

        Returns
        -------
        cells : sequence of length n_cells
            A name for each cell.
        """

    @abstractmethod
    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        """Give the cell of each label of each row, from that row alone.

        Parameters
        ----------
        proba : ndarray of shape (n_samples, n_classes)
            Class probabilities.
        groups : ndarray of shape (n_samples,)
            Positions in `groups_`. All 0 unless `uses_groups` is True. If attributes
            are taken apart, there is one call for each.

        Returns
        -------
        cells : ndarray of shape (n_samples or 1, n_classes or 1)
            Positions in the result of `get_cells`.
        """

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        """Refuse what can't work, before a model trains.

        `classes_`, `groups_` and `levels_` are set by then.

        Parameters
        ----------
        n_classes : int
            The number of labels.
        n_groups : int
            The number of groups.
        """
        return None

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints] | None:
        """Keep the rows that `learn` gets apart from those that set the thresholds.

        Parameters
        ----------
        calibration : Calibration
            The calibration rows.

        Returns
        -------
        parts : tuple of two ndarrays, or None
            The result of ``calibration.split``. None gives all rows to both. A class
            that overrides `learn` and not this method gets two halves.
        """
        return None

    def learn(self, calibration: Calibration, rows: Ints) -> Transform | None:
        """Learn what the cells depend on, and assign it to new attributes.

        Parameters
        ----------
        calibration : Calibration
            The calibration rows.
        rows : ndarray of shape (n_rows,)
            The positions of those that may be read. A row with a new label has an
            infinite score.

        Returns
        -------
        transform : Transform or None
            What was learned about the scores. None leaves them as they are.
        """
        return None

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        """Set the thresholds. By default, each cell gets its conformal quantile.

        Parameters
        ----------
        table : ScoreTable
            The transformed scores of the true labels of `rows`, in their cells.
        calibration : Calibration
            The calibration rows.
        rows : ndarray of shape (n_rows,)
            The positions of those that set the thresholds.

        Returns
        -------
        target : Target
            :class:`Quantiles`, or a :class:`Target` with any other thresholds.
        """
        return Quantiles(table, calibration.levels)

    def describe_guarantee(self) -> str:
        """Say where coverage holds with one split.

        Returns
        -------
        where : str
            The start of `guarantee_`.
        """
        return "in each cell"

    def fit(self, calibration: Calibration) -> Self:
        """Learn on some rows, and set the thresholds on the others.

        Parameters
        ----------
        calibration : Calibration
            The calibration rows.

        Returns
        -------
        self : object
            The fitted partition.
        """
        pose(self, calibration.classes, calibration.group_keys, calibration.levels)
        may_balance = len(calibration.readings) > 1
        self._check_design(calibration.folds is not None, may_balance)
        self.coverage_ = calibration.levels

        self.rule_, table = self._calibrate(calibration)

        target = self.rule_.target
        show_thresholds(self, target.thresholds)
        cells = list(self.get_cells())
        self.cells_ = cells if target.cells is None else target.cells
        self.counts_ = table.counts if target.counts is None else target.counts
        counts = table.effective_counts if self._is_proved_across_folds() else None
        where = self.describe_guarantee()
        self.guarantee_ = qualify_guarantee(where, calibration, counts)
        if not target.aims_at_coverage:
            return self
        warn_of_small_cells(self.rule_, cells, table.effective_counts, calibration)
        warn_of_uneven_rows(table, cells, calibration)
        return self

    def to_frame(self) -> pd.DataFrame:
        """Show the cells, their counts and their thresholds.

        Returns
        -------
        table : DataFrame of shape (n_cells * n_levels, 4)
            Columns ``cell``, ``confidence_level``, ``count`` and ``threshold``.
        """
        check_is_fitted(self)
        return pd.DataFrame(
            {
                "cell": [cell for cell in self.cells_ for _ in self.levels_],
                "confidence_level": np.tile(self.levels_, len(self.cells_)),
                "count": np.repeat(self.counts_, len(self.levels_)),
                "threshold": self.thresholds_.ravel(),
            }
        )

    def _calibrate(self, calibration: Calibration) -> tuple[Rule, ScoreTable]:
        """Return the rule, and the table that set its thresholds."""
        everyone: Ints = np.arange(len(calibration.y))
        has_folds = calibration.folds is not None
        parts = self.split_rows(calibration)
        if parts is None and overrides(self, ["learn"], since="split_rows"):
            parts = calibration.split(calibration.n_people // 2)
        learns = parts is not None
        # With folds, these give only a summary: each fold gets a split of its own.
        if parts is None or has_folds:
            learning, setting = everyone, everyone
        else:
            learning, setting = parts
        setting = calibration.without_reserved(setting)

        placement = self._place(calibration, learning)
        placement.check_row_by_row(calibration)
        table = placement.tabulate(calibration, setting)
        target = self.set_thresholds(table, calibration, setting)
        self._check_target(target, placement)
        if placement.blind:
            _check_blind(placement, target, calibration)
        if calibration.weights is not None and not target.reads_weights:
            raise ValueError(
                f"{placement.name} sets thresholds of its own, which may ignore "
                "sample_weight. Leave the weights out. Or take the thresholds from "
                "`table` or by `calibration.readings`, and set the Target's "
                "reads_weights to True."
            )

        if follows_ranks(target, table, calibration.levels):
            rankings: tuple[Ranking, ...] = (Ranking(placement, table),)
            if has_folds:
                rankings = self._rank_by_fold(calibration, placement, learns)
        elif has_folds and learns:
            # The folds vote with these very thresholds, so they can't come from rows
            # that were learned from. Split the rows after all.
            rule, table = self._calibrate(replace(calibration, folds=None))
            return replace(rule, has_folds=True), table
        else:
            rankings = ()
        levels, allow_empty = calibration.levels, calibration.allow_empty
        return Rule(placement, target, levels, allow_empty, rankings, has_folds), table

    def _place(self, calibration: Calibration, rows: Ints) -> Placement:
        """Learn from `rows`, and keep the result apart from any later change."""
        transform = self.learn(calibration, rows)
        self.transform_ = Identity() if transform is None else transform
        return Placement(
            transform=self.transform_,
            # Bound to a copy, so that a later `set_params` changes no set.
            assign_cells=partial(_assign_cells, copy(self)),
            n_cells=len(self.get_cells()),
            blind=is_blind(self),
            name=type(self).__name__,
        )

    def _rank_by_fold(
        self, calibration: Calibration, placement: Placement, learns: bool
    ) -> tuple[Ranking, ...]:
        """Tabulate each fold's rows. In place of a split, the other folds teach."""
        assert calibration.folds is not None
        rankings = []
        for fold in range(calibration.folds.max() + 1):
            own = calibration.folds == fold
            if learns:
                placement = copy(self)._place(calibration, np.flatnonzero(~own))
            setting = calibration.without_reserved(np.flatnonzero(own))
            table = placement.tabulate(calibration, setting)
            rankings.append(Ranking(placement, table))
        return tuple(rankings)

    def _check_target(self, target: Target, placement: Placement) -> None:
        if not isinstance(target, Target):
            raise TypeError(
                f"{placement.name}.set_thresholds must return Target(thresholds) or "
                f"Quantiles(table, calibration.levels); got {type(target).__name__}."
            )
        n_cells = placement.n_cells if target.cells is None else len(target.cells)
        shape = (n_cells, len(self.levels_))
        if target.thresholds.shape != shape:
            raise ValueError(
                f"{placement.name}.set_thresholds must give a threshold for each cell "
                f"and level: shape {shape}. It gave shape {target.thresholds.shape}."
            )

    def _check_design(self, has_folds: bool, may_balance: bool) -> None:
        """Refuse folds, or weights that may only balance classes, where they fail."""

    def _is_proved_across_folds(self) -> bool:
        """Tell whether cross-conformal theory applies: no cell depends on a model."""
        return False


def overrides(partition: BasePartition, names: list[str], since: str) -> bool:
    """Tell whether a subclass redefines any of `names`, but inherits `since`."""
    for cls in type(partition).__mro__:
        if since in vars(cls):
            return False
        if any(name in vars(cls) for name in names):
            return True
    return False


def _assign_cells(partition: BasePartition, proba: Floats, groups: Ints) -> Ints:
    # skops can't load a bound method that was inherited from another module.
    return partition.assign_cells(proba, groups)


def _check_blind(
    placement: Placement, target: Target, calibration: Calibration
) -> None:
    """Refuse thresholds that differ by group: a blind rule has only the first's."""
    proba = read_rows(calibration.proba[:64])

    def thresholds_in(group: int) -> Floats:
        groups = np.full(len(proba), group)
        return target.for_rows(proba, groups, placement.cells(proba, groups))

    of_first = thresholds_in(0)
    for group in range(1, len(calibration.group_keys)):
        if not np.array_equal(thresholds_in(group), of_first, equal_nan=True):
            raise ValueError(
                f"{placement.name} is blind, but its thresholds differ by group, so "
                "everyone would get the first group's. Give all cells the largest: "
                "return Quantiles(table, calibration.levels, own=False, "
                "shared=range(len(table.counts))) from set_thresholds."
            )


def pose(
    partition: BasePartition, classes: list[Any], groups: list[Any], levels: Floats
) -> None:
    """Tell a partition its problem, and let it refuse."""
    partition.classes_ = classes
    partition.groups_ = groups
    partition.levels_ = levels
    partition.check_settings(len(classes), len(groups))


def check_design(partition: BasePartition, has_folds: bool, may_balance: bool) -> None:
    """Let a partition refuse the way its rows will come, before a model trains."""
    partition._check_design(has_folds, may_balance)


def use_group_thresholds(partition: BasePartition, thresholds: Floats) -> None:
    """Speed up a rule that comes to one threshold on the score for each group."""
    partition.rule_ = replace(partition.rule_, group_thresholds=thresholds)


def show_thresholds(partition: BasePartition, thresholds: Floats) -> None:
    """Set what `thresholds_` shows, where the rule's own are on another scale."""
    partition._shown_thresholds = thresholds


def is_blind(partition: BasePartition) -> bool:
    """Tell whether a partition's `blind` parameter, if it has one, is set."""
    return getattr(partition, "blind", False)


def intersects(partition: BasePartition) -> bool:
    """Tell whether a partition's groups are the combinations of several attributes."""
    return getattr(partition, "intersect", True)
