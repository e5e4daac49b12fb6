"""What the user accepts, and whether the sets are shown to meet it or to miss it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from fair_mapie._inputs.parameters import (
    check_option,
    check_real,
    find_label,
    read_caps,
)
from fair_mapie._typing import Data, Floats
from fair_mapie.inspection._estimates import (
    ALL,
    has_partner,
    select,
    select_affected,
    stratum_of,
)
from fair_mapie.inspection._gaps import (
    FIGURES,
    GAP_KINDS,
    SIZES,
    WITHOUT_TRUTH,
    Gap,
    extremes,
)
from fair_mapie.inspection._means import ALPHA, is_absent, limits
from fair_mapie.inspection._rows import AuditRows

Verdict: TypeAlias = Literal["missed", "undecided", "met"]
_MAX_TIMES_THE_ROWS = 10_000
_LOWER_BOUNDS = ("confidence_level", "min_label_coverage", "min_ratio")
_BY_LABEL = {
    "min_label_coverage": "label_coverage",
    "max_error": "decision_error",
    "max_miss": "miss_rate",
}
_SHARES = [name for name in GAP_KINDS if name not in SIZES]


@dataclass(frozen=True)
class Target:
    """A limit that an `argument` of `audit` sets on a figure, named as its gap is.

    `label` is the one label that the user named with it, as a position. Without one,
    the limit is for all labels but the `exempt`, which have limits of their own.

    The other fields are its result. `cell` is the estimate that decides the verdict: it
    misses most clearly, or else is most in doubt. For a gap or a ratio, it does so
    against `other_cell`; a ratio that is not missed has its lowest pair. An `obstacle`
    is why no figure can tell, as a key of the wording's table.
    """

    argument: str
    figure: str
    limit: float
    label: int = ALL
    exempt: tuple[int, ...] = ()

    verdict: Verdict = "undecided"
    value: float = np.nan
    interval: tuple[float, float] = (np.nan, np.nan)
    rows_needed: float = np.nan
    cell: Data = None
    other_cell: Data = None
    obstacle: str | None = None


def read_targets(rows: AuditRows, **arguments: Any) -> list[Target]:
    """Check those arguments of `audit`, and return a target for each of the numbers."""
    targets = []
    for argument, value in arguments.items():
        if value is None:
            continue
        if argument == "confidence_level":
            check_real(value, argument, 0, 1)
            targets.append(Target(argument, "coverage", value))
        elif argument == "max_gap":
            targets += _read_max_gap(value)
        elif argument == "min_ratio":
            targets += _read_min_ratio(value, rows)
        elif argument == "max_loss":
            check_real(value, argument, 0, 1, closed="left")
            if not rows.changes:
                raise ValueError("max_loss needs baseline: the sets to compare with.")
            targets.append(Target(argument, "coverage_change", value))
        else:
            targets += _read_by_label(argument, value, rows)
    for target in targets:
        _check_has_truth(target.argument, target.figure, rows)
    return targets


def _check_has_truth(argument: str, figure: str, rows: AuditRows) -> None:
    if figure not in WITHOUT_TRUTH and rows.outcomes.y is None:
        raise ValueError(
            f"{argument} for {figure} can't be checked without the true labels. Pass "
            "y_true, or leave this target out until they are known."
        )


def _read_max_gap(max_gap: Any) -> list[Target]:
    accepted = max_gap if isinstance(max_gap, Mapping) else {"set_size": max_gap}
    for name, limit in accepted.items():
        check_option(name, "A key of max_gap", GAP_KINDS)
        # A share of 5 would be meant as 5%, and would accept any gap.
        largest = np.inf if name in SIZES else 1
        check_real(limit, f"max_gap for {name}", 0, largest, closed="both")
    return [Target("max_gap", name, limit) for name, limit in accepted.items()]


def _read_by_label(argument: str, value: Any, rows: AuditRows) -> list[Target]:
    """Return one limit for all labels, or one for each named label, in their order."""
    figure = _BY_LABEL[argument]
    # Without the true labels, the names of the labels may be unknown too.
    _check_has_truth(argument, figure, rows)
    shares = read_caps(value, rows.labels, argument)
    named = {ALL: value}
    if isinstance(value, Mapping):
        named = {i: shares[i] for i in np.flatnonzero(~np.isnan(shares)).tolist()}
    targets = []
    for label, limit in named.items():
        # As for DecideOrDefer, this cap means that the label is never decided.
        is_ban = argument == "max_error" and limit == 0
        own_figure = "decision_rate" if is_ban else figure
        targets.append(Target(argument, own_figure, limit, label))
    return targets


def _read_min_ratio(min_ratio: Any, rows: AuditRows) -> list[Target]:
    if not isinstance(min_ratio, Mapping):
        raise TypeError(
            "min_ratio must be a dict that says which share to compare, such as "
            f"{{'decision_rate': 0.8}}; got {min_ratio!r}."
        )
    given = [_read_ratio(key, limit, rows) for key, limit in min_ratio.items()]

    # A limit for one label replaces, for that label, the limit for all.
    targets = []
    for target in given:
        named = {other.label for other in given if other.figure == target.figure}
        exempt = tuple(named - {ALL}) if target.label == ALL else ()
        if len(exempt) < len(rows.labels):
            targets.append(replace(target, exempt=exempt))
    return targets


def _read_ratio(key: Any, limit: float, rows: AuditRows) -> Target:
    names_a_label = isinstance(key, tuple) and len(key) == 2
    name = key[0] if names_a_label else key
    check_option(name, "A key of min_ratio", _SHARES)
    check_real(limit, f"min_ratio for {name}", 0, 1)
    if not names_a_label:
        return Target("min_ratio", name, limit)
    if not GAP_KINDS[name].by_label:
        raise ValueError(f"{name} is not taken by label: in min_ratio, name it alone.")
    if rows.outcomes.labels is None:
        raise ValueError(
            f"min_ratio names the label {key[1]!r}, but nothing says which column of "
            "the sets that is. Pass labels=estimator.classes_."
        )
    label = find_label(key[1], rows.labels, "min_ratio")
    return Target("min_ratio", name, limit, label)


@dataclass(frozen=True)
class Checker:
    """All that an audit's targets are held to."""

    rows: AuditRows
    estimates: Data
    gaps: dict[str, list[Gap]]
    targets: list[Target]

    def check(self, target: Target) -> Target:
        """Return one of the targets with its result."""
        if (target.argument, target.figure) == ("max_error", "decision_rate"):
            return self._check_never_decided(target)
        needs_all = target.figure not in (*WITHOUT_TRUTH, "decision_error")
        if needs_all and not self.rows.has_truth:
            return replace(target, obstacle="missing outcomes")
        of_decisions = FIGURES[target.figure].quantity != "coverage"
        needs_one = of_decisions and target.argument in ("max_error", "min_ratio")
        # It would hold for a rule that defers everything, which mustn't pass for that.
        if needs_one and not self._applies(target, self.rows.decisions).any():
            return replace(target, obstacle="no decision")
        methods = {
            "max_gap": self._check_gap,
            "max_error": self._check_cap,
            "min_ratio": self._check_ratio,
        }
        checked = methods.get(target.argument, self._check_each)(target)
        if checked.verdict == "missed":
            return checked

        # The other groups can miss a target, but can't meet it for those left out.
        if self.rows.only_recorded_for and target.figure not in WITHOUT_TRUTH:
            return replace(target, obstacle="one label")
        alone = alone_in_stratum(self.estimates)
        if target.argument in ("max_gap", "min_ratio") and len(alone) > 0:
            return replace(target, cell=alone[0], obstacle="alone")
        if target.figure == "decision_error":
            known = select(self.estimates, "outcome_rate", by_label=True)
            known = known[known["is_complete"] & self._applies(target, known["label"])]
            if np.any(known["value"] == 0):
                return replace(target, obstacle="no outcome")
        return checked

    def _check_never_decided(self, target: Target) -> Target:
        """Miss the target if a single row gets the decision."""
        cells = self._whole_groups("decision_rate", target)
        # That of all rows, which has the most.
        cell = cells[cells["n_rows"].argmax()]
        verdict: Verdict = "missed" if cell["value"] > 0 else "met"
        return replace(target, verdict=verdict, value=cell["value"], cell=cell)

    def _check_each(self, target: Target) -> Target:
        """Hold each cell's coverage, loss of coverage or misses to the limit."""
        cells, n_needed = self._cells_to_check(target)
        if len(cells) == 0:
            return replace(target, obstacle="no cases")
        alpha = self._alpha(target, len(cells))
        sign = -1 if target.argument == "max_loss" else 1
        is_lower_bound = target.argument in _LOWER_BOUNDS

        def limits_with(times: float) -> Floats:
            return np.sort(sign * np.array(limits(cells, alpha, times)), axis=0)

        extreme = np.min if is_lower_bound else np.max
        judged = self._judge(target, lambda times: extreme(limits_with(times), axis=1))
        n_found = np.sum(cells["label"] < len(self.rows.labels))
        if judged.verdict != "missed" and n_found < n_needed:
            return replace(target, obstacle="no cases")
        low, high = limits_with(1)
        best_case, worst_case = (-high, -low) if is_lower_bound else (low, high)
        worst = np.argmax(best_case if judged.verdict == "missed" else worst_case)
        cell, interval = cells[worst], (low[worst], high[worst])
        return replace(judged, value=sign * cell["value"], interval=interval, cell=cell)

    def _cells_to_check(self, target: Target) -> tuple[Data, int]:
        """Return those cells, and how many there are if none lacks a true label."""
        if target.argument == "max_loss":
            cells = select_affected(self.estimates, "coverage_change")
            return cells[cells["is_complete"]], 0
        cells = self._whole_groups(FIGURES[target.figure].quantity, target)
        n_labels = len(self.rows.labels) if target.label == ALL else 1
        if target.argument == "min_label_coverage":
            return cells[cells["attribute"] == ALL], n_labels
        if target.argument == "max_miss":
            return cells, len(self._whole_groups("decision_rate", target))
        return cells, 0

    def _check_cap(self, target: Target) -> Target:
        """Hold the error of each decision, in all rows and in each group, to a cap."""
        rates = self._whole_groups("decision_rate", target)
        errors = self._whole_groups("decision_error", target)
        alpha = self._alpha(target, len(errors))

        def limits_with(times: float) -> tuple[Floats, Floats]:
            low, high = limits(errors, alpha, times)
            # A group that never gets the label has no error to cap. But in a few rows
            # that may be chance, and then its error could be anything.
            high = np.nan_to_num(high, nan=1)
            high[is_absent(rates, alpha, times)] = 0
            return np.nan_to_num(low, nan=0), high

        target = self._judge(target, lambda times: np.max(limits_with(times), axis=1))
        low, high = limits_with(1)
        is_over = errors["value"] > target.limit
        # The cell that is most clearly over the cap comes before one with few rows.
        worst = np.where(is_over, low, -1).argmax() if is_over.any() else high.argmax()
        cell = errors[worst]
        interval = (low[worst], high[worst]) if cell["n_rows"] else (np.nan, np.nan)
        return replace(target, value=cell["value"], interval=interval, cell=cell)

    def _check_gap(self, target: Target) -> Target:
        """Hold the largest of the attributes' gaps to a limit."""
        gaps = self.gaps[target.figure]
        if not gaps:
            return replace(target, obstacle="no pair")

        def interval_with(times: float) -> tuple[float, float]:
            low = max(gap.lower_limit(ALPHA, times).difference for gap in gaps)
            high = max(gap.upper_limit(times).difference for gap in gaps)
            # The highest value minus the lowest can't be negative.
            return max(low, 0.0), high

        target = self._judge(target, interval_with)
        widest, clearest, most_in_doubt = extremes(gaps)
        pair = clearest if target.verdict == "missed" else most_in_doubt
        worse, better = pair.worse_and_better(target.figure)
        return replace(target, value=widest.difference, cell=worse, other_cell=better)

    def _check_ratio(self, target: Target) -> Target:
        """Hold the lowest ratio of two groups' shares in a stratum to a limit.

        If all the groups' intervals hold, a ratio lies between those of their ends.
        """
        gaps = self.gaps[target.figure]
        parts = [gap.cells[self._applies(target, gap.cells["label"])] for gap in gaps]
        if not any(map(len, parts)):
            return replace(target, obstacle="no pair")
        cells = np.concatenate(parts)
        strata = stratum_of(cells)
        alpha = self._alpha(target, len(cells))

        def limits_with(times: float) -> tuple[Floats, Floats]:
            low, high = limits(cells, alpha, times)
            # Shares that are all absent are equal, though 0 / 0 can never be bounded.
            are_equal = ~np.isin(strata, strata[~is_absent(cells, alpha, times)])
            return np.where(are_equal, 1, low), np.where(are_equal, 1, high)

        def interval_with(times: float) -> tuple[float, float]:
            low, high = limits_with(times)
            at_most, _, _ = _lowest_ratio(cells, high, low)
            for gap in gaps:
                rates = gap.rates[self._applies(target, gap.rates["label"])]
                if gap.unknown_error(rates, times):
                    return 0, at_most
            return _lowest_ratio(cells, low, high)[0], at_most

        target = self._judge(target, interval_with)
        value, lower, higher = _lowest_ratio(cells, cells["value"], cells["value"])
        if target.verdict == "missed":
            low, high = limits_with(1)
            _, lower, higher = _lowest_ratio(cells, high, low)
        return replace(target, value=value, cell=lower, other_cell=higher)

    def _applies(self, target: Target, labels: Data) -> Data:
        """Tell which of these labels a target is for. Gaps leave out new ones."""
        if target.label != ALL:
            return labels == target.label
        of_true_labels = target.argument in ("min_label_coverage", "max_miss")
        n_labels = len(self.rows.all_labels if of_true_labels else self.rows.labels)
        return (labels < n_labels) & ~np.isin(labels, target.exempt)

    def _whole_groups(self, quantity: str, target: Target) -> Data:
        """Return the estimates of all rows and of each group, for a level or a cap."""
        by_label = FIGURES[target.figure].by_label
        cells = select(self.estimates, quantity, by_label, whole=True)
        is_asked = cells["is_complete"] & self._applies(target, cells["label"])
        # Among rows of one true label, a decision is always right or always wrong.
        is_biased = np.isin(cells["attribute"], list(self.rows.only_recorded_for))
        return cells[is_asked & ~is_biased]

    def _alpha(self, target: Target, n_cells: int) -> float:
        """Share alpha among the targets of one argument, and then among the cells."""
        n_targets = sum(other.argument == target.argument for other in self.targets)
        return ALPHA / n_targets / n_cells

    def _judge(self, target: Target, interval_with: Callable[[float], Data]) -> Target:
        """Add the verdict, and the rows that would decide if the figures stayed.

        `interval_with` gives the figure's interval for a multiple of the present rows.
        """
        too_few = 1.0
        enough = float(_MAX_TIMES_THE_ROWS)
        interval = interval_with(too_few)
        target = replace(target, verdict=_verdict(target, *interval), interval=interval)
        if target.verdict != "undecided":
            return target
        if _verdict(target, *interval_with(enough)) == "undecided":
            return replace(target, rows_needed=np.inf)

        # Bisect the multiple on a log scale to within 2%, and round up to two digits.
        while enough > 1.02 * too_few:
            middle = np.sqrt(too_few * enough)
            if _verdict(target, *interval_with(middle)) == "undecided":
                too_few = middle
            else:
                enough = middle
        n_rows = enough * self.rows.n_rows
        unit = 10 ** max(np.floor(np.log10(n_rows)) - 1, 0)
        return replace(target, rows_needed=float(np.ceil(n_rows / unit) * unit))


