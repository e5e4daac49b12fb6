"""A search of the rows' features for subgroups that fare worse than the others.

The worst of many subgroups looks bad by chance alone. So half of the rows propose
subgroups, and only the others, which are held out, confirm and measure them. If they
confirm none, the two halves change roles.
"""

import operator
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fair_mapie._inputs import columns
from fair_mapie._inputs.containers import only_column
from fair_mapie._inputs.encoding import split_columns
from fair_mapie._inputs.groups import Groups
from fair_mapie._plotting import printable
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.inspection._estimates import (
    ALL,
    CHANGE_OF,
    SUBGROUP,
    Breakdown,
    as_records,
)
from fair_mapie.inspection._means import ALPHA, limits
from fair_mapie.inspection._rows import AuditRows

Table: TypeAlias = dict[Hashable, pd.Series]
_MAX_SUBGROUPS = 3
_MAX_SEARCHED_ROWS = 20_000
_MIN_ROWS = 30
_MIN_SHARE = 0.005
_MAX_VALUES = 20
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_QUANTILES = [0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98]
# The best single conditions are tried with every second one: this many over the rows.
_BEAM_ROWS = 1_000_000
# About the largest z score that chance gives among hundreds, and among their pairs.
_Z_OF_SINGLE, _Z_OF_PAIR = 3, 4
_RELATIONS = {
    "is missing": lambda column, _: column.isna(),
    "is": operator.eq,
    "is not": lambda column, value: (column != value) & column.notna(),
    "<=": operator.le,
    ">": operator.gt,
}


class Condition(NamedTuple):
    """A comparison of one feature with a value. `kind` is that of its dtype."""

    name: Hashable
    kind: str
    relation: str
    value: Any

    def holds(self, column: pd.Series) -> Bools:
        """Tell which rows meet it."""
        is_alike = column.dtype.kind == self.kind
        if is_alike and self.kind == "O" and self.value is not None:
            is_alike = type(self.value) in map(type, column.cat.categories)
        if is_alike:
            return _RELATIONS[self.relation](column, self.value).to_numpy()
        if column.notna().any():
            raise ValueError(
                f"The column {self.name!r} of X holds another type of value than it "
                "did in features. Give both the same type: numbers, dates or text."
            )
        return np.full(len(column), self.relation == "is missing")

    def __str__(self) -> str:
        name = self.name if isinstance(self.name, str) else f"column {self.name or 0}"
        text = f"{printable(name)} {self.relation}"
        if self.value is None:
            return text
        value = f"{self.value:.15g}" if self.kind == "f" else printable(self.value)
        return f'{text} "{value}"' if self.kind == "O" else f"{text} {value}"


Rule: TypeAlias = tuple[Condition, ...]


class Subgroup(NamedTuple):
    """One or two conditions, and the share of all rows that meet them."""

    conditions: Rule
    share: float

    @property
    def rule(self) -> str:
        return " and ".join(map(str, self.conditions))


def read_features(features: Data, name: str) -> Table:
    """Return each column as floats, as times, or else as categories."""
    columns.check_aligned(**{name: features})
    named = split_columns(features, name)
    table = {heading: _read_column(column, name) for heading, column in named}
    if len(table) < len(named) or len({len(own) for own in table.values()}) != 1:
        raise ValueError(f"{name} must have columns of one length and distinct names.")
    return table


def _read_column(column: Data, name: str) -> pd.Series:
    column = only_column(column)
    if isinstance(column, nw.Series) and column.dtype.is_temporal():
        # This gives NaT for a null. Beside None, nanoseconds would turn into integers.
        column = column.to_numpy()
    if not isinstance(column, pd.Series):
        column = pd.Series(columns.read_column(column, name))
    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMBERS:
        return pd.Series(column.to_numpy(float, na_value=np.nan), copy=False)
    if kind in ("datetime64", "datetime", "date"):
        times = pd.DatetimeIndex(pd.to_datetime(column, utc=True))
        return pd.Series(times.tz_localize(None).as_unit("us"))
    if kind in ("timedelta64", "timedelta"):
        return pd.Series(pd.TimedeltaIndex(column).as_unit("us"))
    codes, keys = columns.factorize(column, name, allow_missing=True)
    marks = list(filter(columns.is_missing_text, keys))
    other_codes, others = columns.drop_values(codes, keys, marks)
    if pd.api.types.infer_dtype(others) in _NUMBERS and marks:
        return pd.Series(np.array([*others, np.nan], float)[other_codes])
    # Among text, a mark such as "?" or "$$" is searched like any other value.
    blanks = [mark for mark in marks if str(mark).strip() in columns.BLANKS]
    codes, keys = columns.drop_values(codes, keys, blanks)
    categories = pd.Index(keys, dtype=object, tupleize_cols=False)
    return pd.Series(pd.Categorical.from_codes(codes, categories))


