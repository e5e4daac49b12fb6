"""An audit as one page, which loads nothing."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Iterator
from html import escape
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fair_mapie._plotting import COLORS, printable
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.inspection import _report
from fair_mapie.inspection._group_displays import (
    GroupMetricsDisplay,
    SetSizeDistributionDisplay,
)
from fair_mapie.inspection._label_display import LabelMetricsDisplay, rows_and_series
from fair_mapie.inspection._targets import LEVEL

if TYPE_CHECKING:
    from fair_mapie.inspection._audit import Audit

_MAX_LABELS = 15
_MAX_ATTRIBUTES = 4
_METHOD = (
    "Intervals are at 95%. A group's coverage has an exact binomial interval, and its "
    "mean size a t interval that allows for a rare unseen size. A gap is the highest "
    "group minus the lowest; a label gap is the largest such gap among cases with the "
    "same true label. The gaps' intervals and p-values allow for every pair of groups, "
    "label and kind of gap that was compared. The findings name the pair with the "
    "strongest evidence, which may not be the pair that is furthest apart. Points are "
    "percentage points. Rows are taken as unseen in training and calibration."
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.2rem; margin: 2rem 0 .6rem; }
h2, li { overflow-wrap: anywhere; }
li { margin-bottom: .5rem; }
table { border-collapse: collapse; font-size: .9rem;
        font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #ccc; text-align: left; }
img { max-width: 100%; }
"""

_VERDICTS = {
    None: "",
    "missed": "<p><strong>Verdict: a target is missed.</strong></p>",
    "undecided": "<p><strong>Verdict: undecided.</strong> No target is shown to be "
    "missed, but there are too few rows to show that all are met.</p>",
    "met": "<p><strong>Verdict: all targets are met.</strong></p>",
}


def as_page(audit: Audit) -> str:
    """Return the whole page."""
    import matplotlib

    # The browser draws the plots' text, so it needs none of Matplotlib's glyphs.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does")
        plots = "\n".join(_plots(audit))
    units = "People" if "people" in audit.overall else "They"
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Audit of prediction sets</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>Audit of prediction sets</h1>
<p>A prediction set is a short list of labels. Coverage is how often the list holds the
true label. A shorter list helps a decision more.</p>
{_VERDICTS[audit.verdict]}
<h2>Findings</h2>
{_report.html_reading(audit)}
{plots}
{_report.html_tables(audit, "h2")}
{_label_table(audit)}
<h2>Method</h2>
<p>{_METHOD} {units} are taken as independent.</p>
</body>
</html>
"""


def _plots(audit: Audit) -> Iterator[str]:
    level = audit.targets["target"].get(LEVEL)
    scores = _report.standing_out(audit.by_group)
    groups, which = _report.top_rows(audit.by_group, scores)
    yield _image(
        f"Each group{which}",
        GroupMetricsDisplay(groups).plot(confidence_level=level).figure_,
    )
    for title, table in _label_tables(audit):
        shown, note = _labels_to_plot(table)
        display = LabelMetricsDisplay(shown).plot(confidence_level=level)
        yield _image(title + note, display.figure_)
    sizes = _report.top_rows(audit.size_counts, scores)[0]
    yield _image(
        f"Set sizes in each group{which}",
        SetSizeDistributionDisplay(sizes).plot().figure_,
    )


def _label_tables(audit: Audit) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the table by label, or those of the attributes with the clearest gaps."""
    if audit.by_label is None:
        return
    if audit.gaps_by_attribute is None:
        yield "Each true label and group", audit.by_label
        return
    p_values = audit.gaps_by_attribute["p_value"].groupby(level=0, sort=False).min()
    for name in p_values.index[p_values.rank(method="first") <= _MAX_ATTRIBUTES]:
        yield f"Each true label, by {printable(name)}", audit.by_label.loc[name]


def _labels_to_plot(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    rows, series = (codes for codes, _ in rows_and_series(table))
    scores = _report.standing_out(table, rows)
    shown = _among_top(rows, scores, _MAX_LABELS)
    shown &= _among_top(series, np.where(shown, scores, -1), len(COLORS))
    return table[shown], "" if shown.all() else ": those that stand out most"


def _among_top(codes: Ints, scores: Floats, limit: int) -> Bools:
    return np.isin(codes, pd.Series(scores).groupby(codes).max().nlargest(limit).index)


def _label_table(audit: Audit) -> str:
    if (table := audit.by_label) is None:
        return ""
    scores = _report.standing_out(table, rows_and_series(table)[0][0])
    shown, which = _report.top_rows(table, scores)
    title = f"By true label and group{which}"
    return _report.html_table(title, _report.format_cells(shown), "h2")


def _image(title: str, figure: Any) -> str:
    import matplotlib.pyplot as plt

    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    plt.close(figure)
    source = f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
    return (
        f'<h2>{escape(title)}</h2><p><img alt="A plot. {escape(title)}. The tables '
        f'below have the figures." src="{source}"></p>'
    )
