"""The partition that decides a case, or defers it to a person."""

from collections.abc import Mapping
from itertools import product
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fair_mapie._compat import Interval, StrOptions, check_parameters
from fair_mapie._core.bounds import row_and_person_weights
from fair_mapie._core.calibration import Calibration, groups_to_cover
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Target
from fair_mapie._core.transform import ROUNDING, Transform
from fair_mapie._inputs import row_blocks
from fair_mapie._inputs.parameters import read_caps
from fair_mapie._inputs.people import count_people, take
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._base import BasePartition, show_thresholds
from fair_mapie.partitions._decide.advice import Blocked, warn_of_blocked
from fair_mapie.partitions._decide.cases import Cases, Confidence, top_labels
from fair_mapie.partitions._decide.search import upper_bounds, walk_down
from fair_mapie.partitions._decide.start import choose_starts, log_chances

_CONSTRAINTS: dict[str, list[Any]] = {
    "guarantee": [StrOptions({"per_group", "marginal"})],
    "certainty": [Interval(Real, 0, 1, closed="neither")],
    "blind": ["boolean"],
    "intersect": ["boolean"],
}
_REFUSALS = {
    "cv": (
        "DecideOrDefer can't use several folds: its bound is for one model, on rows "
        "that the model never saw. Leave cv out, and raise conformalize_size if you "
        "need more calibration rows."
    ),
    "training weights": (
        "DecideOrDefer can't tell whether weights that train the model stand for a "
        "population or only balance classes, and its caps depend on which. Fit the "
        "model yourself, and pass it in a FrozenEstimator, with other rows. Give those "
        "sample_weight only for a population."
    ),
    "min_label_coverage": (
        "DecideOrDefer aims at no coverage, so it takes no min_label_coverage. To cap "
        "the cases of a true label that get another decision, use its max_miss."
    ),
}
# One row in this many chooses where the tests start.
_PLANNING = 10


