"""How a sentence refers to a group, a stratum or a kind of gap."""

from collections.abc import Sequence

from fair_mapie._inputs import Groups
from fair_mapie._plotting import printable
from fair_mapie.inspection._statistics.breakdown import Breakdown

GAP_TITLES = {
    "set_size": "set size",
    "coverage": "coverage",
    "singleton_rate": "the share of one-label sets",
    "label_coverage": "coverage by true label",
    "singleton_error": "the error of one-label sets",
    "label_set_size": "set size by true label",
}


def name_group(breakdown: Breakdown, cell: int) -> str:
    """Name a cell's group, with its column if that could be one of several."""
    several_attributes = len(breakdown.rows.attributes) > 1
    return _quote(breakdown.group, cell, with_column=several_attributes)


def name_group_and_control(breakdown: Breakdown, cell: int) -> str:
    """Name a cell's group, and its control features if there are any."""
    group = name_group(breakdown, cell)
    if breakdown.control is None:
        return group
    return f"{group} with {_quote(breakdown.control, cell, with_column=True)}"


def name_stratum(breakdown: Breakdown, cell: int) -> str:
    """Return the clause that opens a sentence about a cell; without strata, nothing."""
    conditions = []
    if breakdown.control is not None:
        conditions.append(_quote(breakdown.control, cell, with_column=True))
    if breakdown.label is not None:
        label = breakdown.label.keys[breakdown.label.codes[cell]]
        conditions.append(f'the true label "{printable(label)}"')
    if not conditions:
        return ""
    return f"among cases with {join_with_and(conditions)}, "


def join_with_and(items: Sequence[str]) -> str:
    """List items as in "a, b and c"."""
    *others, last = items
    if not others:
        return last
    return f"{', '.join(others)} and {last}"


def _quote(groups: Groups, cell: int, with_column: bool) -> str:
    """Quote a cell's key. A value that isn't text means little without its column."""
    key = groups.keys[groups.codes[cell]]
    values = key if len(groups.names) > 1 else (key,)
    if not with_column and all(isinstance(value, str) for value in values):
        return f'"{printable(key)}"'

    parts = []
    for column, value in zip(groups.names, values, strict=True):
        heading = printable(column) if isinstance(column, str) else f"column {column}"
        parts.append(f'{heading} "{printable(value)}"')
    return " and ".join(parts)
