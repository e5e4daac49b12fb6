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
from fair_mapie._inputs.people import count_people, read_people
from fair_mapie._typing import Data, Ints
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
    """Each row's set and truth, its groups, its control stratum and its person.

    `attributes` holds the intersection alone, or else each attribute's own groups.
    """

    outcomes: Outcomes
    decided: Decided
    attributes: list[Groups]
    control: Groups | None
    people: Ints | None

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
    ) -> Self:
        """Check the arguments of `audit`, and convert them."""
        check_option(intersect, "intersect", [True, False])
        inputs = {
            "y_true": y_true,
            "y_pred": y_pred,
            "sensitive_features": sensitive_features,
            "control_features": control_features,
            "groups": groups,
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
        intersection = encode_groups(sensitive_features, n_rows)
        return cls(
            outcomes=outcomes,
            decided=_find_decided(outcomes),
            attributes=[intersection] if intersect else intersection.apart(),
            control=_read_control(control_features, n_rows),
            people=_read_people(groups, intersection),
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
        """Return each row's true label, as a position among the sets' labels."""
        if self.outcomes.y is None or self.outcomes.labels is None:
            raise ValueError("A breakdown by true label needs y_true; got None.")
        return Groups(self.outcomes.y, self.outcomes.labels, (LABEL_LEVEL,))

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
    return Outcomes(
        y=None if outcomes.y is None else new_column[outcomes.y],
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
    return encode_groups(control_features, n_rows, "control_features")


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
