"""An audit's reading and tables, as plain text and as HTML."""

import textwrap
from collections.abc import Sequence
from html import escape

from fair_mapie.inspection._report.tables import TextTable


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
    cells = table.cells.copy()
    # A figure and its interval stay on one line; a table that is too wide scrolls.
    has_interval = cells.columns.str.endswith("[95%]")
    for column in cells.columns[has_interval]:
        cells[column] = cells[column].str.replace(" ", "\N{NO-BREAK SPACE}")
    return (
        f'<{heading}>{escape(table.title)}</{heading}><div style="overflow-x: auto">'
        f"{cells.to_html(index=False, border=0, escape=True)}</div>"
    )
