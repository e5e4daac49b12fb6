"""The audit: gaps between groups, with their uncertainty."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from fair_mapie._typing import Data, Seed
from fair_mapie.inspection import _report
from fair_mapie.inspection._group_tables import GroupCounts


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of :func:`audit`. It prints as text, and as tables in a notebook.

    Attributes
    ----------
    by_group : DataFrame of shape (n_groups, 9)
        ``count``, ``coverage`` and ``mean_set_size`` (both with ``_ci_low`` and
        ``_ci_high``), ``singleton_rate`` and ``empty_set_rate``.
    gaps : DataFrame of shape (3, 7)
        Rows ``set_size``, ``coverage`` and ``singleton_rate``. Columns ``difference``
        (highest group minus lowest), ``ci_low``, ``ci_high``, ``p_value`` (at least
        1e-16), ``lowest_group``, ``highest_group``, and ``clearest_pair``: the higher
        and the lower group between which the evidence is strongest.
    size_counts : DataFrame of shape (n_groups, n_classes + 1)
        The number of sets of each size.

    Examples
    --------
    >>> from fair_mapie.inspection import audit
    >>> result = audit([0, 1], [{0}, {0, 1}], sensitive_features=["F", "M"])
    >>> result.by_group["mean_set_size"].tolist()
    [1.0, 2.0]
    """

    by_group: pd.DataFrame
    gaps: pd.DataFrame
    size_counts: pd.DataFrame

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page with the reading, the tables and the plots.

        Parameters
        ----------
        path : str or path
            The file to write. The plots need the ``plot`` extra.
        """
        page = _report.as_page(self.by_group, self.gaps, self.size_counts)
        Path(path).write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        return _report.as_text(self.by_group, self.gaps)

    def _repr_html_(self) -> str:
        return _report.as_fragment(self.by_group, self.gaps)


def audit(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    labels: Data = None,
    random_state: Seed = None,
) -> Audit:
    """Measure coverage and set size by group, and the gaps with 95% intervals.

    The largest mean minus the smallest is positive by chance alone. So a gap's interval
    comes from simultaneous intervals for all pairs of groups, and holds 0 unless some
    pair really differs. Rows are taken as independent, and the sets as fixed.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels of rows that took no part in training or calibration.
    y_pred : array-like of shape (n_samples, n_classes)
        Sets from any library, in any form that
        :func:`~fair_mapie.metrics.coverage_score` takes, except Dask collections.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        From 2 to 1,000 groups; several columns give their intersection.
    labels : array-like of shape (n_classes,), default=None
        The label of each column: the estimator's `classes_`.
    random_state : int, RandomState instance or None, default=None
        Has no effect: no interval needs resampling.

    Returns
    -------
    result : Audit
        The tables and their reading.

    Examples
    --------
    >>> from fair_mapie.inspection import audit
    >>> sets = [{"a"}, {"a", "b"}, {"a", "b"}, {"a", "b"}] * 50
    >>> result = audit(["a"] * 200, sets, sensitive_features=["F", "M"] * 100)
    >>> result.gaps[["difference", "ci_low", "ci_high"]].round(2)
                    difference  ci_low  ci_high
    set_size               0.5    0.38     0.62
    coverage               0.0    0.00     0.04
    singleton_rate         0.5    0.39     0.60
    """
    counts = GroupCounts.from_rows(y_true, y_pred, sensitive_features, labels)
    return Audit(counts.by_group(), counts.gaps(), counts.size_counts())
