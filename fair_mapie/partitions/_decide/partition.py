"""The partition that decides a case, or defers it to a person."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fair_mapie._compat import Interval, StrOptions, check_parameters
from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import sort_into_spans
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Target
from fair_mapie._core.transform import Transform
from fair_mapie._inputs.blocks import row_blocks
from fair_mapie._inputs.columns import describe_key
from fair_mapie._inputs.parameters import read_caps
from fair_mapie._typing import Floats, Ints
from fair_mapie.conformity_scores import LAC
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._decide.cases import (
    Cases,
    Confidence,
    choose_thresholds,
    top_labels,
)
from fair_mapie.partitions._decide.search import (
    FixedSequence,
    choose_steps,
    warn_of_blocked,
)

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


class DecideOrDefer(BasePartition):
    """Cap the errors of automatic decisions. Alias: ``"decide_or_defer"``.

    A row gets a label alone if its probability is above the label's threshold, and
    otherwise the full set, whatever the conformity score. Only the most probable label
    is decided, unless there are two classes and a label's cap is above one half: then a
    rare outcome can be decided at a low risk. A label whose cap can't be shown to hold
    is never decided, and :class:`~fair_mapie.exceptions.DeferralWarning` says why,
    unless it has no cases to decide. The same calibration rows give the same policy, in
    any order and with any seed.

    A calibration row whose outcome is missing counts as a wrong decision. A row that
    lacks an attribute is decided only where every group would be, and the caps are
    tested for such rows too, if there are enough. With `groups` or survey weights, rows
    count as fewer independent ones. It takes one confidence level and no folds.
    :doc:`/decide_or_defer` shows it at work.

    Parameters
    ----------
    max_error : float or dict, default=None
        The accepted share of wrong decisions among those for a label: one number, or
        one for each decided label. None, or a label that the dict leaves out, takes
        ``1 - confidence_level``. A label with a cap of 0 is never decided.
    max_miss : float or dict, default=None
        The accepted share of a true label's cases that get the other decision, such as
        good applicants who are declined. It needs two classes.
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
    min_group_size : int, default=0
        If `blind`, a group with fewer calibration rows, or people, sets no threshold
        and gets no promise. `guarantee_` names it.

    Attributes
    ----------
    cells_ : list of length n_groups * n_classes
        The pairs of a group and a label.
    thresholds_ : ndarray of shape (n_groups * n_classes, 1)
        The probability above which the label is decided; infinite if it never is.
    max_error_ : ndarray of shape (n_classes,)
        Each label's cap on errors.
    max_miss_ : ndarray of shape (n_classes,)
        Each label's cap on misses, or NaN. :class:`BasePartition` lists the rest.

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
        max_miss: float | Mapping[Any, float] | None = None,
        guarantee: Literal["per_group", "marginal"] = "per_group",
        certainty: float = 0.9,
        blind: bool = False,
        intersect: bool = True,
        min_group_size: int = 0,
    ) -> None:
        self.max_error = max_error
        self.max_miss = max_miss
        self.guarantee = guarantee
        self.certainty = certainty
        self.blind = blind
        self.intersect = intersect
        self.min_group_size = min_group_size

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
        if self.max_miss is not None and n_classes != 2:
            raise ValueError(
                f"max_miss needs two classes, and there are {n_classes}. To cover each "
                "label of a set, use min_label_coverage with another partition."
            )
        default = round(1 - self.levels_[0], 12)
        self.max_error_ = np.full(n_classes, default)
        self.max_miss_ = np.full(n_classes, np.nan)
        if self.max_error is not None:
            given = read_caps(self.max_error, self.classes_)
            self.max_error_ = np.nan_to_num(given, nan=default)
        if self.max_miss is not None:
            self.max_miss_ = read_caps(self.max_miss, self.classes_, "max_miss")

    def get_cells(self) -> list[Any]:
        return list(product(self.groups_, self.classes_))

    def assign_cells(self, proba: Floats, groups: Ints) -> Ints:
        if proba.shape[1] == 2:
            # A label leaves the set at the threshold that decides the other.
            return 2 * groups[:, None] + np.array([1, 0])
        return (groups * proba.shape[1] + top_labels(proba))[:, None]

    def split_rows(self, calibration: Calibration) -> None:
        """Keep no rows apart, since `learn` reads none."""

    def learn(self, calibration: Calibration, rows: Ints) -> Transform | None:
        return None if len(self.classes_) == 2 else Confidence()

    def set_thresholds(
        self, table: ScoreTable, calibration: Calibration, rows: Ints
    ) -> Target:
        """Test each label's thresholds."""
        _check_not_recorded_by_outcome(calibration)
        small = self.small_groups_
        others = np.append(calibration.missing_value_groups, small)
        self._promised = np.delete(np.arange(len(self.groups_)), others)
        walks = []
        # With two classes, a decision misses the other label.
        caps = zip(self.max_error_, self.max_miss_[::-1], strict=True)
        for cases, own in zip(self._read_cases(calibration, rows), caps, strict=True):
            walks.append(FixedSequence(cases, *own, self.certainty, calibration, small))
        steps = choose_steps(walks, calibration.missing_value_groups, self.blind)
        frames = [walk.to_frame(own) for walk, own in zip(walks, steps, strict=True)]
        # Group after group, as the cells are.
        self._evidence = pd.concat(frames).sort_index(kind="stable").to_dict("list")
        if self.max_miss is None:
            del self._evidence["max_miss"], self._evidence["miss_bound"]
        warn_of_blocked(walks, steps, calibration, self.blind)

        target = Target(np.reshape(self._evidence["threshold"], (-1, 1)))
        target.counts = np.array(self._evidence["count"])
        target.aims_at_coverage = False
        target.reads_weights = True
        return target

    def describe_guarantee(self) -> str:
        errors = dict(zip(map(repr, self.classes_), self.max_error_, strict=True))
        if len(errors) > 2 and np.ptp(self.max_error_) == 0:
            errors = {"each label": self.max_error_[0]}
        claims = [
            f"at most {100 * cap:g}% of the decisions for {label} are wrong"
            for label, cap in errors.items()
        ]
        claims += [
            f"at most {100 * cap:g}% of the cases of {label!r} get the other decision"
            for label, cap in zip(self.classes_, self.max_miss_, strict=True)
            if not np.isnan(cap)
        ]
        where = "overall"
        if self.uses_groups:
            names = [describe_key(self.groups_[group]) for group in self._promised]
            shown = "; ".join(names[:20]) + ("; ..." if len(names) > 20 else "")
            where = f"in each group ({shown})"
        promise = ", and ".join(claims).replace("at", "At", 1)
        # Of many such claims, one may well fail.
        apart = "Each claim"
        if self.uses_groups and not self.blind:
            apart += ", for one group at a time,"
        return f"{promise}. {apart} holds with certainty {self.certainty}, {where}"

    def fit(self, calibration: Calibration) -> Self:
        # With two classes, a label's score is then the other label's probability.
        super().fit(replace(calibration, score=LAC()))
        # A deferred case is covered, so no more are missed than the largest cap allows.
        self.coverage_ = 1 - self.max_error_.max(keepdims=True)
        return self

    def to_frame(self) -> pd.DataFrame:
        """Show each threshold in effect, with the counts and the bound behind it.

        Returns
        -------
        table : DataFrame of shape (n_groups * n_classes, 8)
            ``group``, ``label``, ``max_error`` and ``threshold``. Of the ``count``
            rows for which the label could be decided, ``decided`` are above the
            threshold and ``wrong`` of those are errors. ``bound`` is the upper bound on
            the error; NaN if the label is never decided, or the group wasn't tested.
            The group None is the rows that lack an attribute. With `max_miss`,
            ``max_miss`` and ``miss_bound`` concern the other class's cases that get
            this decision.
        """
        check_is_fitted(self)
        cells = pd.DataFrame(self.cells_, columns=["group", "label"])
        return cells.assign(**self._evidence)

    def _refusals(self) -> dict[str, str]:
        return _REFUSALS

    def _read_cases(self, calibration: Calibration, rows: Ints) -> list[Cases]:
        """Return the cases of each label."""
        n_classes = len(self.classes_)
        groups = calibration.group_columns.take(rows, axis=0)
        confidence = np.empty((len(rows), 2 if n_classes == 2 else 1))
        cells = np.empty(groups.shape, dtype=np.intp)
        for part, proba in row_blocks(calibration.proba, rows, checked=True):
            if n_classes == 2:
                confidence[part] = 1 - proba[:, ::-1]
            else:
                confidence[part] = proba.max(axis=1, keepdims=True)
            # A subclass may have other cells, and those must be the ones tested.
            for attribute, own in enumerate(groups[part].T):
                cells[part, attribute] = self.assign_cells(proba, own)[:, 0]
        groups, labels = np.divmod(cells, n_classes)

        if n_classes == 2:
            # Both labels cut at the same places, so that they can meet at one.
            first = choose_thresholds(confidence[:, 0])
            return [
                Cases(calibration, rows, label, confidence[:, label], groups, own)
                for label, own in enumerate([first, 1 - first[::-1]])
            ]
        by_label = []
        order, spans = sort_into_spans(labels[:, 0], n_classes)
        for label, span in enumerate(spans):
            own = order[span]
            thresholds = choose_thresholds(confidence[own, 0])
            given = confidence[own, 0], groups[own], thresholds
            by_label.append(Cases(calibration, rows[own], label, *given))
        return by_label


def _check_not_recorded_by_outcome(calibration: Calibration) -> None:
    """Refuse an attribute that only the rows of one true label have."""
    if not len(calibration.missing_value_groups):
        return
    is_known = ~calibration.has_new_label(np.arange(len(calibration.y)))
    y = calibration.y[is_known]
    for groups in calibration.group_columns.T:
        labels = y[~np.isin(groups[is_known], calibration.missing_value_groups)]
        if not len(labels) or labels.min() < labels.max():
            continue
        by_chance = np.mean(y == labels[0]) ** len(labels)
        if by_chance < 0.001:
            raise ValueError(
                "sensitive_features has an attribute that is recorded only where the "
                f"true label is {calibration.classes[labels[0]]!r}. In its groups, "
                "that decision would never be wrong and any other always, whatever the "
                "model. Record it for all outcomes, or leave it out."
            )
