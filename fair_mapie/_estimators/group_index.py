"""From users' attributes to the group numbers that a partition reads."""

import warnings
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from fair_mapie._core.candidates import Candidates
from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.groups import Groups, check_answered
from fair_mapie._typing import Bools, Data, Ints
from fair_mapie.exceptions import MissingAttributeWarning
from fair_mapie.partitions import BasePartition

# A row that lacks several attributes is tried in each combination of their groups.
MAX_COMBINATIONS = 1000
MAX_SPARSE_GROUPS = 1000


def read_attributes(partition: BasePartition, features: Data, n_rows: int) -> Groups:
    """Encode the groups that a partition needs, or say how to pass them."""
    if features is not None:
        return encode_groups(features, n_rows, allow_missing=True)
    when = "" if partition.blind else ", and at prediction"
    message = (
        f"The partition {partition!r} needs each row's group in fit or "
        f"conformalize{when}. Pass sensitive_features, or give "
        "FairConformalClassifier its sensitive_columns and fit again."
    )
    if partition.get_params().get("blind") is False:
        message += " With blind=True, prediction needs no groups."
    raise ValueError(message)


def check_attributes(groups: Groups, intersect: bool) -> None:
    """Refuse attributes that make no groups, or one for nearly every row."""
    check_answered(groups, intersect)
    for attribute in [groups] if intersect else groups.apart():
        n_groups, n_rows = len(attribute.keys), len(attribute.codes)
        if n_groups > max(MAX_SPARSE_GROUPS, n_rows / 2):
            raise ValueError(
                f"sensitive_features has {n_groups:,} groups in {n_rows:,} rows, which "
                f"looks like an ID column. The limit is {MAX_SPARSE_GROUPS:,} groups, "
                "or half the rows if that is more. Pass a coarser column."
            )


class GroupIndex:
    """The groups that calibration knew, numbered in one sequence. It holds no rows.

    Each attribute's groups come in turn, or those of their intersection. If some rows
    lack the attribute, they form a last group, named None.
    """

    def __init__(self, groups: Groups, intersect: bool) -> None:
        self.known = groups.take(slice(0))
        # Each attribute's groups, without None.
        self._attributes: list[Groups] = []
        # The first number of each attribute, and the end of the last.
        self._starts = [0]
        self.keys: list[Any] = []
        parts = [groups] if intersect else groups.apart()
        for part in parts:
            is_complete = part.is_complete
            keys = [part.keys[i] for i in np.flatnonzero(is_complete)]
            self._attributes.append(replace(part.take(slice(0)), keys=keys))
            if not is_complete[part.codes].all():
                keys = [*keys, None]
            self.keys += [(part.names[0], k) for k in keys] if len(parts) > 1 else keys
            self._starts.append(len(self.keys))

    def locate(
        self, groups: Groups, allow_unknown: bool, blind: bool = False
    ) -> tuple[Ints, Candidates | None]:
        """Return the rows' groups, as in `Calibration`, and any candidates."""
        is_one = len(self._attributes) == 1
        if is_one:
            # The common case, which takes a third off the time for one row.
            codes = groups.codes_in(self._attributes[0])
            if codes.min(initial=0) >= 0:
                return codes, None

        # Far fewer than the rows: one row for each distinct key.
        distinct = replace(groups, codes=np.arange(len(groups.keys)))
        parts = [distinct] if is_one else distinct.apart(self.known)
        has_answer = np.column_stack([own.is_complete[own.codes] for own in parts])
        pairs = zip(parts, self._attributes, strict=True)
        numbers = np.column_stack([own.codes_in(known) for own, known in pairs])

        is_unknown = np.any(has_answer & (numbers < 0), axis=1)
        if is_one and not has_answer.all():
            is_unknown |= self._has_new_answer(distinct)
        if not allow_unknown and is_unknown[groups.codes].any():
            self._refuse(groups.take(np.flatnonzero(is_unknown[groups.codes])))

        # Any other row takes the last group. If that isn't None, candidates replace it.
        starts = np.array(self._starts)
        numbers = np.where(numbers < 0, starts[1:] - 1, starts[:-1] + numbers)
        by_row = (numbers[:, 0] if is_one else numbers).take(groups.codes, axis=0)
        needs_list = is_unknown | ~has_answer.all(axis=1)
        if blind or not needs_list.any():
            return by_row, None

        lists = []
        for key in np.flatnonzero(needs_list):
            if is_unknown[key]:
                lists.append(by_row[:0])
            elif is_one:
                lists.append(self._matching_groups(distinct.take(slice(key, key + 1))))
            else:
                lists.append(self._combinations(numbers[key], has_answer[key]))
        list_of_key = np.where(needs_list, needs_list.cumsum() - 1, -1)
        bounds = np.cumsum([0, *map(len, lists)])
        list_of_row = list_of_key[groups.codes]
        return by_row, Candidates(list_of_row, bounds, np.concatenate(lists))

    def _has_new_answer(self, groups: Groups) -> Bools:
        """Tell which rows gave an answer that nobody gave in calibration."""
        pairs = zip(groups.apart(self.known), self.known.apart(), strict=True)
        is_new = [
            (own.codes_in(known) < 0) & own.is_complete[own.codes]
            for own, known in pairs
        ]
        return np.any(is_new, axis=0)

    def _matching_groups(self, row: Groups) -> Ints:
        """Return the intersections that agree with all of one row's answers."""
        known = self._attributes[0]
        answers = [own.keys[own.codes[0]] for own in row.apart(known)]
        agreeing = [
            number
            for number, values in enumerate(known.key_tuples)
            if all(a is None or a == v for a, v in zip(answers, values, strict=True))
        ]
        # A row whose answers fit no group, as if it wasn't asked, could be like any.
        real = agreeing or range(len(known.keys))
        return np.array([*real, *range(len(known.keys), len(self.keys))])

    def _combinations(self, numbers: Ints, has_answer: Bools) -> Ints:
        """Return every way to fill in the attributes that one row lacks."""
        choices = [
            [number] if has_answer[i] else range(self._starts[i], self._starts[i + 1])
            for i, number in enumerate(numbers)
        ]
        if prod(map(len, choices)) <= MAX_COMBINATIONS:
            grids = np.meshgrid(*choices, indexing="ij", copy=False)
            return np.column_stack([grid.ravel() for grid in grids])
        warnings.warn(
            "Some rows lack so many attributes that they could be in over "
            f"{MAX_COMBINATIONS:,} combinations of groups, and so get full sets. "
            "Use fewer or coarser attributes, or blind=True.",
            MissingAttributeWarning,
            stacklevel=2,
        )
        return np.empty((0, len(choices)), dtype=np.intp)

    def _refuse(self, unknown: Groups) -> None:
        """Name the unknown and the known groups of the first attribute at fault."""
        parts = [unknown] if len(self._attributes) == 1 else unknown.apart(self.known)
        for own, known in zip(parts, self._attributes, strict=True):
            is_new = own.codes_in(known) < 0
            if len(parts) > 1:
                is_new &= own.is_complete[own.codes]
            if is_new.any():
                new = own.take(np.flatnonzero(is_new)).without_empty()
                raise ValueError(
                    f"sensitive_features holds {preview(new.keys)}, but the known "
                    f"groups are {preview(known.keys)}. Calibrate on rows of every "
                    "group, or set handle_unknown='full_set' and fit again."
                )
