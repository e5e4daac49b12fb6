"""Which rows of a long table to show: those that stand out most."""

import numpy as np
import pandas as pd

from fair_mapie._typing import Bools, Floats, Ints

MAX_ROWS = 30


def standing_out(table: pd.DataFrame, strata: Ints | None = None) -> Floats:
    """Score rows by how many margins they lie from the mean of their stratum.

    A row's score is the larger of those for its coverage and its mean size.
    """
    if strata is None:
        strata = np.zeros(len(table), dtype=int)
    table = table.reset_index(drop=True)
    columns = table.columns.intersection(["coverage", "mean_set_size"])
    scores = [_margins_from_the_mean(table, column, strata) for column in columns]
    return np.max(scores, axis=0)


def _margins_from_the_mean(table: pd.DataFrame, column: str, strata: Ints) -> pd.Series:
    means = table[column]
    counts = table["count"]
    stratum_totals = (counts * means).groupby(strata).transform("sum")
    stratum_counts = counts.groupby(strata).transform("sum")
    distances = stratum_totals / stratum_counts - means

    # An interval is not symmetric. The side that faces the stratum's mean counts.
    low = table[f"{column}_ci_low"]
    high = table[f"{column}_ci_high"]
    margins = high.where(distances > 0, low) - means
    # A row at the mean, with no margin on that side, gives 0 / 0.
    return (distances / margins).abs().fillna(0)


def top_rows(table: pd.DataFrame, scores: Floats) -> tuple[pd.DataFrame, str]:
    """Keep the rows with the highest scores, in their order, and say so for a title."""
    if len(table) <= MAX_ROWS:
        return table, ""
    highest_first = np.argsort(-scores, kind="stable")
    kept = np.sort(highest_first[:MAX_ROWS])
    return table.iloc[kept], f": the {MAX_ROWS} of {len(table):,} that stand out most"


def has_top_code(codes: Ints, scores: Floats, n_codes: int) -> Bools:
    """Tell which rows have one of the codes whose best rows score highest."""
    best_scores = pd.Series(scores).groupby(codes).max()
    top_codes = best_scores.nlargest(n_codes).index
    return np.isin(codes, top_codes)
