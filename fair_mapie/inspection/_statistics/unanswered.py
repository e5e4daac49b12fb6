"""The rows that lack an attribute or a control feature, and their line in tables."""

from dataclasses import replace
from typing import Any

import numpy as np

from fair_mapie._inputs import Groups, describe_key
from fair_mapie._inputs.groups import check_answered, warn_of_missing

# Their key in a table. pandas would turn None into NaN, and then integers into floats.
MISSING = describe_key(None)


def check_missing(groups: Groups, intersect: bool, control: Groups | None) -> None:
    """Refuse missing values that leave nothing to compare, or that a table confuses."""
    check_answered(groups, intersect)
    _check_key_is_free(groups, "sensitive_features")
    if control is None:
        return
    _check_key_is_free(control, "control_features")
    if missing_share(control) == 1:
        raise ValueError(
            "No row has all of control_features, so no groups can be compared within "
            "them. Check how they were read or joined, or leave some out."
        )


def _check_key_is_free(groups: Groups, name: str) -> None:
    if groups.is_complete.all():
        return
    if any(MISSING in key for key in groups.key_tuples):
        raise ValueError(
            f"{name} has both missing values and the text {MISSING!r}, under which "
            "the tables show those. Make that text a missing value, or rename it."
        )


def warn_of_unanswered(groups: Groups, intersect: bool, control: Groups | None) -> None:
    """Give one warning for the attributes and the control features."""
    share = 0 if control is None else missing_share(control)
    on_control = ""
    if share > 0:
        on_control = (
            f"control_features is missing in {100 * share:.3g}% of the rows. They have "
            "no like cases to be compared with, and are left out of the gaps."
        )
    warn_of_missing(groups, intersect, addition=on_control)


def missing_share(groups: Groups) -> float:
    """Return the share of the rows that are in no group."""
    is_complete = groups.is_complete
    if is_complete.all():
        return 0.0
    return float(np.mean(~is_complete[groups.codes]))


def with_one_missing_key(groups: Groups) -> Groups:
    """Give the rows that lack any column one key, the last. Drop keys without rows."""
    is_complete = groups.is_complete
    has_rows = np.bincount(groups.codes, minlength=len(groups.keys)) > 0
    is_kept = is_complete & has_rows
    if is_kept.all():
        return groups

    kept = np.flatnonzero(is_kept)
    keys = [groups.keys[code] for code in kept]
    if has_rows[~is_complete].any():
        n_columns = len(groups.names)
        keys.append((None,) * n_columns if n_columns > 1 else None)
    new_codes = np.full(len(groups.keys), len(kept))
    new_codes[kept] = np.arange(len(kept))
    return replace(groups, codes=new_codes[groups.codes], keys=keys)


def name_missing(column: Groups) -> Groups:
    """Return one column's groups with the keys that a table has for them."""
    keys = [MISSING if key is None else key for key in column.keys]
    return replace(column, keys=keys)


def missing_once(key: Any) -> Any:
    """Shorten a table's key for a reader: an intersection needn't repeat MISSING."""
    if not isinstance(key, tuple):
        return key
    while len(key) > 1 and key[-2:] == (MISSING, MISSING):
        key = key[:-1]
    return key
