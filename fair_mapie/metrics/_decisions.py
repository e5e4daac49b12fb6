"""From a column of decisions to the sets that the metrics and the audit read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import factorize, preview, to_list
from fair_mapie._inputs.labels import check_classes, read_labels
from fair_mapie._typing import Data


def decisions_to_sets(decisions: Data, labels: Data, *, deferred: Any) -> pd.DataFrame:
    """Turn a column of decisions, such as approve, decline and refer, into sets.

    A decision becomes the set of its one label, and a deferral the set of all labels.
    So the metrics and :func:`~fair_mapie.inspection.audit` can judge any policy.

    Parameters
    ----------
    decisions : array-like of shape (n_samples,)
        Each row's decision. A missing or unknown one is an error.
    labels : dict, or array-like of shape (n_classes,)
        A dict from each decision to the true label for which it is right, such as
        ``{"approve": 0, "decline": 1}``. Several decisions may share a label. If the
        decisions are named as the labels, a list of those will do. Name every label,
        even one that is never decided.
    deferred : value or list of values
        The decisions that leave a case open, such as ``"refer"``; ``[]`` if none does.

    Returns
    -------
    sets : DataFrame of shape (n_samples, n_classes)
        A Boolean column for each label, with the index of `decisions` if it has one.
        A list's labels keep their order. A dict's are sorted, as `classes_` is. Its
        ``attrs`` keep the decisions' names, which the audit's findings and page use.

    Examples
    --------
    >>> from fair_mapie.metrics import decisions_to_sets
    >>> decisions_to_sets(
    ...     ["approve", "refer", "decline"],
    ...     {"approve": "repaid", "decline": "default"},
    ...     deferred="refer",
    ... )
       default  repaid
    0    False    True
    1     True    True
    2     True   False
    """
    if isinstance(labels, Mapping):
        decided = to_list(labels)
        columns, classes = factorize(list(labels.values()), "labels")
    else:
        decided = classes = check_classes(labels, "labels")
        columns = np.arange(len(classes))
    if len(classes) < 2:
        raise ValueError(
            f"labels must name at least two labels; got {classes}. Add those that are "
            "never decided, or a deferral would look like a decision."
        )
    deferrals = to_list(deferred if pd.api.types.is_list_like(deferred) else [deferred])
    if both := [value for value in deferrals if value in decided]:
        raise ValueError(f"{preview(both)} is in both labels and deferred. Choose one.")

    known = [*decided, *deferrals]
    codes, found = read_labels(decisions, "decisions", known, is_needed=False)
    if (codes < 0).any():
        raise ValueError(
            "decisions is missing or blank at the position(s) "
            f"{preview(np.flatnonzero(codes < 0))}. Drop those rows or, if they were "
            "deferred, fill in a value that `deferred` names."
        )
    if unknown := [value for value in found if value not in known]:
        raise ValueError(
            f"decisions holds {preview(unknown)}, but labels and deferred name only "
            f"{preview(known)}. Check the spelling and type, or pass labels as a dict "
            "from each decision to its label, such as {'approve': 0, 'decline': 1}."
        )

    known_sets = np.ones((len(known), len(classes)), dtype=bool)
    known_sets[: len(decided)] = columns[:, None] == np.arange(len(classes))
    found_sets = known_sets[[known.index(value) for value in found]]
    index = decisions.index if isinstance(decisions, pd.Series | pd.DataFrame) else None
    sets = pd.DataFrame(found_sets[codes], index=index, columns=classes)
    # As text alone, which pandas can write to Parquet.
    words = pd.Series(map(str, decided)).groupby(columns).agg(" or ".join)
    sets.attrs["decisions"] = dict(zip(map(str, classes), words, strict=True))
    sets.attrs["deferred"] = " or ".join(map(str, deferrals))
    return sets
