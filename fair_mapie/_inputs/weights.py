"""The rows' weights."""

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import preview, read_column
from fair_mapie._typing import Data, Floats

# `pandas.read_sas` gives 5e-79 for 0. No design puts real weights this far apart.
NEGLIGIBLE_RATIO = 1e-30


def read_weights(sample_weight: Data, n_rows: int, *, is_part: bool = False) -> Floats:
    """Return a finite weight of at least 0 for each row.

    A weight that is negligible beside the largest becomes exactly 0. All may be 0 only
    if these are a part of the rows, and the caller checks the whole.
    """
    column = read_column(sample_weight, "sample_weight")
    if len(column) != n_rows:
        raise ValueError(
            f"sample_weight has {len(column)} values, but the data has {n_rows} rows."
        )
    if n_missing := np.count_nonzero(pd.isna(column)):
        raise ValueError(
            f"sample_weight has {n_missing} missing value(s). Give those rows a "
            "weight of 0 if they stand for nobody."
        )
    try:
        weights = column.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}.") from error
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        raise ValueError(
            "sample_weight must hold finite numbers of at least 0; got "
            f"{preview(weights[~is_valid])}."
        )
    weights[weights < NEGLIGIBLE_RATIO * weights.max(initial=0)] = 0
    if n_rows > 0 and not weights.any() and not is_part:
        raise ValueError("sample_weight is zero in every row, which leaves no rows.")
    return weights


def relative_weights(weights: Floats | None) -> Floats | None:
    """Scale positive weights to at most 1. Equal ones change nothing, and give None."""
    if weights is None or len(weights) == 0 or weights.min() == weights.max():
        return None
    return weights / weights.max()
