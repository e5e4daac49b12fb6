"""The rows that an audit reads, as arrays."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from fair_mapie._compat import count_rows
from fair_mapie._inputs import containers
from fair_mapie._inputs.columns import check_aligned, describe_key
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.groups import (
    Groups,
    check_answered,
    order_keys,
    warn_of_missing,
)
from fair_mapie._inputs.labels import describe_unknown, warn_of_new_labels
from fair_mapie._inputs.parameters import check_option
from fair_mapie._inputs.people import count_people, read_people
from fair_mapie._inputs.sets import read_truth_and_sets
from fair_mapie._inputs.weights import read_weights, relative_weights
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.metrics._cells import Cells
from fair_mapie.metrics._outcomes import Outcomes

# A table's key for the rows that lack a value. pandas would turn None into NaN, and
# then integers into floats.
MISSING = describe_key(None)


@dataclass(frozen=True)
class AuditRows:
    """Each row's set and truth, its groups, its control stratum, person and weight.

    `attributes` holds the intersection alone, or else each attribute's own groups. In
    each, and in `control`, the rows that lack a value share the last key. Rows of
    weight 0 are gone, and `weights` is None if the others are equal.

    `has_outcome` is None unless `y_true` has missing values. Those rows then have any
    label in `outcomes`. `changes` holds each row's differences from a baseline, under
    their quantities. `features` is as the user gave it, and `attrs` are those of the
    sets' frame, in which `decisions_to_sets` keeps the user's words.
    """

    outcomes: Outcomes
    attributes: list[Groups]
    control: Groups | None
    people: Ints | None
    weights: Floats | None
    has_outcome: Bools | None = None
    changes: dict[str, Ints] = field(default_factory=dict)
    features: Data = None
    attrs: Mapping[Any, Any] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        y_true: Data,
        y_pred: Data,
        sensitive_features: Data,
        labels: Data,
        intersect: bool = True,
        sample_weight: Data = None,
        control_features: Data = None,
        groups: Data = None,
        warn: bool = True,
        baseline: Data = None,
        features: Data = None,
    ) -> Self:
        """Check the arguments of `audit`, and convert them."""
        check_option(intersect, "intersect", [True, False])
        columns = {
            "sensitive_features": sensitive_features,
            "control_features": control_features,
            "groups": groups,
            "features": features,
        }
        sets = {"y_pred": y_pred, "baseline": baseline}
        check_aligned(y_true=y_true, **sets, sample_weight=sample_weight, **columns)
        if baseline is not None and count_rows(baseline) != count_rows(y_pred):
            raise ValueError("baseline must hold a set for each of y_pred's rows.")
        weights = kept = None
        if sample_weight is not None:
            weights = read_weights(sample_weight, count_rows(y_pred))
        # Rows of weight 0 are dropped unread, since surveys leave their answers blank.
        if weights is not None and not weights.all():
            columns = {name: _take(columns[name], weights, name) for name in columns}
            kept = np.flatnonzero(weights)
            weights = weights[kept]

        outcomes, has_outcome = read_outcomes(y_true, y_pred, labels, kept)
        changes = {}
        if baseline is not None:
            changes = _read_changes(outcomes, y_true, y_pred, baseline, labels, kept)
        order = containers.category_order(y_true) or containers.category_order(labels)
        if order:
            outcomes = _in_label_order(outcomes, order)
        n_rows = len(outcomes.mask)
        if outcomes.mask.size == 0:
            raise ValueError("y_pred has no rows or no labels, so nothing to measure.")
        sensitive = columns["sensitive_features"]
        intersection = encode_groups(sensitive, n_rows, allow_missing=True)
        control = _read_control(columns["control_features"], n_rows)
        people = _read_people(columns["groups"], intersection)

        _check_missing(intersection, intersect, control)
        share_of_new = outcomes.share_of_new(weights)
        if share_of_new == 1:
            known = outcomes.labels or []
            raise ValueError(describe_unknown(outcomes.new_labels, known, "y_true"))
        if warn:
            _warn_of_missing(intersection, intersect, control)
            warn_of_new_labels(outcomes.new_labels, share_of_new, "y_true")

        attributes = [intersection] if intersect else _take_apart(intersection)
        return cls(
            outcomes=outcomes,
            attributes=[_with_one_missing_key(attribute) for attribute in attributes],
            control=None if control is None else _with_one_missing_key(control),
            people=people,
            weights=relative_weights(weights),
            has_outcome=has_outcome,
            changes=changes,
            features=columns["features"],
            attrs=y_pred.attrs if isinstance(y_pred, pd.DataFrame) else {},
        )

    @property
    def n_rows(self) -> int:
        return len(self.outcomes.mask)

    @property
    def has_truth(self) -> bool:
        """Whether every row's true label is known."""
        return self.outcomes.y is not None and self.has_outcome is None

    @property
    def labels(self) -> list[Any]:
        """The label of each column, or a text with its position if nothing names it."""
        if self.outcomes.labels is None:
            # A bare number would be taken for the label, which may be another number.
            return [f"column {i}" for i in range(self.outcomes.mask.shape[1])]
        return self.outcomes.labels

    @property
    def decision_names(self) -> list[Any]:
        """What the user calls the decision for each label, or else the label."""
        names = self.attrs.get("decisions", {})
        return [names.get(str(label), label) for label in self.labels]

    @property
    def all_labels(self) -> list[Any]:
        """The sets' labels, and then the true labels that no set can hold."""
        return [*self.labels, *self.outcomes.new_labels]

    @property
    def y(self) -> Ints:
        """Each row's true label, as a position in `all_labels`."""
        if self.outcomes.y is None or self.has_outcome is not None:
            raise ValueError(
                "A breakdown by true label needs y_true for every row, since those "
                "with an outcome may be unlike the rest. `audit` gives what is known."
            )
        return self.outcomes.y

    def measure(self, quantity: Any) -> tuple[Data, Bools | None]:
        """Return each row's value, and which rows count if not all do."""
        if quantity in self.changes:
            return self.changes[quantity], None
        if quantity == "miss_rate":
            # The wrong decisions, among all rows and not only the decided ones.
            return self.outcomes.measure("singleton_error")[0], None
        return self.outcomes.measure(quantity)

    @cached_property
    def decided(self) -> Ints:
        """The rows whose set has exactly one label."""
        return np.flatnonzero(self.outcomes.sizes == 1)

    @cached_property
    def decisions(self) -> Ints:
        """The position of that label, for each of the `decided` rows."""
        mask = np.take(self.outcomes.mask, self.decided, axis=0)
        # Each of these sets has one True. On short rows, `argmax` is far slower.
        return np.flatnonzero(mask) - np.arange(len(mask)) * mask.shape[1]

    @cached_property
    def decides_or_defers(self) -> bool:
        """Whether every set holds one label or all."""
        sizes = self.outcomes.sizes
        return bool(np.all((sizes == 1) | (sizes == self.outcomes.n_labels)))

    @cached_property
    def only_recorded_for(self) -> dict[int, int]:
        """Each attribute that only rows of one true label have, and that label."""
        found: dict[int, int] = {}
        for attribute, groups in enumerate(self.attributes):
            if self.outcomes.y is None or groups.is_complete.all():
                continue
            known = slice(None) if self.has_outcome is None else self.has_outcome
            y = self.outcomes.y[known]
            recorded = y[groups.is_complete[groups.codes[known]]]
            if len(recorded) > 0 and np.ptp(recorded) == 0 and np.ptp(y) > 0:
                found[attribute] = int(recorded[0])
        return found


