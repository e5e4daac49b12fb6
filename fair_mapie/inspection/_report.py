"""An audit in words: as text, as a notebook's output and as a page."""

import textwrap
from base64 import b64encode
from html import escape
from io import BytesIO
from typing import Any

import pandas as pd

from fair_mapie._inputs import describe_key
from fair_mapie.inspection._group_displays import (
    GroupMetricsDisplay,
    SetSizeDistributionDisplay,
)
from fair_mapie.inspection._intervals import ALPHA

_SMALL_GROUP = 30
# For each gap: its name, and the scale, digits and unit in which to say it.
_GAPS = {
    "set_size": ("Mean set size", 1, 2, "labels"),
    "coverage": ("Coverage", 100, 1, "percentage points"),
    "singleton_rate": ("The share of one-label sets", 100, 1, "percentage points"),
}
_METHOD = (
    "Intervals are at 95%. A group's coverage has an exact binomial interval, and its "
    "mean size a t interval that allows for a rare unseen size. A gap is the highest "
    "group minus the lowest; its interval and p-value allow for comparing every pair "
    "of groups, but not for looking at three gaps. Rows are taken as independent, and "
    "as unseen in training and calibration."
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
div { overflow-x: auto; }
li { margin-bottom: .4rem; overflow-wrap: anywhere; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #ccc; text-align: right; }
tr > :first-child { text-align: left; }
td:nth-child(2), td:nth-child(3),
div > div:first-of-type td + td { white-space: nowrap; }
img { max-width: 100%; }
"""


def as_text(by_group: pd.DataFrame, gaps: pd.DataFrame) -> str:
    """Return the reading and the tables as plain text."""
    reading = "\n".join(
        textwrap.fill(line, 88, initial_indent="- ", subsequent_indent="  ")
        for line in _read(by_group, gaps)
    )
    tables = [t.to_string(index=False) for t in (_groups(by_group), _gaps(gaps))]
    return "\n\n".join([_title(by_group), reading, *tables])


def as_fragment(by_group: pd.DataFrame, gaps: pd.DataFrame) -> str:
    """Return the reading and the tables as HTML."""
    items = "".join(f"<li>{escape(line)}</li>" for line in _read(by_group, gaps))
    # The classes keep a notebook from reading a "$" in a group's name as maths.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{_title(by_group)}</p>'
        f"<ul>{items}</ul><h3>By group</h3>{_html_table(_groups(by_group))}"
        f"<h3>Gaps</h3>{_html_table(_gaps(gaps))}</div>"
    )


def as_page(
    by_group: pd.DataFrame, gaps: pd.DataFrame, size_counts: pd.DataFrame
) -> str:
    """Return a whole page, which loads nothing."""
    metrics = GroupMetricsDisplay(by_group).plot().figure_
    sizes = SetSizeDistributionDisplay(size_counts).plot().figure_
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
{as_fragment(by_group, gaps)}
<h3>Plots</h3>
{_image(metrics, "Coverage and mean set size of each group, with intervals")}
{_image(sizes, "The share of sets of each size in each group")}
<h3>Method</h3>
<p>{_METHOD}</p>
</body>
</html>
"""


def _title(by_group: pd.DataFrame) -> str:
    counts = by_group["count"]
    coverage, size = by_group[["coverage", "mean_set_size"]].T @ counts / counts.sum()
    return (
        f"{counts.sum():,} sets in {len(counts)} groups: coverage {coverage:.3f}, "
        f"mean size {size:.2f}."
    )


def _read(by_group: pd.DataFrame, gaps: pd.DataFrame) -> list[str]:
    lines = []
    for gap in gaps.itertuples():
        name, scale, digits, unit = _GAPS[gap.Index]
        seen, low, high = (
            f"{value * scale:.{digits}f}"
            for value in (gap.difference, gap.ci_low, gap.ci_high)
        )
        if gap.p_value < ALPHA:
            lines.append(
                f"{name} differs between groups by more than chance explains. It is "
                f'highest for "{describe_key(gap.highest_group)}" and lowest for '
                f'"{describe_key(gap.lowest_group)}", {seen} {unit} apart; the true '
                f"gap is likely between {low} and {high}."
            )
            if gap.clearest_pair != (gap.highest_group, gap.lowest_group):
                higher, lower = map(describe_key, gap.clearest_pair)
                lines[-1] += (
                    f' The evidence is strongest for "{higher}" above "{lower}".'
                )
        else:
            lines.append(
                f"{name} differs by {seen} {unit} between groups, which chance can "
                f"explain. That doesn't show parity: the gap may reach {high}."
            )
    if n_small := (by_group["count"] < _SMALL_GROUP).sum():
        lines.append(
            f"{n_small} of the groups had fewer than {_SMALL_GROUP} rows, which is too "
            "few to tell much."
        )
    return lines


def _groups(by_group: pd.DataFrame) -> pd.DataFrame:
    def with_interval(column: str, digits: int) -> list[str]:
        columns = by_group[[column, f"{column}_ci_low", f"{column}_ci_high"]]
        return [_interval(digits, *row) for row in columns.to_numpy()]

    return pd.DataFrame(
        {
            "group": [describe_key(key) for key in by_group.index],
            "rows": [f"{count:,}" for count in by_group["count"]],
            "coverage [95%]": with_interval("coverage", 3),
            "mean size [95%]": with_interval("mean_set_size", 2),
            "one label": [f"{rate:.3f}" for rate in by_group["singleton_rate"]],
            "empty": [f"{rate:.3f}" for rate in by_group["empty_set_rate"]],
        }
    )


def _gaps(gaps: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "gap": gap.Index.replace("_", " "),
            "difference [95%]": _interval(3, gap.difference, gap.ci_low, gap.ci_high),
            "p-value": "<0.001" if gap.p_value < 0.001 else f"{gap.p_value:.3f}",
            "lowest": describe_key(gap.lowest_group),
            "highest": describe_key(gap.highest_group),
        }
        for gap in gaps.itertuples()
    )


def _interval(digits: int, value: float, low: float, high: float) -> str:
    return f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def _html_table(table: pd.DataFrame) -> str:
    return f"<div>{table.to_html(index=False, border=0, escape=True)}</div>"


def _image(figure: Any, description: str) -> str:
    import matplotlib.pyplot as plt

    buffer = BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    plt.close(figure)
    source = f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
    return f'<p><img alt="{description}" src="{source}"></p>'