def alone_in_stratum(estimates: Data) -> Data:
    """Return the cells that no other group shares a control stratum with."""
    cells = select(estimates, "mean_set_size")
    cells = cells[cells["is_complete"] & (cells["control"] != ALL)]
    return cells[~has_partner(cells)]


def _verdict(target: Target, low: float, high: float) -> Verdict:
    limit = target.limit
    if target.argument in _LOWER_BOUNDS:
        limit, low, high = -limit, -high, -low
    if low > limit:
        return "missed"
    return "met" if high <= limit else "undecided"


def _lowest_ratio(
    cells: Data, tops: Floats, bottoms: Floats
) -> tuple[float, Data, Data]:
    """Return the lowest of one cell's top over another's bottom, and the two cells."""
    # Each cell's partner has the highest bottom among the others of its stratum.
    strata = stratum_of(cells)
    order = np.lexsort((-bottoms, strata))
    starts = np.searchsorted(strata, strata)
    is_highest = order[starts] == np.arange(len(cells))
    partners = order[starts + is_highest]
    with np.errstate(divide="ignore", invalid="ignore"):
        # The lowest share over the highest is at most 1. fmin also turns 0 / 0 into 1.
        ratios = np.fmin(tops / bottoms[partners], 1)
    lowest = ratios.argmin()
    return float(ratios[lowest]), cells[lowest], cells[partners[lowest]]
