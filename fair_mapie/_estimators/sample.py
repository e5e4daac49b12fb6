"""Labelled rows as arrays: all that calibration knows of them but the probabilities."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fair_mapie._inputs import Groups, category_order, encode_labels
from fair_mapie._inputs.people import read_people, take_people
from fair_mapie._typing import Data, Ints


@dataclass(frozen=True)
class Sample:
    """Each row's label, groups and person."""

    # Positions in `classes`.
    y: Ints
    classes: np.ndarray[Any, Any]
    # The order of the labels, if y was an ordered categorical.
    label_order: list[Any] | None
    people: Ints | None
    # None if the partition doesn't use them.
    attributes: Groups | None = None

    @classmethod
    def read(cls, y: Data, classes: Data, groups: Data) -> Self:
        """Encode the user's `y` and `groups`."""
        codes = encode_labels(y, classes)
        return cls(codes, classes, category_order(y), read_people(groups, len(codes)))

    @property
    def ordered_classes(self) -> Data:
        """The classes, as an ordered categorical if their order is known."""
        if self.label_order is None or not set(self.classes) <= set(self.label_order):
            return self.classes
        return pd.Categorical(self.classes, categories=self.label_order, ordered=True)

    def take(self, rows: Ints) -> Self:
        """Keep some rows."""
        return replace(
            self,
            y=self.y[rows],
            people=take_people(self.people, rows),
            attributes=None if self.attributes is None else self.attributes.take(rows),
        )

    def with_classes(self, classes: np.ndarray[Any, Any]) -> Self:
        """Number the labels as the columns of a model with these `classes`."""
        columns = encode_labels(self.classes, classes)
        return replace(self, y=columns[self.y], classes=classes)
