"""The rows that an audit reads, as arrays."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fair_mapie._inputs import (
    Groups,
    category_order,
    check_aligned,
    check_option,
    encode_groups,
    is_lazy,
)
from fair_mapie._inputs.labels import describe_unknown, warn_of_new_labels
from fair_mapie._inputs.people import count_people, read_people, take
from fair_mapie._inputs.weights import read_weights, relative_weights
from fair_mapie._typing import Data, Floats, Ints
from fair_mapie.inspection._statistics.unanswered import (
    check_missing,
    warn_of_unanswered,
    with_one_missing_key,
)
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import Outcomes

LABEL_LEVEL = "true_label"
DECISION_LEVEL = "decision"


class Decided(NamedTuple):
    """The rows whose set has exactly one label, and the position of that label."""

    rows: Ints
    labels: Ints


@dataclass(frozen=True)
class AuditRows:
    """Each row's set and truth, its groups, its control stratum, person and weight.

    `attributes` holds the intersection alone, or else each attribute's own groups. In
    each, and in `control`, the rows that lack a value share the last key. Rows of
    weight 0 are gone, and `weights` is None if the others are equal.
    """

    outcomes: Outcomes
    decided: Decided
    attributes: list[Groups]
    control: Groups | None
    people: Ints | None
    weights: Floats | None

    @classmethod
    def read(
        cls,
        y_true: Data,
        y_pred: Data,
        sensitive_features: Data,
        labels: Data,
        intersect: bool = True,
        control_features: Data = None,
        groups: Data = None,
        sample_weight: Data = None,
        warn: bool = True,
    ) -> Self:
        """Check the arguments of `audit`, and convert them."""
        check_option(intersect, "intersect", [True, False])
        inputs = {
            "y_true": y_true,
            "y_pred": y_pred,
            "sensitive_features": sensitive_features,
            "control_features": control_features,
            "groups": groups,
            "sample_weight": sample_weight,
        }
        check_not_dask(inputs)
        check_aligned(**inputs)

        outcomes = Outcomes.read(y_true, y_pred, labels)
        order = category_order(y_true) or category_order(labels)
        if order:
            outcomes = _in_label_order(outcomes, order)
        n_rows = len(outcomes.mask)
        if n_rows == 0:
            raise ValueError("y_pred has no rows, so there is nothing to measure.")
        intersection = encode_groups(sensitive_features, n_rows, allow_missing=True)
        control = _read_control(control_features, n_rows)
        people = _read_people(groups, intersection)

        weights = None if sample_weight is None else read_weights(sample_weight, n_rows)
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            outcomes = outcomes.take(kept)
            intersection = intersection.take(kept)
            control = None if control is None else control.take(kept)
            people = take(people, kept)
            weights = weights[kept]

        check_missing(intersection, intersect, control)
        share_of_new = outcomes.share_of_new(weights)
        if share_of_new == 1:
            known = outcomes.labels or []
            raise ValueError(describe_unknown(outcomes.new_labels, known, "y_true"))
        if warn:
            warn_of_unanswered(intersection, intersect, control)
            warn_of_new_labels(outcomes.new_labels, share_of_new, "y_true")

        attributes = [intersection] if intersect else intersection.apart()
        return cls(
            outcomes=outcomes,
            decided=_find_decided(outcomes),
            attributes=[with_one_missing_key(attribute) for attribute in attributes],
            control=None if control is None else with_one_missing_key(control),
            people=people,
            weights=relative_weights(weights),
        )

    @property
    def n_rows(self) -> int:
        return len(self.outcomes.mask)

    @property
    def has_truth(self) -> bool:
        return self.outcomes.y is not None

    @property
    def labels(self) -> list[Any]:
        """The label of each column, or a text with its position if nothing names it."""
        if self.outcomes.labels is None:
            # A bare number would be taken for the label, which may be another number.
            return [f"column {i}" for i in range(self.outcomes.mask.shape[1])]
        return self.outcomes.labels

    def true_labels(self) -> Groups:
        """Return each row's true label, among the sets' labels and then the new."""
        if self.outcomes.y is None or self.outcomes.labels is None:
            raise ValueError("A breakdown by true label needs y_true; got None.")
        keys = [*self.outcomes.labels, *self.outcomes.new_labels]
        return Groups(self.outcomes.y, keys, (LABEL_LEVEL,))

    def without_control(self) -> Self:
        """Return the same rows, all in one stratum."""
        return replace(self, control=None)


def check_not_dask(inputs: dict[str, Data]) -> None:
    """Refuse a Dask collection among the named inputs, before it is computed."""
    for name, data in inputs.items():
        if is_lazy(data):
            raise TypeError(
                f"{name} is a Dask collection, which only the functions of "
                "fair_mapie.metrics take. Compute one frame with all the columns, or "
                "a sample of it, and predict on that."
            )


def _in_label_order(outcomes: Outcomes, order: list[Any]) -> Outcomes:
    """Put the columns in the order of the categories, and any others after them."""
    labels = outcomes.labels
    if labels is None or labels == order:
        return outcomes
    column_of = {label: column for column, label in enumerate(labels)}
    ordered = [column_of.pop(label) for label in order if label in column_of]
    columns = [*ordered, *column_of.values()]
    new_column = np.argsort(columns)  # The inverse permutation.
    codes_of_new_labels = len(labels) + np.arange(len(outcomes.new_labels))
    new_code = np.concatenate([new_column, codes_of_new_labels])
    return replace(
        outcomes,
        y=None if outcomes.y is None else new_code[outcomes.y],
        mask=np.take(outcomes.mask, columns, axis=1),
        labels=[labels[column] for column in columns],
    )


def _find_decided(outcomes: Outcomes) -> Decided:
    rows = np.flatnonzero(outcomes.sizes == 1)
    # Each of these sets has one True, so its place in its row is the label.
    places = np.flatnonzero(np.take(outcomes.mask, rows, axis=0))
    first_places = np.arange(len(rows)) * outcomes.mask.shape[1]
    return Decided(rows, labels=places - first_places)


def _read_control(control_features: Data, n_rows: int) -> Groups | None:
    if control_features is None:
        return None
    if isinstance(control_features, str):
        raise ValueError(
            f"control_features must hold each row's value; got {control_features!r}. "
            "Pass the column itself."
        )
    return encode_groups(
        control_features, n_rows, "control_features", allow_missing=True
    )


def _read_people(groups: Data, sensitive: Groups) -> Ints | None:
    people = read_people(groups, n_rows=len(sensitive.codes))
    if people is not None and _repeats_the_groups(people, sensitive):
        raise ValueError(
            "groups repeats sensitive_features, so each group would count as one "
            "person. It names the person behind each row: pass an ID, or None."
        )
    return people


def _repeats_the_groups(people: Ints, sensitive: Groups) -> bool:
    """Tell whether the people are just the sensitive groups over again."""
    n_rows = len(people)
    n_people = count_people(people, n_rows)
    # With a single row each, they may well be people.
    if n_people != len(sensitive.keys) or n_people == n_rows:
        return False
    people_in_groups = Cells.from_rows(groups=people, strata=sensitive.codes)
    return len(people_in_groups.counts) == n_people
