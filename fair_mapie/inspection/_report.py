"""An audit's reading and tables, as text and as HTML."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fair_mapie._plotting import printable
from fair_mapie._typing import Data, Floats
from fair_mapie.inspection._breakdown import LABEL_LEVEL

if TYPE_CHECKING:
    from fair_mapie.inspection._audit import Audit

MAX_ROWS = 30
_SHARES = {
    "singleton_rate": "one label",
    "singleton_error": "of which wrong",
    "empty_set_rate": "empty",
    "full_set_rate": "full",
}


def as_text(audit: Audit) -> str:
    """Return the reading and the tables as plain text."""
    reading = "\n".join(
        textwrap.fill(
            line,
            88,
            initial_indent="- ",
            subsequent_indent="  ",
            break_on_hyphens=False,
        )
        for line in audit.reading
    )
    tables = (f"{title}\n{t.to_string(index=False)}" for title, t in _tables(audit))
    return "\n\n".join([reading, *tables])


def as_fragment(audit: Audit) -> str:
    """Return the reading and the tables as HTML."""
    # The classes keep a notebook from reading a "$" in a group's name as maths.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{html_reading(audit)}'
        f"{html_tables(audit, 'h3')}</div>"
    )


def html_reading(audit: Audit) -> str:
    """Return the reading as a list, with the worst finding in bold."""
    first, *others = map(escape, audit.reading)
    items = [f"<strong>{first}</strong>", *others]
    return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>"


def html_tables(audit: Audit, heading: str) -> str:
    """Return the tables of groups and of gaps, each under a heading."""
    return "".join(html_table(title, table, heading) for title, table in _tables(audit))


def html_table(title: str, table: pd.DataFrame, heading: str) -> str:
    """Return a table of text, in a box that scrolls if it is too wide."""
    table = table.copy()
    for column in table.columns[table.columns.str.endswith("[95%]")]:
        table[column] = table[column].str.replace(" ", "\N{NO-BREAK SPACE}")
    return (
        f'<{heading}>{escape(title)}</{heading}><div style="overflow-x: auto">'
        f"{table.to_html(index=False, border=0, escape=True)}</div>"
    )


def standing_out(table: pd.DataFrame, strata: Data = None) -> Floats:
    """Score rows by how many margins they lie from the mean of their stratum."""
    strata = np.zeros(len(table), dtype=int) if strata is None else strata
    table, scores = table.reset_index(drop=True), []
    for column in table.columns.intersection(["coverage", "mean_set_size"]):
        sums = table[["count"]].assign(total=table["count"] * table[column])
        sums = sums.groupby(strata).transform("sum")
        distance = sums["total"] / sums["count"] - table[column]
        end = table[f"{column}_ci_high"].where(distance > 0, table[f"{column}_ci_low"])
        scores.append((distance / (end - table[column])).abs().fillna(0))
    return np.max(scores, axis=0)


def top_rows(table: pd.DataFrame, scores: Floats) -> tuple[pd.DataFrame, str]:
    """Keep the rows with the highest scores, in their order, and say so for a title."""
    if len(table) <= MAX_ROWS:
        return table, ""
    rows = np.sort(np.argsort(-scores, kind="stable")[:MAX_ROWS])
    return table.iloc[rows], f": the {MAX_ROWS} of {len(table):,} that stand out most"


def format_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table by group or by label into text."""
    columns = {"rows": [f"{count:,}" for count in table["count"]]}
    if "people" in table:
        columns["people"] = [f"{count:,}" for count in table["people"]]
    for name, title, digits in [
        ("coverage", "coverage [95%]", 3),
        ("mean_set_size", "mean size [95%]", 2),
    ]:
        if name in table:
            values = table[[name, f"{name}_ci_low", f"{name}_ci_high"]].to_numpy()
            columns[title] = [_interval(digits, *row) for row in values]
    for name, title in _SHARES.items():
        if name in table:
            columns[title] = ["-" if np.isnan(v) else f"{v:.3f}" for v in table[name]]
    text = pd.DataFrame(columns)
    header = printable(tuple(n for n in table.index.names if isinstance(n, str)))
    header = header.replace(LABEL_LEVEL, "true label")
    keys = [printable(key) for key in table.index]
    text.insert(0, header or "group", keys, allow_duplicates=True)
    return text


def _tables(audit: Audit) -> Iterator[tuple[str, pd.DataFrame]]:
    groups, which = top_rows(audit.by_group, standing_out(audit.by_group))
    yield f"By group{which}", format_cells(groups)
    apart = audit.gaps_by_attribute is not None
    gaps = audit.gaps if audit.gaps_by_attribute is None else audit.gaps_by_attribute
    gaps, which = top_rows(gaps := gaps.dropna(), -gaps["p_value"].to_numpy())
    yield f"Gaps{which}", _format_gaps(gaps, apart)


def _format_gaps(gaps: pd.DataFrame, apart: bool) -> pd.DataFrame:
    def name(key: Data) -> str:
        return printable(key[1:] if apart else key)

    def pair(gap: Any) -> list[str]:
        return [name(key) if gap.ci_low > 0 else "-" for key in gap.clearest_pair]

    return pd.DataFrame(
        ({"attribute": printable(gap.Index[0])} if apart else {})
        | {
            "gap": name(gap.Index).replace("_", " "),
            "largest [95%]": _interval(3, gap.difference, gap.ci_low, gap.ci_high),
            "p-value": "<0.001" if gap.p_value < 0.001 else f"{gap.p_value:.3f}",
            "clearly higher": pair(gap)[0],
            "than": pair(gap)[1],
        }
        for gap in gaps.itertuples()
    )


def _interval(digits: int, value: float, low: float, high: float) -> str:
    return f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"
