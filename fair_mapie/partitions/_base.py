"""What every partition provides, and how it becomes a rule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from fair_mapie._core.calibration import Calibration, count_by_group, without_reserved
from fair_mapie._core.floors import FlooredScore, with_floors
from fair_mapie._core.p_values import PValues
from fair_mapie._core.ranks import rows_needed
from fair_mapie._core.rule import Rule
from fair_mapie._core.scorer import CellScorer
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target, follows_ranks
from fair_mapie._core.transform import Identity, Transform
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._inputs.people import count_people
from fair_mapie._typing import Floats, Ints
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.partitions._messages import (
    describe_design,
    describe_folds,
    warn_of_rare_labels,
    warn_of_small_cells,
    warn_of_uneven_rows,
)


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
        value None stands for rows that lack the attribute. Unless the rule is blind,
        they get the most generous set of the groups that they could be in, and of None
        itself where it has enough rows.
    small_groups_ : ndarray of shape (n_small,)
        The positions in `groups_` of those under `min_group_size`.
    floor_thresholds_ : ndarray of shape (n_classes,)
        A label is also in the set if its score is at most this; -inf unless the label
        has a `min_label_coverage`.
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
    # A subclass may take these as parameters.
    blind = False
    intersect = True
    min_group_size = 0
    # Whether no cell depends on a model, as the proof for several folds needs.
    _has_fixed_cells = False

    classes_: list[Any]
    groups_: list[Any]
    levels_: Floats
    _shown_thresholds: Floats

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
        has_folds = calibration.folds is not None
        n_rows = len(calibration.y)
        design = {
            "cv": has_folds,
            "groups": count_people(calibration.people, n_rows) < n_rows,
            "sample_weight": calibration.weights is not None,
            "training weights": len(calibration.weightings) > 1,
            "min_label_coverage": calibration.floors is not None,
        }
        problem = calibration.classes, calibration.group_keys, calibration.levels
        prepare(self, *problem, design)
        self.coverage_ = calibration.levels
        self.small_groups_: Ints = np.empty(0, dtype=np.intp)
        if self.min_group_size:
            self.small_groups_ = self._find_small_groups(calibration)

        self.rule_, table = self._calibrate(calibration)

        target = self.rule_.target
        self._shown_thresholds = target.thresholds
        cells = list(self.get_cells())
        self.cells_ = cells if target.cells is None else target.cells
        self.counts_ = table.counts if target.counts is None else target.counts
        where, aims = self.describe_guarantee(), target.aims_at_coverage
        self.guarantee_ = describe_design(where, calibration, self.small_groups_, aims)
        if has_folds:
            steps = ["assign_cells", "learn", "set_thresholds"]
            is_proved = self._has_fixed_cells and self.rule_.ranks is not None
            is_proved &= calibration.floors is None
            is_proved &= not overrides(self, steps, since="_has_fixed_cells")
            self.guarantee_ += describe_folds(calibration, table, is_proved)
        if target.aims_at_coverage:
            if np.isposinf(target.thresholds).any():
                certainty = getattr(self, "certainty", None)
                needed = rows_needed(self.levels_.max(), certainty)
                counts = table.effective_counts
                warn_of_small_cells(self.rule_, cells, counts, needed, calibration)
            if calibration.people is not None:
                warn_of_uneven_rows(table, cells, calibration)
        self.floor_thresholds_: Floats = np.full(len(self.classes_), -np.inf)
        if isinstance(self.rule_.scorer.score, FlooredScore):
            self.floor_thresholds_ = self.rule_.scorer.score.quantiles.copy()
            warn_of_rare_labels(self.floor_thresholds_, calibration)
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
        folds, levels = calibration.folds, calibration.levels
        parts = self.split_rows(calibration)
        if parts is None and overrides(self, ["learn"], since="split_rows"):
            parts = calibration.split(calibration.n_people // 2)
        # With folds, these give only a summary: each fold gets a split of its own.
        everyone: Ints = np.arange(len(calibration.y))
        is_split = parts is not None and folds is None
        learning, setting = parts if parts and is_split else (everyone, everyone)
        setting = without_reserved(calibration, setting)

        floored = calibration
        if calibration.floors is not None:
            free = without_reserved(calibration, everyone)
            floored = with_floors(calibration, calibration.floors, free)
        scorer = self._learn_scorer(calibration, learning, floored.score)
        table = scorer.tabulate(floored, setting)
        target = self.set_thresholds(table, floored, setting)
        _check_target(target, scorer, calibration)
        missing = calibration.missing_value_groups
        has_folds = folds is not None
        rule = Rule(scorer, target, levels, calibration.allow_empty, missing, has_folds)

        if not follows_ranks(target, table, levels):
            if parts is not None and has_folds:
                # The folds vote with these very thresholds, so they can't come from
                # rows that were learned from. Split the rows after all.
                rule, table = self._calibrate(replace(calibration, folds=None))
            return replace(rule, has_folds=has_folds), table
        if folds is None:
            ranks = PValues([scorer], [table], target, levels)
            return replace(rule, ranks=ranks), table

        scorers, tables = [], []
        for fold in range(folds.max() + 1):
            if parts is not None:
                # In place of a split, the other folds teach.
                others = np.flatnonzero(folds != fold)
                scorer = copy(self)._learn_scorer(calibration, others, floored.score)
            own = without_reserved(calibration, np.flatnonzero(folds == fold))
            scorers.append(scorer)
            tables.append(scorer.tabulate(floored, own))
        return replace(rule, ranks=PValues(scorers, tables, target, levels)), table

    def _learn_scorer(
        self, calibration: Calibration, rows: Ints, score: BaseScore
    ) -> CellScorer:
        """Learn from `rows`, and keep the result apart from any later change."""
        if calibration.floors is not None:
            # The served floors depend on the other rows, and `learn` must not.
            calibration = with_floors(calibration, calibration.floors, rows)
        transform = self.learn(calibration, rows)
        self.transform_ = Identity() if transform is None else transform
        return CellScorer(
            score=score,
            transform=self.transform_,
            # On a copy, so that a later `set_params` changes no set.
            assign_cells=partial(_assign_cells, copy(self)),
            n_cells=len(self.get_cells()),
            blind=self.blind,
            name=type(self).__name__,
        )

    def _refusals(self) -> dict[str, str]:
        """Return an error for each part of a `design` that the settings can't take."""
        return {}

    def _find_small_groups(self, calibration: Calibration) -> Ints:
        counts = count_by_group(calibration, np.arange(len(calibration.y)))
        is_small = counts < self.min_group_size
        if np.delete(is_small, calibration.missing_value_groups).all():
            raise ValueError(
                f"min_group_size={self.min_group_size} leaves no group: the largest "
                f"has {counts.max()} calibration rows, or people. Lower it."
            )
        return np.flatnonzero(is_small)