class DecideOrDefer(BasePartition):
    """Cap the errors of automatic decisions. Alias: ``"decide_or_defer"``.

    A row gets its top label alone if that label's probability reaches the label's
    threshold, and otherwise the full set, whatever the conformity score. A label whose
    cap can't be shown to hold is never decided, and
    :class:`~fair_mapie.exceptions.DeferralWarning` says why, unless the model never
    puts that label first. It takes one confidence level and no folds.

    A row that lacks an attribute is decided only where every group would be, and the
    cap is tested for such rows too, if there are enough. With `groups` or survey
    weights the tests are approximate, and count the rows as fewer independent ones.
    :doc:`/decide_or_defer` shows it at work.

    Parameters
    ----------
    max_error : float or dict, default=None
        The accepted share of wrong decisions among those for a label: one number, or
        one for each decided label. None, or a label that the dict leaves out, takes
        ``1 - confidence_level``.
    guarantee : {"per_group", "marginal"}, default="per_group"
        Whether the cap holds in each group, or only overall. ``"marginal"`` needs no
        groups, and can leave a group far above the cap.
    certainty : float, default=0.9
        For each label and group, the chance that calibration leaves the error above
        its cap is at most ``1 - certainty``.
    blind : bool, default=False
        If True, the groups are read at calibration only, and all get the same
        thresholds. One group with too few rows then blocks a label for everyone.
    intersect : bool, default=True
        If False, several attributes are taken apart: the cap holds for women, men,
        each race, and so on. That needs `blind`.

    Attributes
    ----------
    cells_ : list of length n_groups * n_classes
        The pairs of a group and a top label.
    thresholds_ : ndarray of shape (n_groups * n_classes, 1)
        The probability at which the label is decided; infinite if it never is.
    max_error_ : ndarray of shape (n_classes,)
        Each label's cap. :class:`BasePartition` lists the rest.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.metrics import singleton_error
    >>> from fair_mapie.partitions import DecideOrDefer
    >>> X, y = make_classification(20_000, random_state=0)
    >>> partition = DecideOrDefer({0: 0.05, 1: 0.1}, blind=True)
    >>> clf = FairConformalClassifier(LogisticRegression(), partition, random_state=0)
    >>> clf = clf.fit(X, y, sensitive_features=["a", "b"] * 10_000)
    >>> singleton_error(y, clf.predict_mask(X)) < 0.1
    True
    """

    def __init__(
        self,
        max_error: float | Mapping[Any, float] | None = None,
        *,
        guarantee: Literal["per_group", "marginal"] = "per_group",
        certainty: float = 0.9,
        blind: bool = False,
        intersect: bool = True,
    ) -> None:
        self.max_error = max_error
        self.guarantee = guarantee
        self.certainty = certainty
        self.blind = blind
        self.intersect = intersect

    @property
    def uses_groups(self) -> bool:  # type: ignore[override]
        """Whether the groups are needed at calibration."""
        return self.guarantee == "per_group"

    def check_settings(self, n_classes: int, n_groups: int) -> None:
        check_parameters(self, _CONSTRAINTS)
        if len(self.levels_) > 1:
            raise ValueError(
                "DecideOrDefer takes one confidence_level, since a case gets one "
                "decision. To compare caps, use DeferralDisplay."
            )
        if self.uses_groups and not self.intersect and not self.blind:
            raise ValueError(
                "With intersect=False a case is in several groups, so they can't have "
                "thresholds of their own. Add blind=True, or keep intersect=True."
            )
        self._read_caps()

    def get_cells(self) -> list[Any]:
        return list(product(self.groups_, self.classes_))

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        return (groups * proba.shape[1] + top_labels(proba))[:, None]

    def split_rows(self, calibration: Calibration) -> tuple[Ints, Ints]:
        return calibration.split(calibration.n_people // _PLANNING)

    def learn(self, calibration: Calibration, rows: Ints) -> Transform:
        """Choose each label's thresholds to test, and where the tests start."""
        _check_not_recorded_by_outcome(calibration)
        self.max_error_ = self._read_caps()
        by_label = self._read_cases(calibration, rows)
        n_planning = count_people(take(calibration.people, rows), len(rows))
        n_tested = calibration.n_people - n_planning
        scale = max(n_tested, 1) / max(n_planning, 1)
        self._plans = []
        for cases, cap in zip(by_label, self.max_error_, strict=True):
            thresholds = cases.choose_thresholds()
            chances = log_chances(cases, thresholds, cap, self.certainty, scale)
            if self.blind:
                # A missing value that won't be tested mustn't move everyone's start.
                tally = cases.tally(thresholds, cap, self.certainty)
                counts = scale * tally.decided[:, -1]
                chances[
                    ~groups_to_cover(calibration, counts, cap, self.small_groups_)
                ] = 0
            self._plans.append((thresholds, choose_starts(chances, self.blind)))
        return Confidence()

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        """Test each label's thresholds on the other rows."""
        shape = len(self.groups_), len(self.classes_)
        thresholds = np.full(shape, np.inf)
        counts, decided, wrong = np.zeros((3, *shape), dtype=np.intp)
        bounds = np.full(shape, np.nan)
        missing_value_groups = calibration.missing_value_groups
        blocked = []
        for label, cases in enumerate(self._read_cases(calibration, rows)):
            candidates, starts = self._plans[label]
            cap = self.max_error_[label]
            tally = cases.tally(candidates, cap, self.certainty)
            tested = groups_to_cover(
                calibration, tally.decided[:, -1], cap, self.small_groups_
            )
            last = walk_down(
                tally,
                starts,
                cap,
                self.certainty,
                self.blind,
                tested,
                missing_value_groups,
            )

            trials = cases.trials(candidates)
            n_decided = trials.add_up()
            n_wrong = trials.add_up(cases.in_each_group(cases.is_wrong))
            # The lowest candidate is 0, which all rows reach.
            counts[:, label] = n_decided[:, -1]
            is_blocked = last < 0
            groups = np.flatnonzero(~is_blocked)
            chosen = groups, last[groups]
            thresholds[groups, label] = candidates[last[groups]]
            decided[groups, label] = n_decided[chosen]
            wrong[groups, label] = n_wrong[chosen]
            bounds[groups, label] = upper_bounds(
                tally.wrong[chosen], tally.decided[chosen], self.certainty
            )
            bounds[~tested, label] = np.nan

            # A label that the model never puts first has no decisions to lose.
            is_ever_top = len(cases.confidence) > 0
            if is_ever_top and is_blocked.any():
                name = self.classes_[label]
                blocked.append(Blocked(name, cap, tally, is_blocked, tested))
        warn_of_blocked(blocked, self.groups_, self.certainty, self.blind)

        self._evidence = {
            "decided": decided.ravel(),
            "wrong": wrong.ravel(),
            "bound": bounds.ravel(),
        }
        # A probability that equals its threshold must decide. Prediction takes ROUNDING
        # off z, so twice that comes off the threshold.
        target = Target(thresholds.reshape(-1, 1) - 2 * ROUNDING)
        target.counts = counts.ravel()
        target.aims_at_coverage = False
        target.reads_weights = True
        return target

    def describe_guarantee(self) -> str:
        where = "in each group" if self.uses_groups else "overall"
        return (
            f"no level of coverage, but each decision's error within its cap {where}, "
            f"with certainty {self.certainty}"
        )

    def fit(self, calibration: Calibration) -> Self:
        super().fit(calibration)
        # A deferred case is covered, so no more are missed than the largest cap allows.
        self.coverage_ = 1 - self.max_error_.max(keepdims=True)
        # Users get the probabilities themselves, without the allowance for rounding.
        show_thresholds(self, (self.thresholds_ + 2 * ROUNDING).round(12))
        return self

    def to_frame(self) -> pd.DataFrame:
        """Show each threshold, with the counts and the bound behind it.

        Returns
        -------
        table : DataFrame of shape (n_groups * n_classes, 8)
            ``group``, ``label``, ``max_error`` and ``threshold``. Of the ``count``
            tested rows with that top label, ``decided`` reach the threshold
            and ``wrong`` of those are errors. ``bound`` is the upper bound on the error
            that passed the cap; NaN if the label is never decided. The group None
            is the rows that lack an attribute, and has no bound if they are too few.
        """
        check_is_fitted(self)
        return pd.DataFrame(self.cells_, columns=["group", "label"]).assign(
            max_error=np.tile(self.max_error_, len(self.groups_)),
            threshold=self.thresholds_.ravel(),
            count=self.counts_,
            **self._evidence,
        )

    def _refusals(self) -> dict[str, str]:
        return _REFUSALS

    def _read_caps(self) -> Floats:
        default = round(1 - self.levels_[0], 12)
        if self.max_error is None:
            return np.full(len(self.classes_), default)
        return np.nan_to_num(read_caps(self.max_error, self.classes_), nan=default)

    def _read_cases(self, calibration: Calibration, rows: Ints) -> list[Cases]:
        """Return the cases of each top label."""
        groups = calibration.group_columns.take(rows, axis=0)
        confidence = np.empty(len(rows))
        top = np.empty(len(rows), dtype=np.intp)
        cells = np.empty(groups.shape, dtype=np.intp)
        for part, proba in row_blocks(calibration.proba, rows, checked=True):
            top[part] = top_labels(proba)
            confidence[part] = proba[np.arange(len(proba)), top[part]]
            # A subclass may have other cells, and those must be the ones tested.
            for attribute, own in enumerate(groups[part].T):
                cells[part, attribute] = self.assign_cells(proba, own)[:, 0]
        groups, labels = np.divmod(cells, len(self.classes_))
        is_wrong = (top != calibration.y[rows]) | calibration.has_new_label(rows)
        people = take(calibration.people, rows)
        weights = row_and_person_weights(calibration, rows)
        cases = Cases(confidence, is_wrong, groups, len(self.groups_), people, weights)
        return cases.by_label(labels[:, 0], len(self.classes_))


def _check_not_recorded_by_outcome(calibration: Calibration) -> None:
    """Refuse an attribute that only the rows of one true label have."""
    for groups in calibration.group_columns.T:
        labels = calibration.y[~np.isin(groups, calibration.missing_value_groups)]
        if not len(labels) or labels.min() < labels.max():
            continue
        by_chance = np.mean(calibration.y == labels[0]) ** len(labels)
        if by_chance < 0.001:
            raise ValueError(
                "sensitive_features has an attribute that is recorded only where the "
                f"true label is {calibration.classes[labels[0]]!r}. In its groups, "
                "that decision would never be wrong and any other always, whatever the "
                "model. Record it for all outcomes, or leave it out."
            )
