"""The estimates, the gaps and the targets as the frames that an `Audit` holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import describe_key
from fair_mapie._inputs.groups import Groups
from fair_mapie._typing import Data
from fair_mapie.inspection._estimates import (
    ALL,
    CHANGE_OF,
    OF_DECISIONS,
    OF_LABELS,
    SUBGROUP,
    kind_of,
    select,
    select_affected,
    select_subgroups,
)
from fair_mapie.inspection._gaps import Gap, extremes
from fair_mapie.inspection._means import Columns, limits
from fair_mapie.inspection._rows import MISSING, AuditRows
from fair_mapie.inspection._subgroups import Subgroup
from fair_mapie.inspection._targets import Target
from fair_mapie.metrics._cells import Cells

LABEL_LEVEL = "true_label"
DECISION_LEVEL = "decision"
_TARGET_FIGURES = ["target", "value", "ci_low", "ci_high", "verdict", "rows_needed"]


def tabulate(
    rows: AuditRows, estimates: Data, level: str | None = None, overall: bool = False
) -> pd.DataFrame:
    """Return the table by group, by `LABEL_LEVEL` or `DECISION_LEVEL`, or `overall`."""
    of_decisions = level == DECISION_LEVEL
    columns: Columns = {}
    for quantity in OF_DECISIONS if of_decisions else OF_LABELS:
        cells = select(estimates, quantity, level is not None, whole=overall)
        if overall:
            cells = cells[cells["attribute"] == ALL]
        if len(cells) == 0:  # It needs the true labels.
            continue
        if not columns:
            index = ["all"] if overall else index_of(rows, cells, level)
            columns["count"] = cells["n_rows"].astype(np.int64)
            if rows.people is not None and not of_decisions:
                columns["people"] = cells["n_people"].astype(np.int64)
            if rows.weights is not None and not of_decisions:
                columns["effective_count"] = cells["kish_rows"]
        columns |= figures(quantity, cells)
    return pd.DataFrame(columns, index)


def figures(quantity: str, cells: Data) -> Columns:
    """Return a table's columns of the values, and of their 95% limits."""
    columns = {quantity: cells["value"]}
    if quantity not in ("empty_set_rate", "full_set_rate", "outcome_rate"):
        columns[f"{quantity}_ci_low"], columns[f"{quantity}_ci_high"] = limits(cells)
    return columns


def tabulate_changes(
    rows: AuditRows, estimates: Data, subgroups: list[Subgroup]
) -> pd.DataFrame:
    """Return a row for each whole group, true label and subgroup."""
    cells = select_affected(estimates, "size_change")
    columns = {"kind": kind_of(cells), "count": cells["n_rows"].astype(np.int64)}
    for change, quantity in CHANGE_OF.items():
        changes = select_affected(estimates, change)
        if len(changes) == 0:  # It needs the true labels.
            continue
        after = select_affected(estimates, quantity)["value"]
        # Rounding may leave a baseline of 0 just below it.
        columns[f"baseline_{quantity}"] = np.maximum(after - changes["value"], 0)
        columns |= {quantity: after} | figures(change, changes)
    keys = []
    for cell in cells:
        if cell["label"] == ALL:
            keys.append(_key(rows, cell, subgroups))
        else:
            keys.append(rows.all_labels[cell["label"]])
    return pd.DataFrame(columns, pd.Index(keys, dtype=object, tupleize_cols=False))


def tabulate_subgroups(estimates: Data, subgroups: list[Subgroup]) -> pd.DataFrame:
    """Return a row for each subgroup."""
    cells = select_subgroups(estimates, "coverage")
    columns = {
        "rule": [subgroup.rule for subgroup in subgroups],
        "share": [subgroup.share for subgroup in subgroups],
        "count": cells["n_rows"].astype(np.int64),
    }
    return pd.DataFrame(columns | figures("coverage", cells))


def tabulate_sizes(rows: AuditRows, index: pd.Index) -> pd.DataFrame:
    """Return the number of sets of each size, for the `index` of the table by group.

    Weighted, they are the group's rows, shared out as its weight is.
    """
    strata = None if rows.control is None else rows.control.codes
    n_sizes = rows.outcomes.n_labels + 1
    parts = []
    for groups in rows.attributes:
        cells = Cells.from_rows(groups.codes, strata)
        bins = cells.codes * n_sizes + rows.outcomes.sizes
        counts: Data = np.bincount(bins, rows.weights, len(cells.counts) * n_sizes)
        counts = counts.reshape(-1, n_sizes)
        if rows.weights is not None:
            counts *= (cells.counts / counts.sum(axis=1))[:, None]
        parts.append(counts)
    return pd.DataFrame(np.concatenate(parts), index).rename_axis(columns="size")


def tabulate_gaps(rows: AuditRows, gaps: dict[str, list[Gap]]) -> pd.DataFrame:
    """Return a row for each kind of gap: the largest of the attributes' gaps."""
    return pd.DataFrame([_gap_row(rows, own) for own in gaps.values()], list(gaps))


def tabulate_each_gap(rows: AuditRows, gaps: dict[str, list[Gap]]) -> pd.DataFrame:
    """Return a row for each attribute and kind of gap."""
    each = [gap for of_kind in gaps.values() for gap in of_kind]
    each.sort(key=lambda gap: gap.attribute)
    keys = [(rows.attributes[gap.attribute].names[0], gap.name) for gap in each]
    index = pd.MultiIndex.from_tuples(keys, names=["attribute", "gap"])
    return pd.DataFrame([_gap_row(rows, [gap]) for gap in each], index)


