"""An audit as one page, which loads nothing and prints whole. It fills `page.html`."""

import warnings
from base64 import b64encode
from collections.abc import Iterator
from datetime import date
from html import escape
from importlib import import_module, resources
from io import BytesIO
from string import Template
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fair_mapie._plotting import COLORS, printable
from fair_mapie.inspection._method import describe_method
from fair_mapie.inspection._plots.changes import ChangeDisplay
from fair_mapie.inspection._plots.tables import GroupMetricsDisplay, LabelMetricsDisplay
from fair_mapie.inspection._reading import describe_rows
from fair_mapie.inspection._rendering import (
    MAX_ROWS,
    html_list,
    html_tables,
    main_tables,
    worst_rows,
)
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.inspection._tables import LABEL_LEVEL, labels_and_groups
from fair_mapie.inspection._wording import column_names, join, quote

_MAX_NAMED_LABELS = 30
_CONCLUSIONS = {
    None: "No verdict: no target was set.",
    "missed": "Verdict: not passed, as a target is missed.",
    "undecided": "Verdict: not passed, as a target is undecided.",
    "met": "Verdict: passed, as all targets are met.",
}


class Record(NamedTuple):
    """What a filed page needs beside an audit's frames. It keeps no rows."""

    scope: dict[str, str]
    labels: list[Any]
    labels_are_named: bool


def record_audit(rows: AuditRows, overall: pd.Series) -> Record:
    """Note the facts as the audit runs, since its page may be written later."""
    labels = "their names were not given"
    if rows.outcomes.labels:
        labels = join(list(map(quote, rows.labels)), _MAX_NAMED_LABELS)
    attributes = []
    for groups in rows.attributes:
        combined = " combined" if len(groups.names) > 1 else ""
        n_groups = groups.is_complete.sum()
        attributes.append(
            f"{join(column_names(groups))}{combined} ({n_groups:,} groups)"
        )
    scope = {
        "Data": describe_rows(overall),
        "Labels": f"{len(rows.labels):,}: {labels}",
        "Attributes": "; ".join(attributes),
    }
    if rows.control is not None:
        scope["Compared within"] = join(column_names(rows.control))
    version = import_module("fair_mapie").__version__
    scope["Made"] = f"{date.today()}, with fair_mapie {version}"
    return Record(scope, rows.labels, rows.outcomes.labels is not None)


def as_page(audit: Any, record: Record, title: str | None, estimator: Any) -> str:
    """Return the whole page of an `Audit`."""
    if not isinstance(title, str | None):
        raise TypeError(f"title must be a text or None; got {title!r}.")
    # Word by word, since `printable` cuts the end of a long text.
    words = map(printable, (title or "Audit of prediction sets").split())
    method, appendix = _html_method(estimator, record)
    verdicts = [line for line in audit.reading if line.startswith("Target ")]
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return Template(template).substitute(
        title=escape(" ".join(words)),
        verdict=audit.verdict or "",
        conclusion=_CONCLUSIONS[audit.verdict],
        targets=html_list(verdicts),
        scope=_html_facts(record.scope),
        findings=html_list([line for line in audit.reading if line not in verdicts]),
        method=method,
        figures="".join(_html_image(*figure) for figure in _figures(audit)),
        tables=html_tables(main_tables(audit)),
        appendix=appendix,
    )


def _html_method(estimator: Any, record: Record) -> tuple[str, str]:
    """Return the section on the estimator, and what of it goes to the page's end."""
    if estimator is None:
        return "", ""
    facts, note, thresholds = describe_method(
        estimator, record.labels, record.labels_are_named
    )
    section = f"<h2>How the sets are made</h2>{_html_facts(facts)}<p>{note}</p>"
    table = html_tables({"Thresholds": thresholds})
    # A record needs every threshold, but pages of them would bury the figures.
    return (section, table) if len(thresholds) > MAX_ROWS else (section + table, "")


def _html_facts(facts: dict[str, str]) -> str:
    items = [f"<dt>{escape(name)}</dt><dd>{escape(facts[name])}</dd>" for name in facts]
    return f"<dl>{''.join(items)}</dl>"


def _figures(audit: Any) -> Iterator[tuple[str, Any]]:
    """Yield each title and figure. One is drawn only when the last is done with."""
    level = audit.targets["target"].get("confidence_level")
    if audit.by_label is None:
        level = None
    elif audit.changes is not None:
        changes = ChangeDisplay(audit.changes).plot(confidence_level=level)
        yield "Who gains and who loses", changes.figure_
    shown, note = worst_rows(audit.by_group)
    by_group = GroupMetricsDisplay(shown).plot(confidence_level=level)
    yield f"Each group{note}", by_group.figure_
    if audit.by_label is None:
        return

    title, cells = "Each true label and group", audit.by_label
    if audit.gaps_by_attribute is not None:
        # That of the attribute with the clearest gap within a label, or else the first.
        gaps = audit.gaps_by_attribute
        is_by_label = gaps.index.get_level_values("gap") == "label_coverage"
        attribute, _ = gaps["ci_low"].where(is_by_label, 0).idxmax()
        title = f"Each true label, by {printable(attribute)}"
        cells = cells.loc[attribute]

    # Each group needs a colour of its own.
    _, groups = labels_and_groups(cells, LABEL_LEVEL)
    if len(groups.keys) > len(COLORS):
        lowest = cells["coverage_ci_high"].groupby(groups.codes).min()
        cells = cells[np.isin(groups.codes, lowest.nsmallest(len(COLORS)).index)]
        title += f": the {len(COLORS)} least covered groups"
    yield title, LabelMetricsDisplay(cells).plot(confidence_level=level).figure_


def _html_image(title: str, figure: Any) -> str:
    """Return a plot under its title, as an image that is part of the HTML."""
    import matplotlib.pyplot as plt

    svg = BytesIO()
    # The browser draws the plot's text, so it needs none of Matplotlib's glyphs.
    with plt.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    plt.close(figure)
    source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
    return (
        f'<h2>{escape(title)}</h2><img alt="A plot. {escape(title)}." src="{source}">'
    )