def read_outcomes(
    y_true: Data, y_pred: Data, labels: Data, kept: Ints | None = None
) -> tuple[Outcomes, Bools | None]:
    """Read the sets and the true labels, and tell which are known if some aren't."""
    if y_true is None:
        return Outcomes.of_sets(y_pred, labels, kept), None
    y, mask, known, new = read_truth_and_sets(
        y_true, y_pred, labels, rows=kept, allow_missing=True
    )
    if y.min(initial=0) >= 0:
        return Outcomes(y, mask, known, new), None
    return Outcomes(np.maximum(y, 0), mask, known, new), y >= 0


def _read_changes(
    after: Outcomes,
    y_true: Data,
    y_pred: Data,
    baseline: Data,
    labels: Data,
    kept: Ints | None,
) -> dict[str, Data]:
    """Return how each row's set differs from its baseline."""
    try:
        before, _ = read_outcomes(y_true, baseline, labels, kept)
    except ValueError as error:
        raise ValueError(f"baseline must be sets, as y_pred is: {error}") from error
    if labels is None and not _have_same_columns(after, before, [y_pred, baseline]):
        raise ValueError(
            "The columns of baseline and y_pred differ in number, names or order. Give "
            "both the same columns, and pass their labels as labels=."
        )
    changes = {"size_change": after.sizes.astype(np.int32) - before.sizes}
    if y_true is not None:
        changes["coverage_change"] = after.covered.astype(np.int8) - before.covered
    return changes


