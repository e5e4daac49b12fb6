"""From a metric's arguments to its totals, in memory or one partition at a time."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fair_mapie._compat import count_rows
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._inputs.containers import is_lazy
from fair_mapie._inputs.dask import compute_partitions
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.groups import Groups
from fair_mapie._inputs.labels import describe_unknown, warn_of_new_labels
from fair_mapie._inputs.sets import read_truth_and_sets
from fair_mapie._inputs.weights import read_weights
from fair_mapie._typing import Data, Ints
from fair_mapie.metrics._cells import Totals
from fair_mapie.metrics._outcomes import NEED_TRUTH, Outcomes, Quantity

# These depend on how many labels there are.
_NEED_FULL_SIZE = ("full_set_rate", "log_set_size")


@dataclass(frozen=True)
class Arguments:
    """What a metric was given."""

    y_true: Data = None
    y_pred: Data = None
    labels: Data = None
    sample_weight: Data = None
    sensitive_features: Data = None


class _Part(NamedTuple):
    """The totals of some rows, and what the checks on all rows need of them."""

    totals: Totals
    weight: float
    labels: list[Any]
    new_labels: list[Any]
    share_of_new: float


def add_up(
    quantity: Quantity,
    arguments: Arguments,
    by_label: bool = False,
    is_group: bool = False,
) -> Totals:
    """Sum a quantity in each group, or over all rows if there are no groups.

    `is_group` says that the rows may be just one group, as in a MetricFrame. Then they
    may have no weight, which gives NaN, or a single true label, which may be new.
    """
    inputs = vars(arguments).copy()
    labels = inputs.pop("labels")
    read_part = partial(_read_part, quantity, by_label, labels)
    if not is_lazy(arguments.y_pred):
        results = [read_part(**inputs)]
    elif labels is None and quantity in (*NEED_TRUTH, *_NEED_FULL_SIZE):
        raise ValueError(
            "With Dask, pass labels=estimator.classes_: a partition may lack a class."
        )
    else:
        results = compute_partitions(read_part, **inputs)
    parts = [part for part in results if part is not None]
    if not parts:
        raise ValueError("y_pred has no rows, so the metric is undefined.")

    if arguments.sample_weight is not None:
        # Only beside the other parts does a part's weight show as negligible.
        sums = np.array([part.weight for part in parts])
        weights = read_weights(sums, len(parts), is_part=is_group)
        if weights.any():
            parts = [parts[i] for i in np.flatnonzero(weights)]
    new_labels = _report_new_labels(parts, is_group)
    return Totals.merge([_with_common_strata(part, new_labels) for part in parts])


def _read_part(
    quantity: Quantity, by_label: bool, labels: Data, **inputs: Data
) -> _Part | None:
    """Add up rows that are in memory, or return None if there are none."""
    given = Arguments(labels=labels, **inputs)
    check_aligned(**inputs)
    weights = rows = None
    if given.sample_weight is not None:
        n_rows = count_rows(given.y_pred)
        weights = read_weights(given.sample_weight, n_rows, is_part=True)
        rows = None if weights.all() else np.flatnonzero(weights)
    outcomes = _read_outcomes(quantity, given, rows)
    n_rows = len(outcomes.mask if weights is None else weights)
    if n_rows == 0:
        return None
    if given.sensitive_features is None:
        groups = Groups.of_everyone(n_rows)
    else:
        groups = encode_groups(given.sensitive_features, n_rows, allow_missing=True)
    if weights is not None and rows is not None:
        groups = groups.take(rows)
        weights = weights[rows]

    strata = outcomes.y if by_label else None
    return _Part(
        totals=Totals.from_rows(groups, strata, *outcomes.weigh(quantity, weights)),
        weight=n_rows if weights is None else weights.sum(),
        labels=outcomes.labels or [],
        new_labels=outcomes.new_labels,
        share_of_new=outcomes.share_of_new(weights),
    )


def _read_outcomes(quantity: Quantity, given: Arguments, rows: Ints | None) -> Outcomes:
    """Read no more than the quantity needs. All true labels may be new."""
    y_true, y_pred, labels = given.y_true, given.y_pred, given.labels
    if quantity in NEED_TRUTH:
        return Outcomes(
            *read_truth_and_sets(y_true, y_pred, labels, is_part=True, rows=rows)
        )
    sets = Outcomes.of_sets(y_pred, labels, rows)
    if y_true is not None and len(y_true) != (n_rows := count_rows(y_pred)):
        raise ValueError(f"y_true has {len(y_true)} rows, but y_pred has {n_rows}.")
    may_lack_labels = labels is None and sets.labels is not None
    if quantity in _NEED_FULL_SIZE and may_lack_labels and y_true is not None:
        # Python sets name only their members, and y_true may hold more labels.
        sets = Outcomes(*read_truth_and_sets(y_true, y_pred, rows=rows))
    return Outcomes(None, sets.mask, sets.labels)


def _report_new_labels(parts: list[_Part], is_group: bool) -> list[Any]:
    """Return the parts' new labels, with one warning, or an error if all are new."""
    new_labels = list(dict.fromkeys(new for part in parts for new in part.new_labels))
    if not new_labels:
        return []
    shares = [part.share_of_new for part in parts]
    if min(shares) == 1 and not (is_group and len(new_labels) == 1):
        raise ValueError(describe_unknown(new_labels, parts[0].labels, "y_true"))
    share = np.average(shares, weights=[part.weight for part in parts])
    warn_of_new_labels(new_labels, float(share), "y_true")
    return new_labels


def _with_common_strata(part: _Part, new_labels: list[Any]) -> Totals:
    """Number a part's new true labels as they are among those of all parts."""
    if not part.new_labels:
        return part.totals
    code_of = {label: code for code, label in enumerate([*part.labels, *new_labels])}
    codes = np.array([code_of[label] for label in [*part.labels, *part.new_labels]])
    return replace(part.totals, strata=codes[part.totals.strata])
