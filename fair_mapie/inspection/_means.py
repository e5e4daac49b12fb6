"""The mean of some values in each cell, and its confidence interval.

The rows are first reduced to sums for each cell, which are named by their terms. With
w a row's weight and x its value, ``"wx"`` is the sum of w * x, and ``"wwx"`` that of
w * w * x. A capital is a total over one cluster's rows in the cell: W of w, and X of
w * x. So ``"WX"`` is the sum over clusters of W * X.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from fair_mapie._core import proportions
from fair_mapie._inputs.people import take
from fair_mapie._typing import Bools, Data, Floats, Ints

ALPHA = 0.05
# What was never seen counts as absent, once it is shown to be rarer than this.
_ABSENT = 0.01
# How far beyond the sizes seen, in labels, an unseen set is allowed for.
_UNSEEN_REACH = 10

Columns: TypeAlias = dict[str, Data]


@dataclass(frozen=True)
class Tally:
    """Rows that are each in one cell, with their weights and their clusters.

    A cluster is one person's rows within a cell. `weights` is None only if the rows
    are independent and count alike. Then the sums that only a survey needs are skipped.
    """

    cells: Ints
    n_cells: int
    weights: Floats | None
    clusters: Ints | None

    @classmethod
    def of(
        cls, cells: Ints, n_cells: int, weights: Floats | None, people: Ints | None
    ) -> Tally:
        """Find the clusters, given the person behind each row."""
        if people is None:
            return cls(cells, n_cells, weights, None)
        clusters, _ = pd.factorize(people.astype(np.int64) * n_cells + cells)
        weights = np.ones(len(cells)) if weights is None else weights
        return cls(cells, n_cells, weights, clusters)

    def take(self, rows: Ints) -> Tally:
        """Keep some rows, and all the cells."""
        weights, clusters = take(self.weights, rows), take(self.clusters, rows)
        return Tally(self.cells[rows], self.n_cells, weights, clusters)

    def add_up(self, values: Data) -> Floats:
        """Sum the rows' values in each cell. None counts the rows."""
        return np.bincount(self.cells, values, self.n_cells).astype(float)

    @property
    def counts(self) -> Columns:
        """The number of rows in each cell, and that of clusters."""
        n_rows = n_people = self.weight_sums["n"]
        if self.clusters is not None:
            n_people = self.add_up(1 / self._cluster_totals(None)).round()
        return {"n_rows": n_rows, "n_people": n_people}

    @cached_property
    def cluster_weights(self) -> Data:
        """The weight of each row's cluster."""
        return self._cluster_totals(self.weights)

    @cached_property
    def weight_sums(self) -> Columns:
        """The sums that involve no values, the number of rows, and the largest w."""
        counts = self.add_up(None)
        if self.weights is None:
            return {"n": counts, "w": counts}
        heaviest = np.zeros(self.n_cells)
        np.maximum.at(heaviest, self.cells, self.weights)
        return {
            "n": counts,
            "w": self.add_up(self.weights),
            "ww": self.add_up(self.weights**2),
            "WW": self.add_up(self.weights * self.cluster_weights),
            "heaviest": heaviest,
        }

    def sums(self, x: Data) -> Columns:
        """Return all the sums, given each row's value."""
        # A Boolean is its own square, which spares a pass over the rows.
        is_share = x.dtype == bool
        wx = x.astype(float) if self.weights is None else self.weights * x
        sums = self.weight_sums | {"wx": self.add_up(wx)}
        sums["wxx"] = sums["wx"] if is_share else self.add_up(wx * x)
        if self.weights is None:
            return sums
        sums["wwx"] = sums["WX"] = self.add_up(self.weights * wx)
        sums["wwxx"] = sums["XX"] = sums["wwx"] if is_share else self.add_up(wx**2)
        if self.clusters is not None:
            sums["WX"] = self.add_up(wx * self.cluster_weights)
            sums["XX"] = self.add_up(wx * self._cluster_totals(wx))
        return sums

    def _cluster_totals(self, values: Data) -> Data:
        if self.clusters is None:
            return values
        return np.bincount(self.clusters, values)[self.clusters]


def pool(sums: Columns, is_complete: Bools, labels: Ints | None = None) -> Columns:
    """Return the sums over all complete cells, or over those of each cell's label.

    The incomplete cells are left out, so that they have no say in any gap.
    """
    if labels is None:
        return {term: column[is_complete].sum() for term, column in sums.items()}
    return {
        term: np.bincount(labels, column * is_complete)[labels]
        for term, column in sums.items()
    }


