"""What a page records: what was audited, and how an estimator makes its sets."""

from datetime import date
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._cutoffs.table import Cutoffs
from fair_mapie._estimators.mixin import get_predictor
from fair_mapie._inputs.columns import preview, to_list
from fair_mapie._plotting import printable
from fair_mapie.inspection._reading import describe_rows
from fair_mapie.inspection._rows import AuditRows
from fair_mapie.inspection._wording import column_names, join, quote
from fair_mapie.model_selection._pipelines import unwrap
from fair_mapie.partitions import DecideOrDefer

_MAX_NAMED_LABELS = 30
_ON_COVERAGE = (
    "Unless it says otherwise, the guarantee tells where coverage reaches the "
    "confidence level, on average over calibrations. It is for new cases that are like "
    "those that set the thresholds."
)
_ON_CAPS = (
    "Each group has its own, in the table of thresholds. A label is decided if its "
    "probability is above the threshold and, of over two labels, the highest. The "
    "counts are of calibration cases, and bound is the highest error that the wrong "
    "ones among the decided leave plausible."
)


class Record:
    """What a filed page needs beside an audit's frames. It keeps no rows.

    `labels` are only positions if they aren't named. `decisions` and `referral` are the
    user's words for them, and `decided` the labels that some row gets alone.
    """

    def __init__(self, rows: AuditRows, overall: pd.Series) -> None:
        self.labels = rows.labels
        self.labels_are_named = rows.outcomes.labels is not None
        self.are_decisions = rows.decides_or_defers
        self.decisions = rows.decision_names
        self.referral = rows.attrs.get("deferred") or "referred"
        self.decided = [rows.labels[label] for label in np.unique(rows.decisions)]
        self.largest_size = int(rows.outcomes.sizes.max())

        labels = "their names were not given"
        if rows.outcomes.labels:
            labels = join(list(map(quote, rows.labels)), _MAX_NAMED_LABELS)
        attributes = []
        for groups in rows.attributes:
            combined = " combined" if len(groups.names) > 1 else ""
            name = join(column_names(groups)) + combined
            attributes.append(f"{name} ({groups.is_complete.sum():,} groups)")
        self.scope = {
            "Data": describe_rows(overall),
            "Labels": f"{len(rows.labels):,}: {labels}",
            "Attributes": "; ".join(attributes),
        }
        if rows.control is not None:
            self.scope["Compared within"] = join(column_names(rows.control))
        # The day of the audit, since its page may be written later.
        version = import_module("fair_mapie").__version__
        self.scope["Made"] = f"{date.today()}, with fair_mapie {version}"


def describe_method(
    estimator: Any, record: Record
) -> tuple[dict[str, str], dict[str, str], pd.DataFrame]:
    """Return the facts of the method, those of any policy, and the thresholds."""
    steps, classifier, _ = unwrap(estimator)
    predictor = get_predictor(classifier)
    classes = to_list(predictor.models.classes)
    _check_same_labels(classes, record.labels, record.labels_are_named)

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
    reads = "Yes" if predictor.reads_groups else "No"
    facts["The method reads a case's group"] = reads
    guarantee = classifier.partition_.guarantee_
    table = _in_order_of_labels(classifier.partition_.to_frame(), record.labels)
    if isinstance(settings.partition, DecideOrDefer):
        # It reads no score, and its table has the caps.
        policy, table = _describe_policy(table, classes, record)
        return facts, policy | {"Guarantee": guarantee}, _as_text(table)

    _check_full_sets(classifier, record)
    facts["Conformity score"] = _one_line(settings.score)
    facts["Confidence level"] = ", ".join(f"{v:g}" for v in settings.levels)
    floors = zip(classes, classifier.partition_.floor_thresholds_, strict=True)
    if scores := [f"{quote(k)} {_spell(v)}" for k, v in floors if v > -np.inf]:
        facts["Floors for labels"] = (
            f"For a coverage of {settings.min_label_coverage}, a label is also in the "
            f"set if its score is at most its own threshold: {join(scores)}."
        )
    facts |= {"Guarantee": guarantee, "Its meaning": _ON_COVERAGE}
    return facts, {}, _as_text(table)


def _describe_policy(
    table: pd.DataFrame, classes: list[Any], record: Record
) -> tuple[dict[str, str], pd.DataFrame]:
    """Return a line for each label's cut-off or, if the groups' differ, their table."""
    if not record.are_decisions:
        raise ValueError(
            "estimator gives one label or all, but some of the audited sets are "
            "neither. Pass the estimator that made the sets."
        )
    names = _as_names(record.labels if record.labels_are_named else classes, classes)
    lines = {}
    for name, label, word in zip(names, record.labels, record.decisions, strict=True):
        thresholds = table["threshold"][table["label"].map(str) == name]
        is_never = (thresholds == np.inf).all()
        if is_never and label in record.decided:
            raise ValueError(
                f"estimator never decides {name!r}, but some of the audited sets do. "
                "Pass the estimator that made the sets."
            )
        rule = f"the probability of {quote(name)} is above {_spell(thresholds.min())}"
        lines[f"Decision {quote(word)}"] = "Never" if is_never else f"If {rule}"

    if table.groupby("label")["threshold"].nunique().max() > 1:
        thresholds = table["threshold"].astype(object)
        table["threshold"] = thresholds.mask(thresholds == np.inf, "never decided")
        return {"Cut-offs": _ON_CAPS}, table
    where = "The cut-offs are the same in every group"
    if len(classes) > 2:
        where += ", and only a case's most probable label can be decided"
    return lines | {"Otherwise": f"A person decides. {where}."}, table[:0]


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


def _as_names(labels: list[Any], classes: list[Any]) -> list[str]:
    """Spell labels as text, like a frame's header, and 1 as the model's 1.0."""
    own = dict(zip(classes, classes, strict=True))
    return [str(own.get(label, label)) for label in labels]


def _check_same_labels(classes: list[Any], labels: list[Any], are_named: bool) -> None:
    """Refuse an estimator that can't have made the sets, lest the page vouch for it."""
    if are_named:
        # Python sets may lack a label of the model's, and the true labels may hold one
        # that the model lacks.
        audited = set(_as_names(labels, classes))
        known = {str(label) for label in classes}
        agree = audited <= known or known <= audited
    else:
        agree = len(classes) == len(labels)
    if not agree:
        raise ValueError(
            f"estimator has the labels {preview(classes)}, but the audited sets have "
            f"{preview(labels)}. Pass the estimator that made the sets."
        )


def _check_full_sets(classifier: Any, record: Record) -> None:
    """Refuse cut-offs that add up to over 1, if some set holds every label."""
    try:
        cutoffs = Cutoffs.from_estimator(classifier)
    except ValueError:  # The rule is no table of cut-offs.
        return
    # Probabilities that were saved with few digits may add up to a little more.
    is_possible = min(map(sum, cutoffs.cutoffs)) <= 1 + 0.01 * len(cutoffs.labels)
    is_possible |= cutoffs.unseen_groups == "full_set"
    if record.largest_size == len(cutoffs.labels) and not is_possible:
        raise ValueError(
            "estimator never gives a set of every label, but the audited sets have "
            "some. Pass the estimator that made the sets."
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
