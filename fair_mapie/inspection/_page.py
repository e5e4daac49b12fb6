"""An audit as one page, which loads nothing and prints whole. It fills `page.html`."""

import warnings
from base64 import b64encode
from collections.abc import Iterator
from html import escape
from importlib import resources
from io import BytesIO
from string import Template
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._plotting import COLORS, printable
from fair_mapie.inspection._method import Record, describe_method
from fair_mapie.inspection._plots.changes import ChangeDisplay
from fair_mapie.inspection._plots.decisions import plot_decisions
from fair_mapie.inspection._plots.tables import GroupMetricsDisplay, LabelMetricsDisplay
from fair_mapie.inspection._rendering import (
    MAX_ROWS,
    html_list,
    html_tables,
    main_tables,
    worst_rows,
)
from fair_mapie.inspection._tables import DECISION_LEVEL, LABEL_LEVEL, labels_and_groups

_CONCLUSIONS = {
    None: "No verdict: no target was set.",
    "missed": "Verdict: not passed, as a target is missed.",
    "undecided": "Verdict: not passed, as a target is undecided.",
    "met": "Verdict: passed, as all targets are met.",
}
_ON_SETS = (
    "Each case gets a set of labels. A set of just one label is a decision. Coverage "
    "is how often the set holds the true label."
)
_ON_DECISIONS = (
    "Each case is decided for one label, or referred to a person. A decision is wrong "
    "if the true label is another. Coverage is the share decided rightly or referred."
)


def as_page(audit: Any, record: Record, title: str | None, estimator: Any) -> str:
    """Return the whole page of an `Audit`."""
    if not isinstance(title, str | None):
        raise TypeError(f"title must be a text or None; got {title!r}.")
    subject = "decisions" if record.are_decisions else "prediction sets"
    # Word by word, since `printable` cuts the end of a long text.
    words = map(printable, (title or f"Audit of {subject}").split())
    policy, method, appendix = _html_method(estimator, record)
    verdicts = [line for line in audit.reading if line.startswith("Target ")]
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return Template(template).substitute(
        title=escape(" ".join(words)),
        verdict=audit.verdict or "",
        conclusion=_CONCLUSIONS[audit.verdict],
        targets=html_list(verdicts),
        policy=policy,
        decisions=_html_decisions(audit, record) if record.are_decisions else "",
        scope=_html_facts(record.scope),
        terms=_ON_DECISIONS if record.are_decisions else _ON_SETS,
        findings=html_list([line for line in audit.reading if line not in verdicts]),
        method=method,
        figures="".join(_html_image(*figure) for figure in _figures(audit, record)),
        tables=html_tables(main_tables(audit, record)),
        appendix=appendix,
    )


def _html_method(estimator: Any, record: Record) -> tuple[str, str, str]:
    """Return what is said of the estimator at the top, in its section, and last."""
    if estimator is None:
        return "", "", ""
    facts, policy, thresholds = describe_method(estimator, record)
    table = "" if thresholds.empty else html_tables({"Thresholds": thresholds})
    # A record needs every threshold, but pages of them would bury the figures.
    table, appendix = ("", table) if len(thresholds) > MAX_ROWS else (table, "")
    method = f"<h2>The method</h2>{_html_facts(facts)}"
    if policy:
        return f"<h2>The policy</h2>{_html_facts(policy)}{table}", method, appendix
    return "", method + table, appendix


def _html_decisions(audit: Any, record: Record) -> str:
    """Return the plot of each group's decisions and referrals."""
    index = audit.by_decision.index
    labels = index.codes[index.names.index(DECISION_LEVEL)]
    # Each label's rows are in the order of the table by group.
    rates = audit.by_decision["decision_rate"].to_numpy()[labels.argsort(kind="stable")]
    rates = rates.reshape(len(record.labels), -1).T
    rates = pd.DataFrame(rates, audit.by_group.index, record.decisions)
    shown, note = worst_rows(audit.by_group)
    figure = plot_decisions(rates[rates.index.isin(shown.index)], record.referral)
    return _html_image(f"Each group's decisions{note}", figure)


def _html_facts(facts: dict[str, str]) -> str:
    items = [f"<dt>{escape(name)}</dt><dd>{escape(facts[name])}</dd>" for name in facts]
    return f"<dl>{''.join(items)}</dl>"


def _figures(audit: Any, record: Record) -> Iterator[tuple[str, Any]]:
    """Yield each title and figure. One is drawn only when the last is done with."""
    level = audit.targets["target"].get("confidence_level")
    if audit.by_label is None:
        level = None
    elif audit.changes is not None:
        changes = ChangeDisplay(audit.changes).plot(confidence_level=level)
        yield "Who gains and who loses", changes.figure_
    # Unless it is a target, coverage adds nothing to the decisions' rates and errors.
    if record.are_decisions and level is None:
        return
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