def summarize(
    sums: Columns,
    pooled: Columns,
    heaviest: float,
    seen: tuple[Data, Data] = (0, 1),
    ceiling: int = 1,
    floor: int = 0,
) -> Columns:
    """Return each cell's mean, and what `limits` needs. Without rows, it is NaN.

    The values lie from `floor` to `ceiling`, and `seen` is the range that they took.
    The `pooled` sums show how the weights go with the values, and `heaviest` is the
    largest weight of all.
    """
    smallest = np.maximum(seen[0] - _UNSEEN_REACH, floor)
    largest = np.minimum(seen[1] + _UNSEEN_REACH, ceiling)
    with np.errstate(invalid="ignore"):
        means = sums["wx"] / sums["w"]
        variances = sums["wxx"] / sums["w"] - means**2
    # Rounding can leave the variance of equal values just beside 0.
    variances[variances < 1e-12 * means**2] = 0

    counts = n_rows = n_clusters = sums["n"]
    if "ww" in sums:
        residuals = sums["XX"] - 2 * means * sums["WX"] + means**2 * sums["WW"]
        unseen = _unseen_weights(sums, pooled, heaviest, seen)
        survey = proportions.SurveySums(
            sums["w"], sums["ww"], sums["WW"], residuals, *unseen
        )
        deviations = np.maximum(means - smallest, largest - means)
        counts = proportions.count_by_variance(variances, deviations, survey)
        n_rows = proportions.kish_count(sums["w"], sums["ww"])
        n_clusters = proportions.kish_count(sums["w"], sums["WW"])
    return {
        "value": means,
        "variance": variances,
        "effective_count": counts,
        "kish_rows": n_rows,
        "kish_clusters": n_clusters,
        "smallest": smallest,
        "largest": largest,
        "floor": floor,
        "ceiling": ceiling,
    }


def _unseen_weights(
    sums: Columns, pooled: Columns, heaviest: float, seen: tuple[Data, Data]
) -> tuple[Floats, Floats]:
    """Return `heaviest` and `heavier_by` of `SurveySums`, for each cell.

    A small cell often lacks its rare heavy rows, and can't show that by itself. So its
    own weights are raised by the design effect in all rows.
    """
    with np.errstate(invalid="ignore"):
        means = pooled["wx"] / pooled["w"]
        # The sums of w * residual², and of (w * residual)².
        squares = pooled["wxx"] - means * pooled["wx"]
        weighted = pooled["wwxx"] - 2 * means * pooled["wwx"] + means**2 * pooled["ww"]
        # One more row, heavy and deviant. Without it, an outcome that is too rare to
        # be seen would seem to have no tie to the weights. The pooled cells have the
        # narrowest of the ranges seen.
        deviations = np.maximum(means - np.max(seen[0]), np.min(seen[1]) - means)
        extra = heaviest * np.maximum(deviations, 1) ** 2
        typical = (weighted + heaviest * extra) / (squares + extra)

        design_effect = typical / (pooled["w"] / pooled["n"])
        beyond_kish = typical / (pooled["ww"] / pooled["w"])
        by_mean = design_effect * sums["w"] / sums["n"]
        by_kish = beyond_kish * sums["ww"] / sums["w"]
    unseen = np.fmax(sums["heaviest"], np.maximum(by_mean, by_kish))
    # No cell is worth less than one row.
    return np.minimum(unseen, sums["w"]), np.fmax(beyond_kish, 1)


def limits(
    estimates: Data, alpha: float = ALPHA, times_the_rows: float = 1
) -> tuple[Floats, Floats]:
    """Return the intervals of some estimates of one quantity, as arrays or records.

    With `times_the_rows`, they are those that more rows of the same kind would give.
    """
    risk = alpha / 2
    counts = times_the_rows * estimates["effective_count"]
    n_rows = times_the_rows * estimates["kish_rows"]
    n_clusters = times_the_rows * estimates["kish_clusters"]
    if np.any(n_clusters < n_rows):
        counts = proportions.allow_for_few_clusters(counts, n_rows, n_clusters, risk)
    if np.any(estimates["ceiling"] - estimates["floor"] > 1):
        return _limits_of_sizes(estimates, counts, risk)

    # The beta quantile is slow, and small cells mostly repeat each other. A complex
    # number holds each pair, because `np.unique(..., axis=0)` is slow too.
    pairs, position = np.unique(estimates["value"] + 1j * counts, return_inverse=True)
    low = proportions.lower_limit(pairs.real, pairs.imag, risk)
    high = proportions.upper_limit(pairs.real, pairs.imag, risk)
    return low[position], high[position]


def _limits_of_sizes(
    estimates: Data, counts: Floats, risk: float
) -> tuple[Floats, Floats]:
    """Return each t limit as if the cell had one more row, of an extreme size.

    Sizes are skewed. A small cell often lacks its rare large sets, and then both its
    mean and its variance are too low for a plain t interval. So it is with changes,
    which are 0 in most rows.
    """
    # With the extra row, a cell's count is its degrees of freedom.
    degrees, position = np.unique(counts, return_inverse=True)
    t = -special.stdtrit(degrees, risk)[position]
    weight = 1 / (counts + 1)

    def limit(extreme: Floats, sign: int) -> Floats:
        deviations = extreme - estimates["value"]
        means = estimates["value"] + weight * deviations
        variances = (1 - weight) * (estimates["variance"] + weight * deviations**2)
        margins = t * np.sqrt(variances / counts)
        return np.clip(means + sign * margins, estimates["floor"], estimates["ceiling"])

    return limit(estimates["smallest"], -1), limit(estimates["largest"], 1)


def is_absent(shares: Data, alpha: float, times_the_rows: float = 1) -> Bools:
    """Tell which shares are 0 in so many rows that they are shown to be tiny."""
    # The exact upper limit of a share of 0 needs no beta quantile.
    high = 1 - (alpha / 2) ** (1 / (times_the_rows * shares["effective_count"]))
    return (shares["value"] == 0) & (high < _ABSENT)
