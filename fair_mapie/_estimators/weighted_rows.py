"""The user's rows and their weights. A row of weight 0 is dropped before all else."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.model_selection import PredefinedSplit, check_cv

from fair_mapie._compat import count_rows, take_param_rows
from fair_mapie._inputs import encode_groups, factorize, take_rows
from fair_mapie._inputs.weights import read_weights, relative_weights
from fair_mapie._typing import Bools, Data, Floats, Ints


@dataclass(frozen=True)
class WeightedRows:
    """What the user passed for each row that stands for somebody."""

    X: Data
    y: Data
    sensitive_features: Data
    groups: Data
    weights: Floats | None = None
    # For each of the user's rows, whether it is here. None if all are.
    is_kept: Bools | None = None

    @classmethod
    def read(
        cls, X: Data, y: Data, features: Data, groups: Data, sample_weight: Data
    ) -> Self:
        """Check the weights. `features` is None where the attributes aren't used."""
        if sample_weight is None:
            return cls(X, y, features, groups)
        n_rows = count_rows(X)
        weights = read_weights(sample_weight, n_rows)
        if weights.all():
            return cls(X, y, features, groups, weights)

        kept = np.flatnonzero(weights)
        if features is not None:
            features = encode_groups(features, n_rows, allow_missing=True)
            features = features.take(kept).without_empty()
        return cls(
            X=take_rows(X, kept),
            y=_take(y, kept, n_rows, "y"),
            sensitive_features=features,
            groups=_take(groups, kept, n_rows, "groups"),
            weights=weights[kept],
            is_kept=weights > 0,
        )

    @property
    def design(self) -> list[str]:
        """Of "groups" and "sample_weight", those that make a difference."""
        names = []
        if self.groups is not None:
            people, distinct = factorize(self.groups, "groups")
            if len(distinct) < len(people):
                names.append("groups")
        if self.is_kept is not None or relative_weights(self.weights) is not None:
            names.append("sample_weight")
        return names

    def keep_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Drop the same rows from the arguments of a model's `fit`."""
        if self.is_kept is None:
            return params
        return take_param_rows(self.is_kept, params, np.flatnonzero(self.is_kept))

    def keep_splits(self, cv: Any) -> Any:
        """Drop the same rows from a `cv` that lists the user's rows."""
        lists_rows = np.iterable(cv) or isinstance(cv, PredefinedSplit)
        if self.is_kept is None or not lists_rows:
            return cv
        positions = np.where(self.is_kept, self.is_kept.cumsum() - 1, -1)
        splits = []
        for sides in check_cv(cv).split():
            renumbered = [positions[side] for side in sides]
            splits.append(tuple(side[side >= 0] for side in renumbered))
        return splits


def _take(values: Data, kept: Ints, n_rows: int, name: str) -> Data:
    if values is None:
        return None
    if count_rows(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {count_rows(values)}.")
    return take_rows(values, kept)
