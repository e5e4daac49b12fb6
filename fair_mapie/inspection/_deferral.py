"""What each threshold on a label's probability would decide, and get wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fair_mapie._inputs.blocks import row_blocks
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._inputs.containers import as_array, column_names
from fair_mapie._inputs.labels import check_classes
from fair_mapie._inputs.people import take
from fair_mapie._inputs.probabilities import read_class_probabilities
from fair_mapie._inputs.weights import read_weights
from fair_mapie._typing import Data, Floats, Ints
from fair_mapie.inspection._estimates import Breakdown, as_records
from fair_mapie.inspection._means import Columns, Tally, pool, summarize
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.inspection._tables import DECISION_LEVEL, figures, index_of

_N_THRESHOLDS = 100


def deferral_curves(
    y_true: Data,
    proba: Data,
    sensitive_features: Data,
    labels: Data,
    intersect: bool,
    sample_weight: Data,
) -> pd.DataFrame:
    """Return a row for each label, group and threshold at which a case is decided."""
    if y_true is None:
        raise ValueError("The error of a decision needs y_true; got None.")
    check_aligned(
        y_true=y_true,
        proba=proba,
        sensitive_features=sensitive_features,
        sample_weight=sample_weight,
    )
    top_sets, confidences = _read_top_labels(proba, labels)
    # As sets of the top label alone, the columns are matched and ordered as in `audit`.
    rows = AuditRows.read(
        y_true, top_sets, sensitive_features, labels, intersect, sample_weight
    )
    if sample_weight is not None:
        confidences = confidences[read_weights(sample_weight, len(confidences)) > 0]
    n_copies = confidences.shape[1]
    if n_copies == 2:
        rows = _with_the_other_decision(rows)
    confidences = confidences.T.ravel()
    thresholds, steps = _find_steps(confidences, rows.decisions, len(rows.labels))

    parts = [_curves(rows, i, thresholds, steps) for i in range(len(rows.attributes))]
    keys, tables = zip(*parts, strict=True)
    index = index_of(rows, np.concatenate(keys), DECISION_LEVEL)
    table = pd.concat(tables).set_axis(index.repeat(_N_THRESHOLDS))
    table["decision_rate"] *= n_copies
    return table[table["threshold"].notna() & (table["count"] > 0)]


def _read_top_labels(proba: Data, labels: Data) -> tuple[Data, Floats]:
    """Return each row's top label as a set, under proba's header, and its chance.

    Of two labels either can be decided, so the other's chance is a second column.
    """
    array = as_array(proba, "proba", mixed=False)
    if array.ndim != 2 or array.shape[1] < 2:
        raise ValueError(
            f"proba must have a column for each class; got shape {array.shape}. Pass "
            "the whole result of `predict_proba`."
        )
    n_labels = array.shape[1]
    if labels is not None:
        n_labels = len(check_classes(labels, "labels"))
    array = read_class_probabilities(array, range(n_labels), "proba")

    mask = np.empty(array.shape, dtype=bool)
    confidences = np.empty((len(array), 2 if n_labels == 2 else 1))
    # The blocks are checked as they are read.
    for rows, block in row_blocks(array):
        mask[rows] = block.argmax(axis=1, keepdims=True) == np.arange(n_labels)
        confidences[rows, 0] = block.max(axis=1)
        if n_labels == 2:
            confidences[rows, 1] = block.min(axis=1)
    header = column_names(proba)
    top_sets = mask if header is None else pd.DataFrame(mask, columns=header)
    return top_sets, confidences


def _with_the_other_decision(rows: AuditRows) -> AuditRows:
    """Append a copy of each row, whose set is the other of the two labels."""
    twice = np.tile(np.arange(rows.n_rows), 2)
    mask = np.concatenate([rows.outcomes.mask, ~rows.outcomes.mask])
    return replace(
        rows,
        outcomes=replace(rows.outcomes, y=take(rows.outcomes.y, twice), mask=mask),
        attributes=[groups.take(twice) for groups in rows.attributes],
        weights=take(rows.weights, twice),
        has_outcome=take(rows.has_outcome, twice),
    )


def _find_steps(
    confidences: Floats, top_labels: Ints, n_labels: int
) -> tuple[Floats, Ints]:
    """Return each label's falling thresholds, and the first one that each row reaches.

    They are the percentiles of the label's rows. Ties leave fewer, and then NaN.
    """
    thresholds = np.full((n_labels, _N_THRESHOLDS), np.nan)
    steps = np.empty(len(confidences), dtype=np.intp)
    shares = np.arange(_N_THRESHOLDS) / _N_THRESHOLDS
    for label in np.unique(top_labels):
        is_top = top_labels == label
        rising = np.unique(np.quantile(confidences[is_top], shares, method="lower"))
        thresholds[label, : len(rising)] = rising[::-1]
        n_reached = np.searchsorted(rising, confidences[is_top], side="right")
        steps[is_top] = len(rising) - n_reached
    return thresholds, steps


def _curves(
    rows: AuditRows, attribute: int, thresholds: Floats, steps: Ints
) -> tuple[Data, pd.DataFrame]:
    """Return the keys of an attribute's cells, and a row for each cell and step."""
    whole = Breakdown.of(rows, attribute)
    decisions, groups = whole.by_decision()
    n_bins = decisions.tally.n_cells * _N_THRESHOLDS
    bins = decisions.tally.cells * _N_THRESHOLDS + steps
    is_wrong = ~rows.outcomes.covered
    if rows.has_outcome is not None:
        is_wrong |= ~rows.has_outcome
    at_step = Tally.of(bins, n_bins, rows.weights, None).sums(is_wrong)
    sums = _accumulate(at_step)

    # Each row is in one bin, so the bins' own sums add up to those of all decisions.
    is_complete = decisions.keys["is_complete"].repeat(_N_THRESHOLDS)
    errors = summarize(sums, pool(at_step, is_complete), whole.heaviest)
    group_weights = whole.tally.weight_sums["w"][groups]
    columns = {
        "threshold": thresholds[decisions.keys["label"]].ravel(),
        "count": sums["n"].astype(int),
        "decision_rate": sums["w"] / group_weights.repeat(_N_THRESHOLDS),
    }
    columns |= figures("decision_error", errors)
    return as_records([decisions.keys]), pd.DataFrame(columns)


def _accumulate(at_step: Columns) -> Columns:
    """Return the sums over the rows that each cell has decided by each step."""
    sums = {}
    for term, column in at_step.items():
        combine = np.maximum if term == "heaviest" else np.add
        sums[term] = combine.accumulate(column.reshape(-1, _N_THRESHOLDS), 1).ravel()
    return sums
