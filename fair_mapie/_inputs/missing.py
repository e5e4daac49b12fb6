"""What users are told about attributes that some rows lack."""

import warnings
from collections.abc import Hashable
from itertools import chain, compress

import numpy as np

from fair_mapie._inputs.columns import plain_text, preview
from fair_mapie._inputs.groups import Groups
from fair_mapie._inputs.labels import describe_missing_texts
from fair_mapie._typing import Floats, Ints
from fair_mapie.exceptions import MissingAttributeWarning

# What databases and spreadsheets write for a missing value, as `plain_text` spells it.
# But "None" may be a religion, and "NA" North America.
_MAYBE_MISSING = {"none", "null", "na", "n/a", "nat", "\\n", "#n/a", "#null!"}


def check_answered(groups: Groups, intersect: bool) -> None:
    """Refuse attributes that leave no groups to compare."""
    if groups.is_complete.all() or len(groups.codes) == 0:
        return
    on_texts = describe_missing_texts(groups.missing_texts)
    for name, share in _missing_shares(groups, None).items():
        if share == 1:
            raise ValueError(
                f"{_describe_column(name)} is missing in every row, so it has no "
                f"groups. Check how it was read or joined, or leave it out.{on_texts}"
            )
    if intersect and not groups.is_complete[groups.codes].any():
        raise ValueError(
            "No row has all the columns of sensitive_features, so their intersection "
            f"has no groups. Take the attributes apart, with intersect=False.{on_texts}"
        )
    for attribute in groups.apart():
        is_complete = attribute.is_complete
        if is_complete.sum() == 1 and not is_complete[attribute.codes].all():
            raise ValueError(
                f"{_describe_column(attribute.names[0])} is {attribute.keys[0]!r} or "
                "missing in every row, so it has just one group. If an empty cell is "
                f"an unticked box, fill it in. Otherwise leave it out.{on_texts}"
            )


def warn_of_missing(
    groups: Groups,
    intersect: bool,
    counts: Ints | Floats | None = None,
    *,
    addition: str = "",
) -> None:
    """Give the shares that are missing, and name groups such as "N/A", in one warning.

    `counts` are the rows behind each code. An `addition` tells of other missing values.
    """
    sentences = []
    is_complete = groups.is_complete
    if not is_complete.all() and not is_complete[groups.codes].all():
        sentences.append(_describe_missing(groups, intersect, counts))

    # Only the keys that have rows.
    keys = compress(groups.key_tuples, np.bincount(groups.codes))
    values = dict.fromkeys(chain.from_iterable(keys))
    texts = [value for value in values if isinstance(value, str | bytes)]
    marks = [t for t in texts if plain_text(t, fold_case=True) in _MAYBE_MISSING]
    if marks:
        sentences.append(
            f"sensitive_features holds {preview(marks)}, which counts as a group. If "
            "it stands for a missing value, replace it with NaN, or the true groups "
            "may be covered too little. If it is a real group, rename it."
        )
    if message := " ".join([*sentences, addition]).strip():
        warnings.warn(message, MissingAttributeWarning, stacklevel=2)


def _describe_missing(
    groups: Groups, intersect: bool, counts: Ints | Floats | None
) -> str:
    message = ""
    for name, share in _missing_shares(groups, counts).items():
        if share > 0:
            column = _describe_column(name)
            message += f"{column} is missing in {100 * share:.3g}% of the rows. "
    message += (
        "Such a row is in no group of that attribute, so promises and gaps concern "
        "the people who answered. Those who didn't may differ."
    )
    if intersect and len(groups.names) > 1:
        complete = np.average(groups.is_complete[groups.codes], weights=counts)
        message += (
            f" Intersections hold only the {100 * complete:.3g}% of rows that have "
            "every attribute; intersect=False uses each attribute wherever it is known."
        )
    return message + describe_missing_texts(groups.missing_texts)


def _missing_shares(
    groups: Groups, counts: Ints | Floats | None
) -> dict[Hashable, float]:
    """Return the share of the rows that lack each attribute."""
    by_key = np.bincount(groups.codes, counts, minlength=len(groups.keys))
    is_missing = [[value is None for value in key] for key in groups.key_tuples]
    shares = by_key @ np.array(is_missing) / by_key.sum()
    return dict(zip(groups.names, shares.tolist(), strict=True))


def _describe_column(name: Hashable) -> str:
    return "sensitive_features" if name is None else f"The attribute {name!r}"