def _have_same_columns(after: Outcomes, before: Outcomes, given: list[Data]) -> bool:
    """Tell whether two masks, which were read apart, stand for the same labels."""
    if any(isinstance(containers.first_value(sets), AbstractSet) for sets in given):
        return True
    if after.y is None:
        return after.n_labels == before.n_labels
    # A bare mask is taken for sorted labels, which is in doubt beside another order.
    if any(containers.column_names(sets) is None for sets in given):
        return after.labels == before.labels
    return set(after.labels or []) == set(before.labels or [])


def _take(data: Data, weights: Floats, name: str) -> Data:
    """Return the rows whose weight is above 0, in the same kind of container."""
    # What reads the argument refuses a text, and says what to pass.
    if data is None or isinstance(data, str):
        return data
    if isinstance(data, Mapping):
        return {key: _take(data[key], weights, name) for key in data}
    if containers.is_list_of_columns(data):
        return [_take(column, weights, name) for column in data]
    if count_rows(data) != len(weights):
        raise ValueError(f"{name} has {count_rows(data)} rows, not {len(weights)}.")
    return containers.take_rows(data, np.flatnonzero(weights))


def _in_label_order(outcomes: Outcomes, order: list[Any]) -> Outcomes:
    """Put the columns in the order of the categories, and any others after them."""
    if outcomes.labels is None or outcomes.labels == order:
        return outcomes
    n_columns = len(outcomes.labels)
    new_columns, labels = order_keys(np.arange(n_columns), outcomes.labels, order)
    mask = np.take(outcomes.mask, np.argsort(new_columns), axis=1)
    new_codes = np.append(new_columns, n_columns + np.arange(len(outcomes.new_labels)))
    y = None if outcomes.y is None else new_codes[outcomes.y]
    return replace(outcomes, y=y, mask=mask, labels=labels)


def _read_control(control_features: Data, n_rows: int) -> Groups | None:
    if control_features is None:
        return None
    if isinstance(control_features, str):
        raise ValueError(
            f"control_features must hold each row's value; got {control_features!r}. "
            "Pass the column itself."
        )
    return encode_groups(
        control_features, n_rows, "control_features", allow_missing=True
    )


def _read_people(groups: Data, sensitive: Groups) -> Ints | None:
    n_rows = len(sensitive.codes)
    people = read_people(groups, n_rows)
    n_people = count_people(people, n_rows)
    # With a single row each, the sensitive groups may well be people.
    if people is None or n_people != len(sensitive.keys) or n_people == n_rows:
        return people
    if len(Cells.from_rows(people, sensitive.codes).counts) == n_people:
        raise ValueError(
            "groups repeats sensitive_features, so each group would count as one "
            "person. It names the person behind each row: pass an ID, or None."
        )
    return people


def _check_missing(groups: Groups, intersect: bool, control: Groups | None) -> None:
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
    has_text = any(MISSING in key for key in groups.key_tuples)
    if has_text and not groups.is_complete.all():
        raise ValueError(
            f"{name} has both missing values and the text {MISSING!r}, under which "
            "the tables show those. Make that text a missing value, or rename it."
        )


def _warn_of_missing(groups: Groups, intersect: bool, control: Groups | None) -> None:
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
    return float(np.mean(~groups.is_complete[groups.codes]))


def _with_one_missing_key(groups: Groups) -> Groups:
    """Give the rows that lack any column one key, the last."""
    is_complete = groups.is_complete
    if is_complete.all():
        return groups
    missing = (None,) * len(groups.names) if len(groups.names) > 1 else None
    keys = [*compress(groups.keys, is_complete), missing]
    new_codes = np.where(is_complete, is_complete.cumsum(), len(keys)) - 1
    return replace(groups, codes=new_codes[groups.codes], keys=keys)


def _take_apart(intersection: Groups) -> list[Groups]:
    """Return each attribute, with text keys if one index would merge True and 1."""
    attributes = intersection.apart()
    keys = [key for groups in attributes for key in groups.keys]
    if len(set(keys)) == len({(type(key), key) for key in keys}):
        return attributes
    return [replace(own, keys=list(map(_as_text, own.keys))) for own in attributes]


def _as_text(key: Any) -> str | None:
    return None if key is None else describe_key(key)