def _gap_row(rows: AuditRows, gaps: list[Gap]) -> dict[str, Any]:
    if not gaps:
        return {}
    widest, clearest, most_in_doubt = extremes(gaps)
    return {
        "difference": widest.difference,
        "ci_low": max(clearest.difference, 0.0),
        "ci_high": most_in_doubt.difference,
        "p_value": min(gap.p_value for gap in gaps),
        "lowest_group": _key(rows, widest.lower),
        "highest_group": _key(rows, widest.higher),
        "clearest_pair": (_key(rows, clearest.higher), _key(rows, clearest.lower)),
    }


def tabulate_targets(
    rows: AuditRows, targets: list[Target], subgroups: list[Subgroup]
) -> pd.DataFrame:
    """Return a row for each target."""
    names, records, keys = [], [], []
    for own in targets:
        by_figure = {"max_gap": own.figure, "min_ratio": f"{own.figure}_ratio"}
        name = by_figure.get(own.argument, own.argument)
        if own.label != ALL:
            name += f"[{describe_key(rows.labels[own.label])}]"
        names.append(name)
        result = own.value, *own.interval, own.verdict, own.rows_needed
        records.append((own.limit, *result))
        label = ALL if own.cell is None else own.cell["label"]
        cells = own.cell, own.other_cell
        groups = [_key(rows, cell, subgroups, with_label=False) for cell in cells]
        keys.append([None if label == ALL else rows.all_labels[label], *groups])
    # As objects, or pandas would turn the label 1 beside None into 1.0.
    where = pd.DataFrame(keys, names, ["label", "group", "other_group"], dtype=object)
    return pd.concat([pd.DataFrame(records, names, _TARGET_FIGURES), where], axis=1)


def _key(
    rows: AuditRows,
    cell: Data,
    subgroups: Sequence[Subgroup] = (),
    with_label: bool = True,
) -> Any:
    """Return a cell's key in its table. That of a subgroup is its rule."""
    if cell is None:
        return None
    if cell["attribute"] == ALL:
        return "all"
    if cell["attribute"] == SUBGROUP:
        return subgroups[cell["group"]].rule
    groups = rows.attributes[cell["attribute"]]
    key = list(groups.names) if len(rows.attributes) > 1 else []
    if rows.control is not None and cell["control"] != ALL:
        key += rows.control.key_tuples[cell["control"]]
    if with_label and cell["label"] != ALL:
        key.append(rows.all_labels[cell["label"]])
    key += [MISSING if own is None else own for own in groups.key_tuples[cell["group"]]]
    return key[0] if len(key) == 1 else tuple(key)


def index_of(rows: AuditRows, cells: Data, level: str | None = None) -> pd.Index:
    """Return the cells' keys: any attribute, control features and label, then group."""
    groups, group_codes = rows.attributes[0], cells["group"]
    levels = []
    if len(rows.attributes) > 1:
        names = [own.names[0] for own in rows.attributes]
        levels.append(Groups(cells["attribute"], names, ("attribute",)))
        groups = _groups_of_all_attributes(rows.attributes, cells)
        group_codes = groups.codes
    if rows.control is not None:
        levels += _levels(rows.control, cells["control"], "control")
    if level is not None:
        labels = rows.labels if level == DECISION_LEVEL else rows.all_labels
        levels.append(Groups(cells["label"], labels, (level,)))
    levels += _levels(groups, group_codes, "group")

    indexes = [own.index for own in levels]
    if len(levels) == 1:
        return indexes[0][group_codes]
    # From codes and not from tuples, whose levels pandas would sort. The codes are in
    # order, so lookups stay fast.
    names = [own.names[0] for own in levels]
    return pd.MultiIndex(indexes, [own.codes for own in levels], names=names)


def _levels(groups: Groups, codes: Data, if_unnamed: str) -> list[Groups]:
    """Return a level for each of the groups' columns."""
    names = (if_unnamed,) if groups.names == (None,) else groups.names
    return [
        replace(own, keys=[MISSING if key is None else key for key in own.keys])
        for own in replace(groups, codes=codes, names=names).apart()
    ]


def _groups_of_all_attributes(attributes: list[Groups], cells: Data) -> Groups:
    """Return each cell's group, among the keys of all attributes."""
    keys = [key for groups in attributes for key in groups.keys]
    # It is the last of each attribute, and pandas wants the codes in order.
    missing_last = sorted(dict.fromkeys(keys), key=lambda key: key is None)
    position = {key: code for code, key in enumerate(missing_last)}
    starts = np.cumsum([0] + [len(groups.keys) for groups in attributes])
    codes = np.array([position[key] for key in keys])
    cell_codes = codes[starts[cells["attribute"]] + cells["group"]]
    return Groups(cell_codes, missing_last, (None,))


def labels_and_groups(table: pd.DataFrame, level: str) -> tuple[Groups, Groups]:
    """Split a table's index after the label. The keys of both halves are tuples.

    Any attribute and control features come first, so they go with the label.
    """
    index = table.index
    split = index.names.index(level) + 1
    halves = []
    for levels in (slice(split), slice(split, None)):
        # The combinations that occur are numbered in the levels' own order.
        level_codes = np.column_stack(index.codes[levels])
        _, first, codes = np.unique(
            level_codes, axis=0, return_index=True, return_inverse=True
        )
        keys = [key[levels] for key in index[first]]
        halves.append(Groups(codes.ravel(), keys, tuple(index.names[levels])))
    return halves[0], halves[1]


def missing_once(key: Any) -> Any:
    """Shorten a table's key for a reader: an intersection needn't repeat MISSING."""
    while isinstance(key, tuple) and key[-2:] == (MISSING, MISSING):
        key = key[:-1]
    return key
