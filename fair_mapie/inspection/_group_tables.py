"""One pass over the rows, and the tables by group that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fair_mapie._inputs import (
    Groups,
    check_aligned,
    count_labels,
    encode_groups,
    read_truth_and_sets,
)
from fair_mapie._typing import Bools, Data, Ints
from fair_mapie.inspection._intervals import (
    ALPHA,
    Estimates,
    Rates,
    Sizes,
    gap_interval,
    gap_p_value,
)

MAX_GROUPS = 1_000


def read_rows(
    y_true: Data, y_pred: Data, sensitive_features: Data, labels: Data
) -> tuple[Ints, Bools, list[Any], Groups]:
    """Return each true label's column, the mask, its columns' labels and the groups."""
    check_aligned(y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features)
    y, mask, classes = read_truth_and_sets(y_true, y_pred, labels)
    return y, mask, classes, encode_groups(sensitive_features, len(y))


@dataclass(frozen=True)
class GroupCounts:
    """For each group, the number of sets that cover, and the number of each size."""

    groups: Groups
    covered: Ints
    sizes: Ints

    @classmethod
    def from_rows(
        cls, y_true: Data, y_pred: Data, sensitive_features: Data, labels: Data
    ) -> Self:
        y, mask, _, groups = read_rows(y_true, y_pred, sensitive_features, labels)
        n_groups, n_sizes = len(groups.keys), max(mask.shape[1], 1) + 1
        if not 0 < n_groups <= MAX_GROUPS:
            raise ValueError(
                f"sensitive_features has {n_groups:,} groups; the limits are 1 and "
                f"{MAX_GROUPS:,}. For an ID or a fine column, pass a coarser one."
            )
        covered = np.bincount(
            groups.codes[mask[np.arange(len(y)), y]], minlength=n_groups
        )
        cells = groups.codes * n_sizes + count_labels(mask)
        sizes = np.bincount(cells, minlength=n_groups * n_sizes)
        return cls(groups.take(slice(0)), covered, sizes.reshape(n_groups, n_sizes))

    @cached_property
    def estimates(self) -> dict[str, Estimates]:
        counts = self.sizes.sum(axis=1)
        return {
            "set_size": Sizes(self.sizes),
            "coverage": Rates(self.covered, counts),
            "singleton_rate": Rates(self.sizes[:, 1], counts),
        }

    def by_group(self) -> pd.DataFrame:
        table = pd.DataFrame({"count": self.sizes.sum(axis=1)}, index=self.groups.index)
        for column, name in [("coverage", "coverage"), ("mean_set_size", "set_size")]:
            table[column] = self.estimates[name].means
            low, high = self.estimates[name].interval(ALPHA)
            table[f"{column}_ci_low"], table[f"{column}_ci_high"] = low, high
        table["singleton_rate"] = self.estimates["singleton_rate"].means
        table["empty_set_rate"] = self.sizes[:, 0] / table["count"]
        return table

    def size_counts(self) -> pd.DataFrame:
        return pd.DataFrame(self.sizes, self.groups.index).rename_axis(columns="size")

    def gaps(self) -> pd.DataFrame:
        keys = self.groups.keys
        if len(keys) < 2:
            raise ValueError(
                f"sensitive_features has only the group {keys[0]!r}; a gap needs two."
            )
        rows = []
        for estimates in self.estimates.values():
            lowest, *_, highest = np.argsort(estimates.means, kind="stable")
            low, high, (higher, lower) = gap_interval(estimates)
            rows.append(
                {
                    "difference": np.ptp(estimates.means),
                    "ci_low": low,
                    "ci_high": high,
                    "p_value": gap_p_value(estimates),
                    "lowest_group": keys[lowest],
                    "highest_group": keys[highest],
                    "clearest_pair": (keys[higher], keys[lower]),
                }
            )
        return pd.DataFrame(rows, index=list(self.estimates))
