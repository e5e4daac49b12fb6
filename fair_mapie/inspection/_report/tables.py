"""An audit's frames as tables of text, each with a title."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fair_mapie._plotting import printable
from fair_mapie.inspection._plots.labels import labels_and_groups
from fair_mapie.inspection._report.selection import standing_out, top_rows
from fair_mapie.inspection._statistics.rows import LABEL_LEVEL

# The heading of each column that is shown with its interval, and its decimals.
_INTERVALS = {
    "coverage": ("coverage [95%]", 3),
    "mean_set_size": ("mean size [95%]", 2),
}
_SHARES = {
    "singleton_rate": "one label",
    "singleton_error": "of which wrong",
    "empty_set_rate": "empty",
    "full_set_rate": "full",
}


class TextTable(NamedTuple):
    """A title, and a frame of text whose index is not shown."""

    title: str
    cells: pd.DataFrame


def group_table(by_group: pd.DataFrame) -> TextTable:
    """Return the table by group."""
    shown, note = top_rows(by_group, standing_out(by_group))
    return TextTable(f"By group{note}", _format_cells(shown))


def label_table(by_label: pd.DataFrame) -> TextTable:
    """Return the table by true label and group."""
    labels, _ = labels_and_groups(by_label)
    shown, note = top_rows(by_label, standing_out(by_label, strata=labels.codes))
    return TextTable(f"By true label and group{note}", _format_cells(shown))


def gap_table(gaps: pd.DataFrame, by_attribute: pd.DataFrame | None) -> TextTable:
    """Return the table of each attribute's gaps if there is one, or else of `gaps`."""
    has_attribute = by_attribute is not None
    if by_attribute is not None:
        gaps = by_attribute
    gaps = gaps.dropna()
    shown, note = top_rows(gaps, scores=-gaps["p_value"].to_numpy())
    rows = [_format_gap(gap, has_attribute) for gap in shown.itertuples()]
    return TextTable(f"Gaps{note}", pd.DataFrame(rows))


def _format_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table by group or by label into text."""
    columns = {"rows": [f"{count:,}" for count in table["count"]]}
    if "people" in table:
        columns["people"] = [f"{count:,}" for count in table["people"]]
    for name, (heading, digits) in _INTERVALS.items():
        if name in table:
            figures = table[[name, f"{name}_ci_low", f"{name}_ci_high"]].to_numpy()
            columns[heading] = [
                _format_interval(mean, low, high, digits) for mean, low, high in figures
            ]
    for name, heading in _SHARES.items():
        if name in table:
            columns[heading] = [_format_share(share) for share in table[name]]

    text = pd.DataFrame(columns)
    keys = [printable(key) for key in table.index]
    # A user's attribute may be called "rows" or "people" too.
    text.insert(0, _heading_of_keys(table.index), keys, allow_duplicates=True)
    return text


def _heading_of_keys(index: pd.Index) -> str:
    # The columns of an array have only numbers, which would tell a reader nothing.
    names = tuple(name for name in index.names if isinstance(name, str))
    heading = printable(names).replace(LABEL_LEVEL, "true label")
    return heading or "group"


def _format_gap(gap: Any, has_attribute: bool) -> dict[str, str]:
    """Turn a row of gaps, from `itertuples`, into text."""
    row = {}
    name = gap.Index
    higher, lower = gap.clearest_pair
    if has_attribute:
        # Every key starts with the attribute, which gets a column of its own.
        attribute, name = name
        row["attribute"] = printable(attribute)
        higher = higher[1:]
        lower = lower[1:]

    is_proven = gap.ci_low > 0
    return row | {
        "gap": name.replace("_", " "),
        "largest [95%]": _format_interval(gap.difference, gap.ci_low, gap.ci_high, 3),
        "p-value": "<0.001" if gap.p_value < 0.001 else f"{gap.p_value:.3f}",
        "clearly higher": printable(higher) if is_proven else "-",
        "than": printable(lower) if is_proven else "-",
    }


def _format_share(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.3f}"


def _format_interval(value: float, low: float, high: float, digits: int) -> str:
    return f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"
