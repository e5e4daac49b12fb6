"""An audit's reading and tables, as plain text and as HTML."""

import textwrap
from collections.abc import Sequence
from html import escape

import pandas as pd

from fair_mapie.inspection._report.tables import TextTable

# The characters of the longest word that a table's cell keeps on one line.
_LONGEST_WORD = 18


def as_text(reading: Sequence[str], tables: Sequence[TextTable]) -> str:
    """Return the reading and the tables for a terminal."""
    wrapper = textwrap.TextWrapper(
        width=88, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
    )
    sections = ["\n".join(wrapper.fill(sentence) for sentence in reading)]
    for table in tables:
        sections.append(f"{table.title}\n{table.cells.to_string(index=False)}")
    return "\n\n".join(sections)


def as_fragment(reading: Sequence[str], tables: Sequence[TextTable]) -> str:
    """Return the reading and the tables for a notebook."""
    content = html_reading(reading) + html_tables(tables, heading="h3")
    # The classes keep a notebook from reading a "$" in a group's name as maths.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def html_reading(reading: Sequence[str]) -> str:
    """Return the reading as a list, with the worst finding in bold."""
    sentences = [escape(sentence) for sentence in reading]
    sentences[0] = f"<strong>{sentences[0]}</strong>"
    items = "".join(f"<li>{sentence}</li>" for sentence in sentences)
    return f"<ul>{items}</ul>"


def html_tables(tables: Sequence[TextTable], heading: str) -> str:
    """Return each table under its title, for which `heading` is the tag."""
    return "".join(_html_table(table, heading) for table in tables)


def _html_table(table: TextTable, heading: str) -> str:
    return f"<{heading}>{escape(table.title)}</{heading}>{html_cells(table.cells)}"


def html_cells(cells: pd.DataFrame) -> str:
    """Return a frame of text as a table. On a narrow screen, it scrolls."""
    # By hand, because `DataFrame.to_html` can't style a single cell.
    head = "".join(_html_cell("th", name) for name in cells.columns)
    has_interval = cells.columns.str.endswith("[95%]")
    rows = []
    for row in cells.itertuples(index=False):
        texts = zip(row, has_interval, strict=True)
        body = "".join(_html_cell("td", text, is_whole) for text, is_whole in texts)
        rows.append(f"<tr>{body}</tr>")
    return (
        f'<div class="scrolls" style="overflow-x: auto"><table><thead><tr>{head}</tr>'
        f"</thead><tbody>{''.join(rows)}</tbody></table></div>"
    )


def _html_cell(tag: str, text: str, is_whole: bool = False) -> str:
    """Keep a figure with its interval, and break a long name that would not fit."""
    style = ""
    if is_whole:
        style = ' style="white-space: nowrap"'
    elif any(len(word) > _LONGEST_WORD for word in text.split()):
        style = ' style="overflow-wrap: anywhere; min-width: 7em"'
    return f"<{tag}{style}>{escape(text)}</{tag}>"
