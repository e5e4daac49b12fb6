"""What a fitted estimator says of how its sets are made."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fair_mapie._estimators.mixin import get_predictor
from fair_mapie._inputs import preview, to_list
from fair_mapie._plotting import printable
from fair_mapie.model_selection._pipelines import unwrap
from fair_mapie.partitions import DecideOrDefer

_ON_COVERAGE = (
    "Unless it says otherwise, the guarantee tells where coverage reaches the "
    "confidence level, on average over calibrations. It is for new cases that are like "
    "those that set the thresholds."
)
_ON_CAPS = (
    "A case gets its most probable label if that probability reaches the threshold, "
    "and otherwise goes to a person. In the table, count is the number of calibration "
    "cases with that most probable label, and bound the highest error that the wrong "
    "ones among the decided leave plausible. The guarantee is for new cases like those."
)


class Method(NamedTuple):
    """Facts under their headings, and the partition's own table as text."""

    facts: dict[str, str]
    note: str
    thresholds: pd.DataFrame


def describe_method(estimator: Any, labels: list[Any], are_named: bool) -> Method:
    """Read the model, the method, the guarantee and the thresholds.

    `labels` are those of the audited sets, or only positions if they aren't named.
    """
    steps, classifier, _ = unwrap(estimator)
    predictor = get_predictor(classifier)
    _check_same_labels(to_list(predictor.models.classes), labels, are_named)

    models = predictor.models.members
    facts = {}
    if steps:
        facts["Earlier steps"] = ", then ".join(_one_line(step) for step in steps)
    facts["Model"] = _one_line(models[0])
    if len(models) > 1:
        facts["Model"] += f", trained on each of {len(models)} folds"
    if predictor.recalibrations:
        facts["Model"] += ", with recalibrated probabilities"

    # The settings of the fit, and not those that the estimator may have got since.
    settings = predictor.settings
    facts["Method"] = _one_line(settings.partition)
    table = _in_order_of_labels(classifier.partition_.to_frame(), labels)
    if isinstance(settings.partition, DecideOrDefer):
        # It reads no score, and its table has the caps.
        note = _ON_CAPS
        thresholds = table["threshold"].astype(object)
        table["threshold"] = thresholds.mask(thresholds == np.inf, "never decided")
    else:
        note = _ON_COVERAGE
        facts["Conformity score"] = _one_line(settings.score)
        facts["Confidence level"] = ", ".join(f"{v:g}" for v in settings.levels)
    reads = "Yes" if predictor.reads_groups else "No"
    facts["The method reads a case's group"] = reads
    facts["Guarantee"] = classifier.partition_.guarantee_
    return Method(facts, note, _as_text(table))


def _in_order_of_labels(table: pd.DataFrame, labels: list[Any]) -> pd.DataFrame:
    """Within each group, order cells of labels as the audit's own tables do."""
    cells = _cells_as_tuples(table)
    ends_in_label = [cell[-1] in labels for cell in cells]
    if not cells or not all(ends_in_label):
        return table
    # Groups are numbered as they first occur, so that they keep their order.
    groups, _ = pd.factorize(pd.Series([cell[:-1] for cell in cells]))
    ranks = [labels.index(cell[-1]) for cell in cells]
    return table.take(np.lexsort([ranks, groups]))


def _cells_as_tuples(table: pd.DataFrame) -> list[tuple[Any, ...]]:
    """Return each row's cell. A table of the user's own may name none."""
    if "group" in table and "label" in table:
        return list(zip(table["group"], table["label"], strict=True))
    names = table.get("cell", [])
    return [cell if isinstance(cell, tuple) else (cell,) for cell in names]


def _check_same_labels(classes: list[Any], labels: list[Any], are_named: bool) -> None:
    """Refuse an estimator that can't have made the sets, lest the page vouch for it."""
    if are_named:
        # As text, like a frame's header. Python sets may lack a label of the model's,
        # and the true labels may hold one that the model lacks.
        audited = {str(label) for label in labels}
        known = {str(label) for label in classes}
        agree = audited <= known or known <= audited
    else:
        agree = len(classes) == len(labels)
    if not agree:
        raise ValueError(
            f"estimator has the labels {preview(classes)}, but the audited sets have "
            f"{preview(labels)}. Pass the estimator that made the sets."
        )


def _one_line(value: object) -> str:
    return " ".join(repr(value).split())


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Spell a frame with any columns."""
    if any(name is not None for name in table.index.names):
        table = table.reset_index()
    headings = [printable(name).replace("_", " ") for name in table.columns]
    rows = [[_spell(value) for value in row] for row in table.itertuples(index=False)]
    return pd.DataFrame(rows, columns=headings)


def _spell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float | np.floating):
        # Six digits would turn a threshold of 0.9999999 into 1.
        is_nearly_one = 0 < abs(1 - float(value)) < 1e-5
        digits = 12 if is_nearly_one else 6
        return "-" if np.isnan(value) else f"{value:.{digits}g}"
    return printable(value)