def prepare(
    partition: BasePartition,
    classes: list[Any],
    groups: list[Any],
    levels: Floats,
    design: dict[str, bool],
) -> None:
    """Tell a partition its problem, and let it refuse before a model trains.

    `design` says which of these the fit has: "cv" (several folds), "groups",
    "sample_weight", "training weights" and "min_label_coverage".
    """
    partition.classes_ = classes
    partition.groups_ = groups
    partition.levels_ = levels
    partition.check_settings(len(classes), len(groups))
    check_scalar(partition.min_group_size, "min_group_size", Integral, min_val=0)
    if partition.min_group_size and not (partition.blind and partition.uses_groups):
        raise ValueError(
            "min_group_size keeps a small group from setting everyone's threshold, "
            "which it does only in a blind rule that serves each group. Leave it out."
        )
    for name, is_there in design.items():
        if is_there and name in partition._refusals():
            raise ValueError(partition._refusals()[name])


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


def _check_target(target: Target, scorer: CellScorer, calibration: Calibration) -> None:
    """Refuse a result of `set_thresholds` that would void the guarantee."""
    if not isinstance(target, Target):
        raise TypeError(
            f"{scorer.name}.set_thresholds must return Target(thresholds) or "
            f"Quantiles(table, calibration.levels); got {type(target).__name__}."
        )
    n_cells = scorer.n_cells if target.cells is None else len(target.cells)
    shape = (n_cells, len(calibration.levels))
    if target.thresholds.shape != shape:
        raise ValueError(
            f"{scorer.name}.set_thresholds must give a threshold for each cell and "
            f"level: shape {shape}. It gave shape {target.thresholds.shape}."
        )
    if calibration.weights is not None and not target.reads_weights:
        raise ValueError(
            f"{scorer.name} sets thresholds of its own, which may ignore "
            "sample_weight. Leave the weights out. Or take the thresholds from `table` "
            "or by `calibration.weightings`, and set the Target's reads_weights."
        )
    if not scorer.blind:
        return

    # A blind rule treats everyone as a member of the first group.
    proba = read_rows(calibration.proba[:64])
    by_group = (np.full(len(proba), i) for i in range(len(calibration.group_keys)))
    thresholds = (target.for_rows(proba, g, scorer.cells(proba, g)) for g in by_group)
    of_first = next(thresholds)
    if not all(np.array_equal(own, of_first, equal_nan=True) for own in thresholds):
        raise ValueError(
            f"{scorer.name} is blind, but its thresholds differ by group, so everyone "
            "would get the first group's. Give all cells the largest: return "
            "Quantiles(table, calibration.levels, own=False, "
            "shared=range(len(table.counts))) from set_thresholds."
        )


def show_thresholds(partition: BasePartition, thresholds: Floats) -> None:
    """Set what `thresholds_` shows, where the rule's own are on another scale."""
    partition._shown_thresholds = thresholds
