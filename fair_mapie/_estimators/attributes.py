"""From users' protected attributes to the group numbers that a partition reads."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from fair_mapie._inputs import Groups, choose_groups, encode_groups, preview
from fair_mapie._typing import Data, Ints
from fair_mapie.partitions import BasePartition
from fair_mapie.partitions._base import intersects, is_blind


def read_attributes(
    partition: BasePartition,
    n_rows: int,
    sensitive_features: Data,
    X: Data = None,
    sensitive_columns: Data = None,
) -> Groups | None:
    """Encode the groups for calibration, if the partition uses them."""
    if not partition.uses_groups:
        return None
    features = choose_groups(X, sensitive_features, sensitive_columns)
    groups = encode_attributes(partition, n_rows, features)
    for attribute in [groups] if intersects(partition) else groups.apart():
        attribute.check_not_identifier()
    return groups


def encode_attributes(partition: BasePartition, n_rows: int, features: Data) -> Groups:
    """Encode the groups that a partition needs, or say how to pass them."""
    if features is not None:
        return encode_groups(features, n_rows)
    when = "" if is_blind(partition) else ", and at prediction"
    message = (
        f"The partition {partition!r} needs each row's group in fit or "
        f"conformalize{when}. Pass sensitive_features, or give "
        "FairConformalClassifier its sensitive_columns and fit again."
    )
    if partition.get_params().get("blind") is False:
        message += " With blind=True, prediction needs no groups."
    raise ValueError(message)


@dataclass(frozen=True)
class GroupIndex:
    """The groups that calibration knew, numbered in one sequence. It holds no rows."""

    known: Groups
    # The known groups of each attribute, if they are taken apart. Otherwise `known`.
    attributes: list[Groups]

    @classmethod
    def of(cls, groups: Groups, partition: BasePartition) -> "GroupIndex":
        """Number the groups as the partition takes them."""
        known = groups.take(slice(0))
        return cls(known, [known] if intersects(partition) else known.apart())

    @property
    def keys(self) -> list[Any]:
        """The groups' names, in the order of their numbers."""
        if len(self.attributes) == 1:
            return self.known.keys
        return [(own.names[0], key) for own in self.attributes for key in own.keys]

    def locate(self, groups: Groups, allow_unknown: bool = False) -> tuple[Ints, Ints]:
        """Return the rows' numbers as in `Calibration`, and rows of unknown groups."""
        given = [groups] if len(self.attributes) == 1 else groups.apart(self.known)
        columns, unknown_rows = [], []
        for own, known in zip(given, self.attributes, strict=True):
            codes = own.codes_in(known)
            unknown = np.flatnonzero(codes < 0)
            if len(unknown) and not allow_unknown:
                raise ValueError(_describe_unknown(own, known, unknown))
            # Any group will do, since these rows get full sets.
            codes[unknown] = 0
            columns.append(codes)
            unknown_rows.append(unknown)
        return self._in_one_sequence(columns), np.concatenate(unknown_rows)

    def _in_one_sequence(self, columns: list[Ints]) -> Ints:
        if len(columns) == 1:
            return columns[0]
        sizes = [len(attribute.keys) for attribute in self.attributes]
        starts = [0, *accumulate(sizes[:-1])]
        numbers = np.column_stack(columns)
        numbers += starts
        return numbers


def _describe_unknown(groups: Groups, known: Groups, rows: Ints) -> str:
    names = [groups.keys[code] for code in np.unique(groups.codes[rows])]
    return (
        f"sensitive_features holds {preview(names)}, but the known groups are "
        f"{preview(known.keys)}. Calibrate on rows of every group, or set "
        "handle_unknown='full_set' and fit again."
    )