def mask_subgroups(subgroups: list[Subgroup], X: Data) -> pd.DataFrame:
    """Return a Boolean column for each subgroup, under its rule."""
    table = read_features(X, "X")
    needed = {own.name for subgroup in subgroups for own in subgroup.conditions}
    if lacking := needed - set(table):
        raise ValueError(
            f"X lacks the column(s) {columns.preview(lacking)}. Pass it in the form "
            "that features had."
        )
    masks = {own.rule: _members(own.conditions, table) for own in subgroups}
    rows = pd.RangeIndex(len(next(iter(table.values()))))
    is_pandas = isinstance(X, pd.DataFrame | pd.Series)
    return pd.DataFrame(masks, X.index if is_pandas else rows)


def _members(conditions: Rule, table: Table) -> Bools:
    return np.all([own.holds(table[own.name]) for own in conditions], axis=0)


def find_subgroups(rows: AuditRows) -> tuple[list[Subgroup], list[Data]]:
    """Return the confirmed subgroups, least covered first, and their estimates."""
    if rows.features is None:
        return [], []
    if not rows.has_truth:
        raise ValueError(
            "features is searched for low coverage, which is unknown unless y_true has "
            "every outcome. Leave features out."
        )
    table = read_features(rows.features, "features")
    if (n_rows := len(next(iter(table.values())))) != rows.n_rows:
        raise ValueError(f"features has {n_rows} rows, not {rows.n_rows}.")
    if too_fine := [name for name in table if _is_too_fine(table[name])]:
        warnings.warn(
            f"The column(s) {columns.preview(too_fine)} of features have too many rare "
            "values to be searched. Pass numbers and ordered levels as numbers, merge "
            "other values, or leave the column out.",
            stacklevel=3,
        )
    rows = replace(rows, control=None)
    first, second = (_Search(rows, table, half) for half in _split(rows, table))
    quantities = ["coverage", "coverage_change"] if rows.changes else ["coverage"]
    # For each quantity, both halves propose a single condition and a pair.
    risk = ALPHA / (4 * len(quantities))
    found: dict[Subgroup, Data] = {}
    for quantity in quantities:
        found |= first.confirm(quantity, risk) or second.confirm(quantity, risk)

    subgroups = sorted(found, key=lambda subgroup: found[subgroup]["value"][0])
    for number, subgroup in enumerate(subgroups):
        found[subgroup]["attribute"] = SUBGROUP
        found[subgroup]["group"] = number
    return subgroups, [found[subgroup] for subgroup in subgroups]


def _is_too_fine(column: pd.Series) -> bool:
    """Tell whether most rows have one of many categories, too rare to be tried."""
    if column.dtype.kind != "O" or len(column.cat.categories) <= _MAX_VALUES:
        return False
    counts = column.value_counts()
    is_rare = counts < max(2 * _MIN_ROWS, _MIN_SHARE * len(column))
    return bool(counts[is_rare].sum() > counts.sum() / 2)


def _split(rows: AuditRows, table: Table) -> tuple[Ints, Ints]:
    """Draw two halves of the people, in a way that the rows' order can't change.

    The rows are sorted by a hash of all that is read of them, so rows that tie can
    stand in for each other. Of many rows, both parts are less than half.
    """
    read = [*table.values(), rows.outcomes.covered, rows.outcomes.sizes]
    read += [*rows.changes.values(), 1 if rows.weights is None else rows.weights]
    frame = pd.DataFrame(dict(enumerate(read)), copy=False)
    order = np.argsort(pd.util.hash_pandas_object(frame, index=False).to_numpy())
    # Not a common seed, whose numbers may have drawn a simulation's outcomes too.
    draws = np.random.default_rng(48_271_093).random(rows.n_rows)
    if rows.people is not None:
        draws = draws[rows.people[order]]
    share = min(0.5, _MAX_SEARCHED_ROWS / rows.n_rows)
    return order[draws < share], order[draws >= 1 - share]


