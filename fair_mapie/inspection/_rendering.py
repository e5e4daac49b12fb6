"""An audit's reading and its main tables, as plain text and as HTML."""

import textwrap
from collections.abc import Iterator
from html import escape
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fair_mapie._plotting import printable
from fair_mapie.inspection._reading import UNINFORMATIVE
from fair_mapie.inspection._tables import DECISION_LEVEL, missing_once

# Frames of text, whose index is not shown, under their titles.
TextTables: TypeAlias = dict[str, pd.DataFrame]

MAX_ROWS = 20
_COUNTS = {"count": "rows", "people": "people", "effective_count": "effective"}
_FIGURES = {
    "coverage": "coverage [95%]",
    "mean_set_size": "mean size [95%]",
    "coverage_change": "change in coverage [95%]",
    "size_change": "change in size [95%]",
    "decision_rate": "share of group [95%]",
    "decision_error": "wrong [95%]",
    "outcome_rate": "outcome known",
    "singleton_rate": "one label",
    "singleton_error": "of which wrong",
    "empty_set_rate": "empty",
    "full_set_rate": "full",
    "referral_rate": "referred",
    "error_rate": "decisions wrong",
}
# A long table is cut by the first of these that it has. The sign puts the worst first.
_WORST_BY = {
    "coverage_change_ci_high": 1,
    "size_change_ci_low": -1,
    "coverage_ci_high": 1,
    "decision_error_ci_low": -1,
    "mean_set_size_ci_low": -1,
    "decision_rate_ci_high": 1,
    "ci_low": -1,
}


def main_tables(audit: Any, record: Any) -> TextTables:
    """Return the tables that go with an `Audit`'s reading wherever it is shown."""
    tables = {}
    if audit.changes is not None:
        for kind, own in audit.changes.groupby("kind", sort=False):
            tables[f"Against the baseline, by {kind}"] = own.rename_axis(kind)
    tables["By group"] = audit.by_group
    if record.are_decisions:
        # The other figures only restate these two.
        names = {"full_set_rate": "referral_rate", "singleton_error": "error_rate"}
        table = audit.by_group.drop(columns=["mean_set_size", "singleton_rate"])
        tables["By group"] = table.rename(columns=names)
    n_sets = audit.size_counts.sum().to_numpy()
    # Where no set is a short list, the sets are decisions.
    if not n_sets[2:-1].any():
        # By position, since a user's column may have the same name.
        level = audit.by_decision.index.names.index(DECISION_LEVEL)
        counts = audit.by_decision["count"].groupby(level=level, sort=False)
        table = audit.by_decision[counts.transform("sum") > 0]
        words = dict(zip(record.labels, record.decisions, strict=True))
        tables["By decision and group"] = table.rename(index=words, level=level)
    gaps = audit.gaps if audit.gaps_by_attribute is None else audit.gaps_by_attribute
    # The gaps' names are those of sets, and the findings tell them as decisions.
    if not record.are_decisions:
        tables["Gaps that chance can't explain"] = gaps[gaps["ci_low"] > 0]

    texts = {}
    for title, table in tables.items():
        if not table.empty:
            shown, note = worst_rows(table)
            texts[title + note] = _as_text_table(shown)
    return texts


def worst_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Keep the rows that most surely fare worst, in their order, and say so."""
    # Both decisions of as many groups.
    max_rows = 2 * MAX_ROWS if "decision_rate" in table else MAX_ROWS
    if len(table) <= max_rows:
        return table, ""
    column = next(name for name in _WORST_BY if name in table)
    standing = _WORST_BY[column] * table[column].to_numpy()
    worst_first = np.argsort(standing, kind="stable")
    shown = table.iloc[np.sort(worst_first[:max_rows])]
    return shown, f": the worst {max_rows} of {len(table):,}"


def _as_text_table(table: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for name, heading in _COUNTS.items():
        if name in table:
            columns[heading] = [f"{count:,.0f}" for count in table[name]]
    for name, heading in _FIGURES.items():
        # A rate that is 0 in every row, or unknown, is not worth a column.
        if name in table and (table[name].any() or "[95%]" in heading):
            has_interval = f"{name}_ci_low" in table and "[95%]" in heading
            heading = heading if has_interval else heading.removesuffix(" [95%]")
            columns[heading] = list(_spell(table, name, has_interval))
    if "clearest_pair" in table:
        # Any attribute is already named, at the start of the row.
        start = table.index.nlevels - 1
        pairs = [
            [key[start:] if start else key for key in pair]
            for pair in table["clearest_pair"]
        ]
        columns["at least"] = [f"{low:.3f}" for low in table["ci_low"]]
        columns["higher for"] = [printable(higher) for higher, _ in pairs]
        columns["than for"] = [printable(lower) for _, lower in pairs]

    text = pd.DataFrame(columns)
    keys = [printable(missing_once(key)) for key in table.index]
    # The columns of an array have only numbers, which would tell a reader nothing.
    names = tuple(name for name in table.index.names if isinstance(name, str))
    # A user's attribute may be called "rows" or "people" too.
    text.insert(0, printable(names), keys, allow_duplicates=True)
    return text


def _spell(table: pd.DataFrame, name: str, with_interval: bool) -> Iterator[str]:
    """Spell a column. A share that its interval leaves wide open is left out."""
    lows = table.get(f"{name}_ci_low", table[name])
    highs = table.get(f"{name}_ci_high", table[name])
    is_size = name in ("mean_set_size", "size_change")
    digits = 2 if is_size else 3
    for value, low, high in zip(table[name], lows, highs, strict=True):
        interval = f" [{low:.{digits}f}, {high:.{digits}f}]" if with_interval else ""
        if np.isnan(value):
            yield "-"
        elif high - low > UNINFORMATIVE and not is_size:
            yield "too few"
        else:
            yield f"{value:.{digits}f}{interval}"


def as_text(reading: list[str], tables: TextTables) -> str:
    """Return the reading and the tables for a terminal."""
    wrapper = textwrap.TextWrapper(
        width=88, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
    )
    sections = ["\n".join(wrapper.fill(sentence) for sentence in reading)]
    for title, table in tables.items():
        sections.append(f"{title}\n{table.to_string(index=False)}")
    return "\n\n".join(sections)


def as_fragment(reading: list[str], tables: TextTables) -> str:
    """Return the reading and the tables for a notebook."""
    content = html_list(reading) + html_tables(tables)
    # The classes keep a notebook from reading a "$" in a group's name as maths.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def html_list(sentences: list[str]) -> str:
    """Return sentences as a list."""
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    return f"<ul>{items}</ul>"


def html_tables(tables: TextTables) -> str:
    """Return each table under its title."""
    return "".join(
        f"<h3>{escape(title)}</h3>{table.to_html(index=False, border=0)}"
        for title, table in tables.items()
    )
