"""The rows that an audit reads, as arrays."""

from dataclasses import dataclass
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
        check_option(intersect, "intersect", [True, False])
        inputs = {
            "y_true": y_true,
            "y_pred": y_pred,
            "sensitive_features": sensitive_features,
            "control_features": control_features,
            "groups": groups,
        }
        if lazy := [name for name, data in inputs.items() if is_lazy(data)]:
            raise TypeError(
                f"{lazy[0]} is a Dask collection, which only the functions of "
                "fair_mapie.metrics take. Compute one frame with all the columns, or "
                "a sample of it, and predict on that."
            )
        check_aligned(**inputs)
        outcomes = Outcomes.read(y_true, y_pred, labels)
        if not (n_rows := len(outcomes.mask)):
            raise ValueError("y_pred has no rows, so there is nothing to measure.")
        encoded = encode_groups(sensitive_features, n_rows)
        return cls(
            outcomes,
            [encoded] if intersect else encoded.apart(),
            _read_control(control_features, n_rows),
            _read_people(groups, encoded),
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
    if (people := read_people(groups, n_rows := len(sensitive.codes))) is None:
        return None
    if (n_people := count_people(people, n_rows)) == len(sensitive.keys) < n_rows:
        pairs = Cells.from_rows(people, sensitive.codes)
        if len(pairs.counts) == n_people:
            raise ValueError(
                "groups repeats sensitive_features, so each group would count as one "
                "person. It names the person behind each row: pass an ID, or None."
            )
    return people
