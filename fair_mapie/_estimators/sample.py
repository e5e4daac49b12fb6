"""Labelled rows as arrays: all that calibration knows of them but the probabilities."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.model_selection import PredefinedSplit, check_cv

from fair_mapie._compat import count_rows
from fair_mapie._inputs.columns import check_spellings
from fair_mapie._inputs.containers import category_order, take_rows
from fair_mapie._inputs.groups import Groups
from fair_mapie._inputs.labels import (
    check_classes,
    encode_truth,
    locate_labels,
    read_labels,
    warn_of_new_labels,
)
from fair_mapie._inputs.people import count_people, read_people, take
from fair_mapie._inputs.weights import read_weights, relative_weights
from fair_mapie._typing import Data, Floats, Ints


@dataclass
class Metadata:
    """What the user passed for each row, beside X and y."""

    sensitive_features: Data
    groups: Data
    sample_weight: Data


@dataclass(frozen=True)
class Sample:
    """Each row's label, groups, person and weight. Rows of weight 0 are left out."""

    # Positions in `classes`. Those of new labels lie past its end.
    y: Ints
    classes: Data
    # The order of the labels, if y was an ordered categorical.
    label_order: list[Any] | None
    # None if nothing uses them.
    attributes: Groups | None
    people: Ints | None
    weights: Floats | None
    # The positions of these rows among the user's, if any were left out.
    kept: Ints | None
    # Of "groups" and "sample_weight", the arguments that make a difference.
    design: list[str]

    def take(self, rows: Ints) -> Self:
        """Keep some rows."""
        return replace(
            self,
            y=self.y[rows],
            attributes=None if self.attributes is None else self.attributes.take(rows),
            people=take(self.people, rows),
            weights=relative_weights(take(self.weights, rows)),
        )

    def with_classes(self, classes: Data) -> Self:
        """Number the labels as the columns of a model that knows them all."""
        columns, _ = encode_truth(self.classes, classes)
        return replace(self, y=columns[self.y], classes=classes)


def read_sample(
    n_rows: int,
    y: Data,
    attributes: Groups | None,
    groups: Data,
    sample_weight: Data,
    classes: Data = None,
    allow_missing: bool = False,
) -> Sample:
    """Encode the user's rows. By default, the classes are those of `y`.

    With `allow_missing` and `classes`, a missing label counts as a new one.
    """
    for name, values in {"y": y, "groups": groups}.items():
        if values is not None and np.iterable(values) and count_rows(values) != n_rows:
            raise ValueError(
                f"X has {n_rows} rows, but {name} has {count_rows(values)} rows. Give "
                "one value for each."
            )

    weights = None if sample_weight is None else read_weights(sample_weight, n_rows)
    kept = None
    if weights is not None and not weights.all():
        kept = np.flatnonzero(weights)
        y, groups, weights = keep(y, kept), keep(groups, kept), weights[kept]
        if attributes is not None:
            attributes = attributes.take(kept).without_empty()

    known = [] if classes is None else check_classes(classes, "The model's classes_")
    found_codes, found = read_labels(y, "y", known, is_needed=not allow_missing)
    if classes is None:
        classes = known = found
        if found_codes.min(initial=0) < 0:
            raise ValueError(
                "y has missing values, which can't train a model. Don't drop them from "
                "calibration, or the caps would hold only for the cases with outcomes. "
                "Train the model yourself on the rows that have one, and pass it in a "
                "FrozenEstimator, with all other rows."
            )
        # Case often tells classes apart: letters, genotypes, chemical symbols.
        check_spellings(classes, "y", fold_case=False)
    positions, new = locate_labels(found, known, "y")
    codes = np.append(positions, len(known))[found_codes]
    if new:
        share = np.average((codes >= len(known)) & (found_codes >= 0), weights=weights)
        warn_of_new_labels(new, float(share), "y")
    people = read_people(groups, len(codes))
    weights = relative_weights(weights)

    design = ["groups"] if count_people(people, len(codes)) < len(codes) else []
    if weights is not None or kept is not None:
        design.append("sample_weight")
    order = category_order(y)
    return Sample(codes, classes, order, attributes, people, weights, kept, design)


def keep(values: Data, kept: Ints | None) -> Data:
    """Leave the rows of weight 0 out of one of the user's arguments."""
    return values if kept is None or values is None else take_rows(values, kept)


def keep_in_splits(cv: Any, kept: Ints, n_rows: int) -> Any:
    """Leave them out of a `cv` that lists the user's rows."""
    if not np.iterable(cv) and not isinstance(cv, PredefinedSplit):
        return cv
    positions = np.full(n_rows, -1)
    positions[kept] = np.arange(len(kept))
    splits = []
    for sides in check_cv(cv).split():
        renumbered = [positions[side] for side in sides]
        splits.append(tuple(side[side >= 0] for side in renumbered))
    return splits
