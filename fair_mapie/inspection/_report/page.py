"""An audit as one page, which loads nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fair_mapie.inspection._report.figures import html_figures
from fair_mapie.inspection._report.rendering import html_reading, html_tables
from fair_mapie.inspection._report.tables import gap_table, group_table, label_table

if TYPE_CHECKING:
    from fair_mapie.inspection._audit import Audit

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
    tables = [
        group_table(audit.by_group),
        gap_table(audit.gaps, audit.gaps_by_attribute),
    ]
    label_tables = [] if audit.by_label is None else [label_table(audit.by_label)]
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
{html_reading(audit.reading)}
{html_figures(audit)}
{html_tables(tables, heading="h2")}
{html_tables(label_tables, heading="h2")}
<h2>Method</h2>
<p>{_METHOD} {units} are taken as independent.</p>
</body>
</html>
"""
