"""What all Displays share. Matplotlib is imported only when something is drawn."""

import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from fair_mapie._inputs.columns import describe_key
from fair_mapie._typing import Axes

# The palette of Okabe and Ito. Colour never carries meaning without a marker or text.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<", ">")
# The inches of a line of text.
LINE_HEIGHT = 0.17
_MAX_NAME = 160
# Unicode's categories of control characters, surrogates and unassigned code points.
_UNPRINTABLE = ("Cc", "Cs", "Cn")


def series_style(position: int) -> tuple[str, str]:
    """Return a colour and a marker. The first 70 series all get different pairs."""
    return COLORS[position % len(COLORS)], MARKERS[position % len(MARKERS)]


def get_axes(ax: Axes | None, figsize: tuple[float, float]) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    _, new_ax = plt.subplots(figsize=figsize, layout="constrained")
    return new_ax


def get_axes_pair(ax: Sequence[Axes] | None, figsize: tuple[float, float]) -> Any:
    """Return `ax` as an array of two axes, or two axes side by side in a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, axes = plt.subplots(1, 2, figsize=figsize, layout="constrained", sharey=True)
        return axes
    return check_axes(ax, 2)


def check_axes(ax: Sequence[Axes], n_panels: int) -> Any:
    """Return the user's axes as an array, with one for each panel."""
    axes = np.array(ax).ravel()
    if len(axes) != n_panels:
        raise ValueError(
            f"ax must hold {n_panels} axes, one for each panel; got {len(axes)}."
        )
    return axes


def count_lines(text: str) -> int:
    """Return the number of lines in a wrapped name."""
    return text.count("\n") + 1


def legend_height(names: Sequence[str]) -> float:
    """Return the inches that a legend of these names needs."""
    return sum(0.08 + LINE_HEIGHT * count_lines(name) for name in names)


def name_overlay(name: str | None, n_earlier: int) -> str:
    """Return what tells a Display's legend entries from those of the earlier ones."""
    if name:
        return f" ({plain_text(name)})"
    return f" (sets {n_earlier + 1})" if n_earlier > 0 else ""


def printable(name: object) -> str:
    """Spell a user's name so that any page can hold it.

    Control characters, which HTML and SVG forbid, are shown as escapes. The end of a
    very long name is cut.
    """
    text = describe_key(name)
    if len(text) > _MAX_NAME:
        text = text[:_MAX_NAME] + "..."
    return "".join(_escape_if_unprintable(character) for character in text)


def _escape_if_unprintable(character: str) -> str:
    if unicodedata.category(character) in _UNPRINTABLE:
        return character.encode("unicode_escape").decode("ascii")
    return character


def plain_text(name: object, width: int = 32) -> str:
    """Wrap a user's name for a plot, and keep Matplotlib from reading it as maths."""
    text = textwrap.fill(printable(name), width).replace("$", r"\$")
    # Before Matplotlib 3.10, a legend drops a name that starts with an underscore.
    return f" {text}" if text.startswith("_") else text
