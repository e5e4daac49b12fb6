"""The audit: gaps between groups, with their uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import preview
from fair_mapie._typing import Data
from fair_mapie.inspection import _tables as tables
from fair_mapie.inspection._estimates import estimate_all
from fair_mapie.inspection._gaps import find_gaps
from fair_mapie.inspection._method import Record
from fair_mapie.inspection._page import as_page
from fair_mapie.inspection._reading import Reader
from fair_mapie.inspection._rendering import as_fragment, as_text, main_tables
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.inspection._subgroups import Subgroup, find_subgroups, mask_subgroups
from fair_mapie.inspection._targets import Checker, Verdict, read_targets
from fair_mapie.inspection._wording import Wording


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of :func:`audit`. It prints as text, and as tables in a notebook.

    Attributes
    ----------
    reading : list of str
        The findings in sentences: who loses and gains most against any `baseline`, the
        targets, the gaps that chance can't explain, the largest first, and then what
        the rows leave open.
    by_group : DataFrame
        A row for each group. The columns are ``count``, ``people`` (given `groups`),
        ``effective_count`` (Kish's, given unequal weights), ``coverage``,
        ``mean_set_size``, ``singleton_rate`` and ``singleton_error`` (these four with
        ``_ci_low`` and ``_ci_high``), ``empty_set_rate`` and ``full_set_rate``. In the
        index, the group follows the attribute, if attributes are taken apart, and any
        control features. The rows that lack one of these have the key ``"(missing)"``,
        at each of its levels if it is an intersection.
    by_label : DataFrame or None
        The same for each true label and group that have rows, and ``miss_rate``: the
        share that get another decision. None unless every outcome is known.
    by_decision : DataFrame
        A row for each label and group. A set of just one label decides for that label.
        The columns are ``count`` (of such decisions), ``decision_rate`` (their share of
        the group) and, given `y_true`, ``decision_error`` (the share of them that are
        wrong; NaN if there are none). Both shares have ``_ci_low`` and ``_ci_high``.
        If outcomes are missing, ``outcome_rate`` is the share of the decisions that
        have one, and the error is among those.
    changes : DataFrame or None
        Given `baseline`, a row for each whole group, true label and subgroup, under its
        key, label or rule. ``kind`` is ``"group"``, ``"label"`` or ``"subgroup"``. The
        other columns are ``count``, ``baseline_coverage``, ``coverage``,
        ``coverage_change``, ``baseline_mean_set_size``, ``mean_set_size`` and
        ``size_change``. Both changes have ``_ci_low`` and ``_ci_high``, from paired
        rows. Unless every outcome is known, it has only the groups' sizes.
    subgroups : DataFrame or None
        Given `features`, a row for each confirmed subgroup, the least covered first.
        The columns are its ``rule`` in words, its ``share`` of all rows, ``count``, and
        ``coverage`` with ``_ci_low`` and ``_ci_high``. Here and in `changes`, a
        subgroup's count and figures are of the rows that took no part in the search.
    overall : Series
        The figures of `by_group`, for all rows.
    gaps : DataFrame of shape (8, 7)
        Rows ``set_size``, ``coverage``, ``singleton_rate``, ``label_coverage``,
        ``singleton_error``, ``label_set_size``, ``decision_rate`` and
        ``decision_error``; without `y_true`, only ``set_size`` and the two rates, to
        which a `y_true` with missing values adds ``decision_error``. A
        ``label_`` gap is the largest within a true label, and a ``decision_`` gap for
        a decided one. A row is NaN if no two groups can be compared. Columns
        ``difference`` (highest group minus lowest), ``ci_low``, ``ci_high``,
        ``p_value`` (at least 1e-16), ``lowest_group``, ``highest_group``, and
        ``clearest_pair``: the higher and the lower group between which the evidence is
        strongest. Groups are keys of `by_group`, `by_label` or `by_decision`.
    gaps_by_attribute : DataFrame or None
        Each attribute's own gaps, if several are taken apart.
    size_counts : DataFrame of shape (n_groups, n_classes + 1)
        The number of sets of each size. With weights, a group's rows are shared out as
        its weight is.
    targets : DataFrame of shape (n_targets, 9)
        A row for each number among the targets: the argument's name or, for `max_gap`,
        the gap's, and for `min_ratio` that with ``_ratio``. A named label follows
        in brackets, as in ``max_error[approve]``. Columns ``target``, ``value``,
        ``ci_low``, ``ci_high``, ``verdict``, and ``rows_needed``: where undecided, how
        many rows in all would decide if the figures stayed as they are. ``label``,
        ``group`` and, for a gap or a ratio, ``other_group`` say where the verdict is
        decided. For a level or a cap, ``value`` is that group's.

    Examples
    --------
    >>> from fair_mapie.inspection import audit
    >>> result = audit([0, 1], [{0}, {0, 1}], sensitive_features=["F", "M"])
    >>> result.by_group["mean_set_size"].tolist()
    [1.0, 2.0]
    """

    reading: list[str]
    by_group: pd.DataFrame
    by_label: pd.DataFrame | None
    by_decision: pd.DataFrame
    overall: pd.Series
    gaps: pd.DataFrame
    gaps_by_attribute: pd.DataFrame | None
    size_counts: pd.DataFrame
    targets: pd.DataFrame
    changes: pd.DataFrame | None
    subgroups: pd.DataFrame | None
    _rules: list[Subgroup]
    _record: Record

    @property
    def verdict(self) -> Verdict | None:
        """``"missed"`` if any target is, ``"met"`` if all are, else ``"undecided"``.

        None without a target.
        """
        verdicts = set(self.targets["verdict"])
        if not verdicts:
            return None
        if "missed" in verdicts:
            return "missed"
        return "undecided" if "undecided" in verdicts else "met"

    @property
    def passed(self) -> bool | None:
        """True only if every target is shown to hold; None without a target.

        False may also mean that there are too few rows to tell: see `verdict`.
        """
        if self.verdict is None:
            return None
        return self.verdict == "met"

    def subgroup_masks(self, X: Data) -> pd.DataFrame:
        """Tell which rows are in each of the `subgroups`.

        To bring them to the level, pass the result as attributes to
        ``ByGroup(intersect=False)``, and calibrate on rows that weren't audited.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Any rows, with the columns of `features`.

        Returns
        -------
        masks : DataFrame of shape (n_samples, n_subgroups)
            A Boolean column for each subgroup, named by its rule, the least covered
            first. A missing value meets no condition but "is missing".
        """
        if self.subgroups is None:
            raise ValueError("No subgroups were sought. Pass features to `audit`.")
        return mask_subgroups(self._rules, X)

    def to_html(
        self,
        path: str | PathLike[str],
        *,
        title: str | None = None,
        estimator: Any = None,
    ) -> None:
        """Write one self-contained page that a review committee can print and file.

        It opens with the verdict and the targets, and says what was audited and when.
        The findings, plots and tables follow. Of many groups or labels, it shows those
        that fare worst. Where every set is one label or all, it speaks of decisions and
        referrals, and any cut-offs and a plot of each group's decisions come first. To
        name the decisions, see :func:`~fair_mapie.metrics.decisions_to_sets`.

        Parameters
        ----------
        path : str or path
            The file to write. The plots need the ``plot`` extra.
        title : str, default=None
            The heading, as plain text. None gives "Audit of prediction sets", or "Audit
            of decisions".
        estimator : estimator, default=None
            The fitted estimator that made the sets, in any form that
            :func:`~fair_mapie.predict_mask` takes. The page then records its model,
            method, guarantee and thresholds. It is refused if the sets have other
            labels, or a decision or a size that it is known never to give. No rows are
            kept to check more.
        """
        page = as_page(self, self._record, title, estimator)
        Path(path).write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        return as_text(self.reading, main_tables(self, self._record))

    def _repr_html_(self) -> str:
        return as_fragment(self.reading, main_tables(self, self._record))


