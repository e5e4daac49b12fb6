"""The page's plot of what each group gets, where every set is one label or all."""

from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._plotting import COLORS, LINE_HEIGHT, count_lines, get_axes, plain_text
from fair_mapie.inspection._tables import missing_once

# A narrower bar has no room for its figure.
_MIN_LABELLED = 0.05
# Two blues first: red or green would pass for a judgement of the decision.
_COLORS = [COLORS[i] for i in (0, 5, 3, 4, 2, 1)]


def plot_decisions(rates: pd.DataFrame, referral: str) -> Any:
    """Return a figure with a bar for each group, given its rate of each decision."""
    if rates.shape[1] > len(_COLORS):
        rates = rates.sum(axis=1).to_frame("decided")
    bars = list(zip(rates, rates.to_numpy().T, _COLORS, strict=False))
    # With two labels, referrals lie between them, as their probabilities do.
    place = 1 if len(bars) == 2 else len(bars)
    bars.insert(place, (referral, 1 - rates.sum(axis=1).to_numpy(), "#DDDDDD"))

    names = [plain_text(missing_once(key), width=45) for key in rates.index]
    row_height = 0.06 + LINE_HEIGHT * max(map(count_lines, names))
    ax = get_axes(None, figsize=(9, 0.7 + row_height * len(names)))
    starts = np.zeros(len(names))
    for name, shares, color in bars:
        drawn = ax.barh(range(len(names)), shares, left=starts, color=color)
        drawn.set_label(plain_text(name))
        texts = [f"{share:.0%}" if share >= _MIN_LABELLED else "" for share in shares]
        ink = "white" if color == _COLORS[0] else "black"
        ax.bar_label(drawn, texts, label_type="center", color=ink)
        starts = starts + shares
    ax.set_yticks(range(len(names)), names)
    ax.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xticks=[])
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    return ax.figure
