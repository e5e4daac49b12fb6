"""The person behind each row. Without `groups`, every row is a person of its own."""

import numpy as np

from fair_mapie._inputs.columns import check_spellings, factorize, is_missing_text
from fair_mapie._typing import Data, Ints


def read_people(groups: Data, n_rows: int) -> Ints | None:
    """Number the people in `groups` from 0."""
    if groups is None:
        return None
    people, names = factorize(groups, "groups")
    # An integer has one spelling, and the check would take as long as calibration.
    if set(map(type, names)) != {int}:
        check_spellings(names, "groups", fold_case=False)
        if blanks := list(filter(is_missing_text, names)):
            raise ValueError(
                f"groups has missing values, such as {blanks[0]!r}, which would count "
                "as one person. Drop those rows, or give each an ID."
            )
    if len(people) != n_rows:
        raise ValueError(
            f"groups has {len(people)} rows, but the data has {n_rows}. It must name "
            "the person, or other unit, behind each row."
        )
    return people


def count_people(people: Ints | None, n_rows: int) -> int:
    """Return the number of distinct people."""
    if people is None:
        return n_rows
    return int(np.count_nonzero(np.bincount(people)))


def take(values: Data, rows: Ints) -> Data:
    """Return some rows' people, or weights. None, for none given, stays None."""
    return None if values is None else values[rows]


def shuffle_people(people: Ints | None, n_rows: int, rng: np.random.Generator) -> Ints:
    """Put the people in a random order, and return each row's place in it."""
    n_people = count_people(people, n_rows)
    places = np.empty(n_people, dtype=np.intp)
    places[rng.permutation(n_people)] = np.arange(n_people)
    if people is None:
        return places
    # Some rows were taken from the data, so the people's numbers may have gaps.
    renumbered, _ = factorize(people, "groups")
    return places[renumbered]


def split_people(
    people: Ints | None, n_rows: int, n_first: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return the rows of `n_first` random people, and those of the others."""
    first = shuffle_people(people, n_rows, rng) < n_first
    return np.flatnonzero(first), np.flatnonzero(~first)
