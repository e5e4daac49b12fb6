"""What a fitted estimator says of how its sets are made."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fair_mapie._estimators.mixin import get_predictor
from fair_mapie._inputs import preview, to_list
from fair_mapie._plotting import printable
from fair_mapie.inspection._report.record import Record
from fair_mapie.model_selection._pipelines import unwrap
from fair_mapie.partitions import DecideOrDefer


class Method(NamedTuple):
    """Facts under their headings, and the partition's own table as text."""

    facts: dict[str, str]
    thresholds: pd.DataFrame


def describe_method(estimator: Any, record: Record) -> Method:
    """Read the model, the method, the guarantee and the thresholds."""
    steps, classifier, _ = unwrap(estimator)
    predictor = get_predictor(classifier)
    calibrated = predictor.calibrated
    _check_same_labels(to_list(calibrated.classes), record)

    models = predictor.models.members
    facts = {}
    if steps:
        facts["Earlier steps"] = ", then ".join(_one_line(step) for step in steps)
    facts["Model"] = _one_line(models[0])
    if len(models) > 1:
        facts["Model"] += f", trained on each of {len(models)} folds"
    if calibrated.recalibrations:
        facts["Model"] += ", with recalibrated probabilities"

    # The settings of the fit, and not those that the estimator may have got since.
    settings = calibrated.settings
    facts["Method"] = _one_line(settings.partition)
    # A cap on errors reads no score, and its table of thresholds has the caps.
    if not isinstance(settings.partition, DecideOrDefer):
        facts["Conformity score"] = _one_line(settings.score)
        facts["Confidence level"] = ", ".join(f"{v:g}" for v in settings.levels)
    reads = "Yes" if calibrated.reads_groups else "No, though the model itself may"
    facts["Reads a case's group"] = reads
    facts["Guarantee"] = classifier.partition_.guarantee_
    return Method(facts, _as_text(classifier.partition_.to_frame()))


def _check_same_labels(classes: list[Any], record: Record) -> None:
    """Refuse an estimator that can't have made the sets, lest the page vouch for it."""
    if record.labels_are_named:
        # As text, like a frame's header. Python sets may lack a label of the model's,
        # and the true labels may hold one that the model lacks.
        audited = {str(label) for label in record.labels}
        known = {str(label) for label in classes}
        agree = audited <= known or known <= audited
    else:
        agree = len(classes) == len(record.labels)
    if not agree:
        raise ValueError(
            f"estimator has the labels {preview(classes)}, but the audited sets have "
            f"{preview(record.labels)}. Pass the estimator that made the sets."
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
