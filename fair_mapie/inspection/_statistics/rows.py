"""The rows that an audit reads, as arrays."""

from dataclasses import dataclass, replace
from typing import Self

from fair_mapie._inputs import (
    Groups,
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


@dataclass(frozen=True)
class AuditRows:
    """Each row's set and truth, its groups, its control stratum and its person.

    `attributes` holds the intersection alone, or else each attribute's own groups.
    """

    outcomes: Outcomes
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
        _check_not_dask(inputs)
        check_aligned(**inputs)

        outcomes = Outcomes.read(y_true, y_pred, labels)
        n_rows = len(outcomes.mask)
        if n_rows == 0:
            raise ValueError("y_pred has no rows, so there is nothing to measure.")
        intersection = encode_groups(sensitive_features, n_rows)
        return cls(
            outcomes=outcomes,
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

    def true_labels(self) -> Groups:
        """Return each row's true label, as a position among the sets' labels."""
        if self.outcomes.y is None or self.outcomes.labels is None:
            raise ValueError("A breakdown by true label needs y_true; got None.")
        return Groups(self.outcomes.y, self.outcomes.labels, (LABEL_LEVEL,))

    def without_control(self) -> Self:
        """Return the same rows, all in one stratum."""
        return replace(self, control=None)


def _check_not_dask(inputs: dict[str, Data]) -> None:
    for name, data in inputs.items():
        if is_lazy(data):
            raise TypeError(
                f"{name} is a Dask collection, which only the functions of "
                "fair_mapie.metrics take. Compute one frame with all the columns, or "
                "a sample of it, and predict on that."
            )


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