def audit(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    labels: Data = None,
    intersect: bool = True,
    control_features: Data = None,
    groups: Data = None,
    sample_weight: Data = None,
    baseline: Data = None,
    features: Data = None,
    confidence_level: float | None = None,
    min_label_coverage: float | Mapping[Any, float] | None = None,
    max_loss: float | None = None,
    max_gap: float | Mapping[str, float] | None = None,
    max_error: float | Mapping[Any, float] | None = None,
    max_miss: float | Mapping[Any, float] | None = None,
    min_ratio: Mapping[Any, float] | None = None,
) -> Audit:
    """Find the gaps between groups that chance can't explain, and check targets.

    It compares coverage and set size, overall and within each true label, and the share
    and the error of one-label sets, overall and for each label that they decide. The
    largest mean minus the smallest is positive by chance alone. So the gaps' intervals
    allow for all that is compared: they hold together 95% of the time.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,) or None
        The true labels of rows that took no part in training or calibration. None,
        while outcomes aren't known, audits the sizes and the rates of decisions. A
        label that the sets have no column for is a miss, with a warning. Keep the rows
        whose outcome is missing, such as declined loans: sizes and rates are then of
        all rows, and each decision's error of its rows with an outcome. Coverage and
        the figures by true label are not given, and their targets are undecided.
    y_pred : array-like of shape (n_samples, n_classes)
        Sets from any library, in any form that
        :func:`~fair_mapie.metrics.coverage_score` takes, except Dask collections.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        From 2 to 1,000 groups. A row with a missing value counts among all rows, and
        for the attributes that it has. For the others it is shown as ``"(missing)"``,
        outside the gaps and the groups' targets. While an attribute is recorded for one
        true label only, no target that needs `y_true` is met.
    labels : array-like of shape (n_classes,), default=None
        The label of each column: the estimator's `classes_`. Tables and plots keep this
        order, unless `y_true` is an ordered categorical, whose order they then take.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        audited apart, and a gap is the largest of theirs.
    control_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        As in Fairlearn: groups are compared only among rows that agree in these. A row
        that lacks one is in no gap, but counts for its whole group's targets. While a
        group is alone in a stratum, no `max_gap` or `min_ratio` is met.
    groups : array-like of shape (n_samples,), default=None
        The person, or other unit, behind each row, so that intervals count people.
        A survey's clusters (its primary sampling units) go here, each with an ID that
        no other stratum uses. With ten or fewer, a sample may lack a whole kind of
        cluster, which no interval allows for. None takes the rows as independent.
    sample_weight : array-like of shape (n_samples,), default=None
        Survey weights: for how many people each row stands. Only their ratios matter,
        so they are not counts of repeated rows. Shares and means are weighted, and
        intervals use the effective number of rows. A weight of 0 drops the row. The
        intervals can't allow for a kind of case with a weight above all that are seen.
    baseline : array-like of shape (n_samples, n_classes), default=None
        Other sets for the same rows, such as those before a remedy, in any form that
        `y_pred` takes. The result's `changes` tells who gains and who loses.
    features : array-like of shape (n_samples, n_features), default=None
        Columns of numbers, text or dates, which may have missing values. They are
        searched for up to three subgroups that are covered less than all rows are and,
        given `baseline`, three that lose more coverage. A subgroup is one or two
        conditions. Half of the people, or about 20,000 rows, propose it, and the others
        must confirm it. Where there is none, at most one audit in twenty reports one;
        finding none proves nothing. The order of the rows doesn't matter.
    confidence_level : float, default=None
        The coverage that each whole group should have. One calibration's coverage
        varies about its level, so set this a little below the estimator's.
    min_label_coverage : float or dict of label to float, default=None
        The coverage that each true label should have, in all groups together. A dict
        sets it only for the labels that it names.
    max_loss : float, default=None
        The most coverage that any whole group, true label or confirmed subgroup may
        lose against `baseline`: 0.05 accepts a fall from 0.9 to 0.85.
    max_gap : float or dict of str to float, default=None
        The accepted gap in mean set size, in labels. A dict sets it for any rows of
        `gaps`, as in ``{"set_size": 0.2, "label_coverage": 0.05}``.
    max_error : float or dict of label to float, default=None
        The accepted share of wrong decisions, for each label, in all rows and in each
        whole group. A dict caps only the labels that it names. A group that never gets
        a label meets that cap, if its rows show the rate to be below 1%. A cap of 0
        means that no row may get that decision.
    max_miss : float or dict of label to float, default=None
        The accepted share of a true label's cases that get another decision, in all
        rows and in each whole group: good applicants who are declined, for example.
    min_ratio : dict, default=None
        The accepted ratio of the lowest group's share to the highest group's, for any
        rows of `gaps` that are shares. ``{"decision_rate": 0.8}`` is the four-fifths
        rule for every label. A key such as ``("decision_rate", "approve")`` sets the
        ratio for that label alone.

    Returns
    -------
    result : Audit
        The tables, their reading and the verdict.

    Examples
    --------
    >>> from fair_mapie.inspection import audit
    >>> y, sex = ["no", "no", "yes", "yes"] * 100, ["F", "M"] * 200
    >>> sets = [{"no"}, {"no"}, {"no"}, {"yes"}] * 100
    >>> result = audit(y, sets, sensitive_features=sex, confidence_level=0.9)
    >>> result.passed
    False
    >>> print(result.reading[1])
    Among cases with the true label "yes", the case is decided rightly or referred 0.0%
    of the time for "F", against 100.0% for "M" (a gap of at least ... points, ...).
    """
    rows = AuditRows.read(
        y_true,
        y_pred,
        sensitive_features,
        labels,
        intersect,
        sample_weight,
        control_features,
        groups,
        baseline=baseline,
        features=features,
    )
    targets = read_targets(
        rows,
        confidence_level=confidence_level,
        min_label_coverage=min_label_coverage,
        max_loss=max_loss,
        max_gap=max_gap,
        max_error=max_error,
        max_miss=max_miss,
        min_ratio=min_ratio,
    )

    rules, of_subgroups = find_subgroups(rows)
    estimates = np.concatenate([estimate_all(rows), *of_subgroups])
    gaps = find_gaps(estimates)
    # Every cell has a mean size, so without this gap no two groups can be compared.
    if not gaps["set_size"]:
        raise ValueError(_why_no_gap(rows))

    checker = Checker(rows, estimates, gaps, targets)
    targets = [checker.check(target) for target in targets]
    overall = tables.tabulate(rows, estimates, overall=True).iloc[0]
    reader = Reader(rows, Wording(rows, rules), estimates, overall)

    by_group = tables.tabulate(rows, estimates)
    by_label = gaps_by_attribute = changes = subgroups = None
    if rows.has_truth:
        by_label = tables.tabulate(rows, estimates, tables.LABEL_LEVEL)
    if len(rows.attributes) > 1:
        gaps_by_attribute = tables.tabulate_each_gap(rows, gaps)
    if baseline is not None:
        changes = tables.tabulate_changes(rows, estimates, rules)
    if features is not None:
        subgroups = tables.tabulate_subgroups(estimates, rules)
    return Audit(
        reading=reader.read(gaps, targets),
        by_group=by_group,
        by_label=by_label,
        by_decision=tables.tabulate(rows, estimates, tables.DECISION_LEVEL),
        overall=overall,
        gaps=tables.tabulate_gaps(rows, gaps),
        gaps_by_attribute=gaps_by_attribute,
        size_counts=tables.tabulate_sizes(rows, by_group.index),
        targets=tables.tabulate_targets(rows, targets, rules),
        changes=changes,
        subgroups=subgroups,
        _rules=rules,
        _record=Record(rows, overall),
    )


def _why_no_gap(rows: AuditRows) -> str:
    if any(groups.is_complete.sum() > 1 for groups in rows.attributes):
        return (
            "No two groups share a value of control_features, and a gap needs two. "
            "Leave the sensitive columns out of it, or make it coarser."
        )
    keys = preview(groups.keys[0] for groups in rows.attributes)
    return f"sensitive_features has only the group {keys}; a gap needs two."