class _Search:
    """The rows that are searched, and which of them meet each condition."""

    def __init__(self, rows: AuditRows, table: Table, searched: Ints) -> None:
        self.rows = rows
        self.table = table
        self.searched = searched
        self.conditions: list[Condition] = []
        masks = []
        for name, column in table.items():
            part = column.iloc[searched]
            for relation, value in _comparisons(part):
                condition = Condition(name, part.dtype.kind, relation, value)
                self.conditions.append(condition)
                masks.append(condition.holds(part))
        self.masks = np.array(masks)

    def confirm(self, quantity: str, risk: float) -> dict[Subgroup, Data]:
        """Return the subgroups in which a quantity is shown to be below its mean.

        Each is sought among the rows that the earlier ones leave. It must be confirmed
        among those too, or it might only overlap a bad one. The first round that
        confirms nothing is the last, so the rounds needn't share the risk.
        """
        rows = self.rows
        if len(self.searched) < _MIN_ROWS:
            return {}
        (everyone,) = Breakdown.of(rows, ALL).estimate_sets([quantity])
        mean = everyone["value"][0]
        # To gain less than others is no loss.
        reference = min(mean, 0) if quantity in CHANGE_OF else mean
        weights = np.ones(rows.n_rows) if rows.weights is None else rows.weights
        # How many independent rows each row is worth.
        counts = weights * everyone["effective_count"][0] / weights.sum()
        shortfalls = mean - rows.measure(quantity)[0][self.searched]
        reported = ["coverage", "mean_set_size", *rows.changes]

        def is_low(members: Bools) -> bool:
            _, high = limits(_estimate(rows, members, [quantity]), alpha=2 * risk)
            return bool(np.any(high < reference))

        found: dict[Subgroup, Data] = {}
        is_left = np.ones(rows.n_rows, dtype=bool)
        for _ in range(_MAX_SUBGROUPS):
            for rule in self._propose(shortfalls, (counts * is_left)[self.searched]):
                members = _members(rule, self.table)
                held_out = members.copy()
                held_out[self.searched] = False
                if is_low(held_out & is_left) and is_low(held_out):
                    break
            else:
                return found
            share = float(np.average(members, weights=weights))
            found[Subgroup(rule, share)] = _estimate(rows, held_out, reported)
            is_left &= ~members
        return found

    def _propose(self, shortfalls: Floats, counts: Floats) -> list[Rule]:
        """Return the best single condition and the best pair, the better one first."""
        terms = np.array([counts * shortfalls**power for power in range(3)], np.float32)
        variance = float(np.mean(shortfalls**2))
        singles = _score(self._add_up(terms), variance, _Z_OF_SINGLE)
        # Few rows show a pair's first condition only faintly, but are quick to search.
        beam = np.argsort(-singles, kind="stable")[: _BEAM_ROWS // len(counts) + 1]
        sums = self._add_up(terms[:, None] * self.masks[beam])
        pairs = _score(sums, variance, _Z_OF_PAIR)
        first, second = np.unravel_index(pairs.argmax(), pairs.shape)
        single = (self.conditions[beam[0]],)
        pair = tuple(self.conditions[i] for i in sorted({beam[first], second}))
        return [single, pair] if singles.max() >= pairs.max() else [pair, single]

    def _add_up(self, terms: Data) -> Floats:
        """Sum the last axis over each condition's rows, for a few of them at a time."""
        blocks = np.split(self.masks, range(256, len(self.masks), 256))
        sums = [terms @ block.astype(np.float32).T for block in blocks]
        return np.concatenate(sums, axis=-1)


def _comparisons(column: pd.Series) -> Iterator[tuple[str, Any]]:
    """Yield the relations and the values that are worth trying on a column."""
    yield "is missing", None
    counts = column.value_counts(sort=False).sort_index()
    is_category = column.dtype.kind == "O"
    values = counts.index
    is_few = len(values) <= _MAX_VALUES
    if is_few and column.dtype.kind == "f" and any(values != np.floor(values)):
        # Fractions differ between precisions, so none is compared for equality.
        cuts = _rounded((values[:-1] + values[1:]) / 2)
    elif is_few or is_category:
        common = counts[counts >= max(_MIN_ROWS, _MIN_SHARE * len(column))]
        yield from (("is", value) for value in common.index)
        yield from (("is not", value) for value in common.nlargest(3).index)
        cuts = [] if is_category or len(values) <= 2 else values[:-1].tolist()
    else:
        quantiles = column.quantile(_QUANTILES, interpolation="lower")
        cuts = _rounded(quantiles) if column.dtype.kind == "f" else quantiles.tolist()
    for cut in dict.fromkeys(cuts):
        yield from [("<=", cut), (">", cut)]


def _rounded(cuts: Data) -> list[float]:
    return [float(f"{cut:.6g}") for cut in cuts]


def _score(sums: Floats, overall_variance: float, z: float) -> Floats:
    """Rank subgroups by their sums of 1, x and x², where x is a row's shortfall.

    Those within z standard errors of 0 rank by their z score. The clear ones rank by
    their lower limit times count ** 0.25. The limit alone would cut a subgroup into its
    worst slivers, and by z score a broad, mild one would hide a small, severe one.
    """
    counts = np.maximum(sums[0], 1)
    means = sums[1] / counts
    # Half-way between the two variances, z is close to the likelihood ratio's.
    variances = (sums[2] / counts - means**2 + overall_variance) / 2
    errors = np.sqrt(np.maximum(variances, 1e-12) / counts)
    lows = means - z * errors
    scores = np.where(lows > 0, lows * counts**0.25, lows / errors)
    return np.where(counts >= _MIN_ROWS, scores, -np.inf)


def _estimate(rows: AuditRows, members: Bools, quantities: list[str]) -> Data:
    """Return the frame's records of some rows; none if there are no such rows."""
    groups = Groups(members.astype(np.intp), [False, True], (None,))
    breakdown = Breakdown.of(replace(rows, attributes=[groups]), attribute=0)
    cells = as_records(list(breakdown.estimate_sets(quantities)))
    return cells[cells["group"] == 1]
