"""Which column of a table belongs to which label."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

from fair_mapie._inputs.columns import preview

_ADVICE = "Name each column exactly as its label, or pass an array to match by position"


def match_columns(
    header: list[Any], labels: list[Any], name: str, *, is_ordered: bool = True
) -> list[int] | None:
    """Return the position of each label's column, or None if the names only count.

    The names are the labels, or else the labels with one prefix and one suffix. If the
    header `is_ordered`, they may be positions, such as "V1", "V2". Others are refused.
    """
    if (exact := match_exactly(header, labels)) is not None:
        return exact

    matches: set[tuple[int, ...]] = set()
    for headings, texts in _spellings(header, labels):
        matches.update(_match_patterns(headings, texts))
    if not matches and is_ordered and _only_counts(header, labels):
        return None
    if len(matches) != 1:
        raise ValueError(
            f"The columns of {name}, {preview(header)}, don't name all the labels "
            f"{preview(labels)}, each once and in the same way. {_ADVICE}."
        )

    positions = list(matches.pop())
    columns = [header[i] for i in sorted(positions)]
    if positions != sorted(positions) and _count_in(columns):
        raise ValueError(
            f"The numbers in the columns of {name}, {preview(columns)}, may be "
            f"positions, or the labels {preview(labels)} in another order. {_ADVICE}."
        )
    return positions


def match_exactly(header: list[Any], labels: list[Any]) -> list[int] | None:
    """Return the position of each label's column, if the labels are the names."""
    # Names that came back from a file, or from polars, are text. So each name and
    # label also stands for its text, though an equal value comes first.
    position = _positions([str(column) for column in header]) | _positions(header)
    found = [position.get(label, position.get(str(label))) for label in labels]
    positions = [i for i in found if i is not None]
    return positions if len(set(positions)) == len(labels) else None


def _positions(names: list[Any]) -> dict[Any, int]:
    """Return the position of each name that occurs only once."""
    counts = Counter(names)
    return {name: i for i, name in enumerate(names) if counts[name] == 1}


def _spellings(
    header: list[Any], labels: list[Any]
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the headings and the labels as text, in each way of comparing them."""
    # As they are, for labels that differ only in case.
    yield [str(column) for column in header], [str(label) for label in labels]

    headings = [_fold(column) for column in header]
    texts = [_fold(label) for label in labels]
    yield headings, texts

    # R and SQL put "." or "_" in the place of a space or a sign. A heading keeps its
    # other signs, or ">5" would pass for "<5".
    yield (
        [re.sub(r"[ .-]", "_", heading) for heading in headings],
        [re.sub(r"\W", "_", text) for text in texts],
    )

    if set(labels) == {False, True}:  # Or 0 and 1, which equal them.
        yield headings, [_fold(bool(label)) for label in labels]
        yield headings, [_fold(int(label)) for label in labels]


def _fold(value: object) -> str:
    text = normalize("NFC", str(value)).strip().casefold()
    # The label 1.0 is often spelt "1" in a heading.
    return text.removesuffix(".0")


def _match_patterns(headings: list[str], texts: list[str]) -> Iterator[tuple[int, ...]]:
    """Yield the labels' columns for each prefix and suffix that names them all."""
    if not texts or len(set(texts)) < len(texts):
        return
    position = _positions(headings)
    # The longest label is the least likely to turn up in a prefix or a suffix.
    longest = re.compile(re.escape(max(texts, key=len)))
    for heading in headings:
        for found in longest.finditer(heading):
            prefix = heading[: found.start()]
            suffix = heading[found.end() :]
            if all(prefix + text + suffix in position for text in texts):
                yield tuple(position[prefix + text + suffix] for text in texts)


def _count_in(header: list[Any]) -> list[str] | None:
    """Return the numbers in the names, if they count the columns from 0 or from 1."""
    # Without leading zeros, as in "p08", "p09", "p10".
    headings = [re.sub(r"(?<!\d)0+(?=\d)", "", _fold(column)) for column in header]
    in_order = tuple(range(len(header)))
    for first in (0, 1):
        numbers = [str(first + i) for i in in_order]
        if in_order in _match_patterns(headings, numbers):
            return numbers
    return None


def _only_counts(header: list[Any], labels: list[Any]) -> bool:
    """Tell whether names such as "V1", "V2" are positions, though 1 may be a label."""
    numbers = _count_in(header)
    texts = [_fold(label) for label in labels]
    has_label_as_name = any(_fold(column) in texts for column in header)
    if numbers is None or has_label_as_name:
        return False
    # Rising labels, such as 1 to 5, are in their order whichever way they are counted.
    are_integers = all(re.fullmatch(r"-?\d+", text) for text in texts)
    if are_integers and texts == sorted(texts, key=int):
        return True
    # Otherwise, a label that is one of the numbers must be in that number's column.
    pairs = zip(texts, numbers, strict=False)
    return all(text == number or text not in numbers for text, number in pairs)
