"""A table of probabilities, with its columns in the order of the classes."""

import numpy as np
import pandas as pd

from fair_mapie._inputs import containers
from fair_mapie._inputs.columns import read_lists, to_list
from fair_mapie._inputs.headers import match_columns
from fair_mapie._typing import Data, Floats


def read_class_probabilities(proba: Data, classes: Data, name: str) -> Floats:
    """Read probabilities in the order of `classes`: by name, if they have names.

    This checks the shape. `row_blocks` checks the values as it hands them out.
    """
    if type(proba) is not np.ndarray or proba.ndim != 2:
        proba = _in_class_order(proba, classes, name)
        proba = containers.as_array(proba, "The table of probabilities", mixed=False)
    if proba.ndim != 2 or proba.shape[1] != len(classes):
        raise ValueError(
            f"The probabilities must have one column for each of the {len(classes)} "
            f"classes; got shape {proba.shape}."
        )
    if proba.dtype.kind in "fiub":  # Floats, integers or Booleans.
        return proba
    try:
        # pandas.NA is no float. As NaN, it gets the error that names its row.
        return np.where(pd.isna(proba), np.nan, proba.astype(object)).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The probabilities must be numbers ({error}). Pass only the classes' "
            "columns."
        ) from error


def _in_class_order(proba: Data, classes: Data, name: str) -> Data:
    """Read a frame, or a column that has a dict or a vector in each row."""
    first = containers.first_value(proba)
    has_records = containers.is_record(first)
    if has_records:
        proba = containers.read_records(proba, name)
    elif np.ndim(first) == 1 and not isinstance(proba, list | tuple):
        proba = read_lists(proba, name)
        for row, vector in enumerate(proba):
            if len(vector) != len(classes):
                raise ValueError(
                    f"Row {row} of {name} has {len(vector)} probabilities, but needs "
                    f"one for each of the {len(classes)} classes."
                )

    header = containers.column_names(proba)
    if header is None:
        return proba
    # The order of a dict's keys means nothing, so there is no position to go by.
    labels = to_list(classes)
    positions = match_columns(header, labels, name, is_ordered=not has_records)
    return proba if positions is None else containers.take_columns(proba, positions)
