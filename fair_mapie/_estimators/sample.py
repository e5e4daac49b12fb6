"""Labelled rows as arrays: all that calibration knows of them but the probabilities."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fair_mapie._estimators.weighted_rows import WeightedRows
from fair_mapie._inputs import Groups, category_order, encode_labels
from fair_mapie._inputs.labels import encode_truth, warn_of_new_labels
from fair_mapie._inputs.people import read_people, take_people
from fair_mapie._inputs.weights import relative_weights
from fair_mapie._typing import Bools, Data, Floats, Ints


@dataclass(frozen=True)
class Sample:
    """Each row's label, groups, person and weight."""

    # Positions in `classes`. Those of new labels lie past its end.
    y: Ints
    classes: np.ndarray[Any, Any]
    # The order of the labels, if y was an ordered categorical.
    label_order: list[Any] | None
    people: Ints | None
    # These two are as in `Calibration`.
    weights: Floats | None
    may_balance: bool = False
    # Whether a recalibration may give each class terms of its own. Those can memorize
    # a person, or a stretch of time, whose other rows set the thresholds.
    per_class: bool = False
    # None if the partition doesn't use them.
    attributes: Groups | None = None

    @classmethod
    def read(cls, rows: WeightedRows, classes: Data) -> Self:
        """Encode the user's `y`, `groups` and weights."""
        codes, new = encode_truth(rows.y, classes)
        if rows.weights is not None and len(rows.weights) != len(codes):
            raise ValueError(f"X has {len(rows.weights)} rows, but y has {len(codes)}.")
        if new:
            share = np.average(codes >= len(classes), weights=rows.weights)
            warn_of_new_labels(new, float(share), "y")
        people = read_people(rows.groups, len(codes))
        weights = relative_weights(rows.weights)
        return cls(codes, classes, category_order(rows.y), people, weights)

    @property
    def is_new(self) -> Bools | None:
        """The rows whose label the model doesn't know, if there are any."""
        if self.y.max(initial=0) < len(self.classes):
            return None
        return self.y >= len(self.classes)

    @property
    def ordered_classes(self) -> Data:
        """The classes, as an ordered categorical if their order is known."""
        if self.label_order is None or not set(self.classes) <= set(self.label_order):
            return self.classes
        return pd.Categorical(self.classes, categories=self.label_order, ordered=True)

    def take(self, rows: Ints) -> Self:
        """Keep some rows."""
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self,
            y=self.y[rows],
            people=take_people(self.people, rows),
            weights=relative_weights(weights),
            attributes=None if self.attributes is None else self.attributes.take(rows),
        )

    def with_classes(self, classes: np.ndarray[Any, Any]) -> Self:
        """Number the labels as the columns of a model that knows them all."""
        columns = encode_labels(self.classes, classes)
        return replace(self, y=columns[self.y], classes=classes)
