"""An audit in sentences, the worst finding first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fair_mapie._inputs import Groups
from fair_mapie._plotting import printable
from fair_mapie.inspection._breakdown import Breakdown
from fair_mapie.inspection._gaps import GAPS, Gap
from fair_mapie.inspection._intervals import ALPHA
from fair_mapie.inspection._targets import LEVEL, Check

TITLES = {
    "set_size": "set size",
    "coverage": "coverage",
    "singleton_rate": "the share of one-label sets",
    "label_coverage": "coverage by true label",
    "singleton_error": "the error of one-label sets",
    "label_set_size": "set size by true label",
}
_MAX_FINDINGS = 5
_SMALL_GROUP = 30
# How far below the overall coverage a label must be shown to lie, to be mentioned.
_NEGLECT = 0.05
_USELESS_SETS = {
    "full_set_rate": "hold every label",
    "empty_set_rate": "are empty",
}


@dataclass(frozen=True)
class Reading:
    """What the sentences are made from."""

    overall: pd.Series
    by_group: Sequence[Breakdown]
    gaps: dict[str, list[Gap]]
    checks: Sequence[Check]

    def sentences(self) -> list[str]:
        missed = [check for check in self.checks if check.verdict == "missed"]
        others = [check for check in self.checks if check.verdict != "missed"]
        told = [self._clearest(c.name) for c in missed if c.name != LEVEL]
        return [
            *map(self._verdict, missed),
            *self._useless_sets(),
            *self._findings(told),
            *self._neglected_label(),
            *map(self._verdict, others),
            self._summary(),
            *self._unproven_gaps(),
            *self._groups_with_useless_sets(),
            *self._small_groups(),
        ]

    @property
    def _decides_or_defers(self) -> bool:
        """Whether each set has one label or both, so that size - 1 is a share."""
        n_labels = self.by_group[0].rows.outcomes.n_labels
        return n_labels == 2 and self.overall["empty_set_rate"] == 0

    @property
    def _kinds(self) -> dict[str, list[Gap]]:
        """The gaps to speak of. With two labels, two of them say the same."""
        repeated = "singleton_rate" if self._decides_or_defers else None
        return {name: own for name, own in self.gaps.items() if name != repeated}

    def _clearest(self, name: str) -> Gap:
        return max(self.gaps[name], key=lambda gap: gap.clearest[0])

    def _findings(self, told: list[Gap]) -> list[str]:
        def severity(gap: Gap) -> float:
            """Return the gap that is certain; for sizes, as a share of their mean."""
            if not _is_size(gap.name):
                return gap.interval[0]
            # Sets below one label are empty ones: a loss of coverage, and no advantage.
            shortfall = max(1 - gap.estimates.means[gap.clearest[1][1]], 0)
            return (gap.interval[0] - shortfall) / self.overall["mean_set_size"]

        every = (gap for own in self._kinds.values() for gap in own)
        found = [gap for gap in every if gap.interval[0] > 0 and gap not in told]
        found.sort(key=severity, reverse=True)
        # Each attribute's worst comes before any attribute's second.
        worst = {gap.attribute: gap for gap in reversed(found)}.values()
        chosen = sorted(found, key=lambda gap: gap not in worst)[:_MAX_FINDINGS]
        lines = [self._finding(gap) for gap in found if gap in chosen]
        if n_more := len(found) - len(chosen):
            lines.append(
                f"The table of gaps has {n_more} more that chance can't explain."
            )
        return lines

    def _finding(self, gap: Gap) -> str:
        """Name the pair with the clearest difference, the worse off first."""
        quantity, (worse, better) = GAPS[gap.name][0], gap.clearest[1]
        if quantity in ("coverage", "singleton_rate"):
            worse, better = better, worse
        a, b = (_name_group(gap.breakdown, cell) for cell in (worse, better))
        x, y = gap.estimates.means[[worse, better]]
        if quantity == "coverage":
            text = f"the set leaves out the true label {1 - x:.1%} of the time"
            against = f"{1 - y:.1%}"
        elif quantity == "singleton_error":
            text, against = f"a one-label set is wrong {x:.1%} of the time", f"{y:.1%}"
        elif quantity == "singleton_rate":
            text, against = (
                f"the set has just one label {x:.1%} of the time",
                f"{y:.1%}",
            )
        elif self._decides_or_defers:
            text = f"the set holds both labels, and so decides nothing, {x - 1:.1%}"
            text, against = f"{text} of the time", f"{y - 1:.1%}"
        else:
            text, against = f"the set holds {x:.2f} labels on average", f"{y:.2f}"
        text = f"{_name_stratum(gap.breakdown, worse)}{text} for {a}"
        certain = self._amount(gap.name, gap.interval[0])
        chance = (
            f"Allowing for chance, the gap is at least {certain}."
            if float(certain.split()[0])
            else "That is just more than chance explains."
        )
        return f"{text[0].upper()}{text[1:]}, against {against} for {b}. {chance}"

    def _neglected_label(self) -> list[str]:
        """Name a label that the sets fail in all groups alike, which is no gap."""
        if "coverage" not in self.overall:
            return []
        labels = Breakdown.of_everyone(self.by_group[0].rows, by_label=True)
        rates, overall = labels.estimate("coverage"), self.overall["coverage"]
        high = rates.interval(ALPHA / len(rates.means))[1]
        if high[cell := int(high.argmin())] >= overall - _NEGLECT:
            return []
        return [
            f"Labels are not covered alike: {_name_stratum(labels, cell)}the set holds "
            f"it only {rates.means[cell]:.1%} of the time."
        ]

    def _amount(self, name: str, value: float) -> str:
        if _is_size(name) and not self._decides_or_defers:
            return f"{value:.2f} labels"
        return f"{100 * value:.1f} points"

    def _verdict(self, check: Check) -> str:
        if check.cell is not None:
            return self._level_verdict(check, *check.cell)
        unit = "labels" if _is_size(check.name) else "points"
        scale = 1 if _is_size(check.name) else 100
        limit = f"the accepted {scale * check.target:g} {unit}"
        gap = f"the gap in {TITLES[check.name]}"
        if check.verdict == "missed":
            finding = self._finding(self._clearest(check.name))
            return f"Target missed: {gap} is above {limit}. {finding}"
        if np.isnan(check.value):
            return f"No two groups can be compared to tell if {gap} is within {limit}."
        digits = 3 if _is_size(check.name) else 1
        low, high = (f"{scale * bound:.{digits}f}" for bound in check.interval)
        if check.verdict == "met":
            return f"Target met: {gap} is at most {high}, within {limit}."
        return (
            f"Too few rows to tell if {gap} is within {limit}: it may be anywhere "
            f"from {low} to {high}. {_rows_that_would_tell(check)}"
        )

    def _level_verdict(self, check: Check, breakdown: Breakdown, cell: int) -> str:
        level, (low, high) = f"{100 * check.target:g}%", check.interval
        is_everyone = breakdown.cells.counts[cell] == self.overall["count"]
        who = "all rows" if is_everyone else _name_group(breakdown, cell)
        if check.verdict == "missed":
            overall = f" For all rows it is {self.overall['coverage']:.1%}."
            overall = "" if is_everyone else overall
            return (
                f"Target missed: the set should hold the true label {level} of the "
                f"time, but for {who} it does so {check.value:.1%} of the time (at "
                f"most {high:.1%}, allowing for chance).{overall}"
            )
        if check.verdict == "met":
            return (
                f"Target met: in every group the set holds the true label at least "
                f"{level} of the time, allowing for chance."
            )
        return (
            f"No group is shown to miss the target of {level} coverage, but there are "
            f"too few rows to show that all meet it: for {who} it may be anywhere "
            f"from {low:.1%} to {high:.1%}. {_rows_that_would_tell(check)}"
        )

    def _summary(self) -> str:
        row = self.overall
        people = f" of {row['people']:,.0f} people" if "people" in row else ""
        sets = f"Over all {row['count']:,.0f} rows{people}, a set holds"
        size = f"{row['mean_set_size']:.2f} labels on average"
        if "coverage" not in row:
            return f"{sets} {size}. Without true labels, coverage is unknown."
        text = (
            f"{sets} the true label {row['coverage']:.1%} of the time (likely "
            f"{row['coverage_ci_low']:.1%} to {row['coverage_ci_high']:.1%}), and "
            f"{size}."
        )
        if row["singleton_rate"] >= 0.01:
            text += (
                f" {row['singleton_rate']:.1%} of the sets have just one label, and "
                f"{row['singleton_error']:.1%} of those are wrong."
            )
        return text

    def _unproven_gaps(self) -> list[str]:
        bounds = [
            self._amount(name, max(gap.interval[1] for gap in own))
            + f" in {TITLES[name]}"
            for name, own in self._kinds.items()
            if own and not any(gap.interval[0] > 0 for gap in own)
        ]
        if not bounds:
            return []
        every = (gap for own in self._kinds.values() for gap in own)
        other = "other " if any(gap.interval[0] > 0 for gap in every) else ""
        return [
            f"Chance can explain the {other}gaps between groups. That doesn't show "
            f"parity: they may reach {_join(bounds)}."
        ]

    def _useless_sets(self) -> list[str]:
        return [
            f"{self.overall[column]:.1%} of the sets {text}, and so say nothing. A "
            "small gap between such sets is no sign of fairness."
            for column, text in _USELESS_SETS.items()
            if self.overall[column] > 0.5
        ]

    def _groups_with_useless_sets(self) -> list[str]:
        lines = []
        for column in ("full_set_rate", "empty_set_rate"):
            cells = [
                (breakdown, int(cell))
                for breakdown in self.by_group
                for cell in np.flatnonzero(breakdown.estimate(column).means > 0.5)
            ]
            if cells and self.overall[column] <= 0.5:
                names = [
                    _name_group(b, cell)
                    + (f" with {_name(b.control, cell, True)}" if b.control else "")
                    for b, cell in cells[:3]
                ]
                names += [f"{len(cells) - 3} more groups"] * (len(cells) > 3)
                lines.append(f"Most sets {_USELESS_SETS[column]} for {_join(names)}.")
        return lines

    def _small_groups(self) -> list[str]:
        sizes = np.concatenate([breakdown.n_units for breakdown in self.by_group])
        if not (n_small := (sizes < _SMALL_GROUP).sum()):
            return []
        units = "people" if "people" in self.overall else "rows"
        return [
            f"{n_small} of the {len(sizes)} groups had fewer than {_SMALL_GROUP} "
            f"{units}, which is too few to tell much."
        ]


def _is_size(name: str) -> bool:
    return GAPS[name][0] == "mean_set_size"


def _rows_that_would_tell(check: Check) -> str:
    if np.isinf(check.rows_needed):
        return "The figures are too near the target for more rows to be likely to tell."
    return (
        f"If the figures stay, about {check.rows_needed:,.0f} rows in all would tell."
    )


def _name_group(breakdown: Breakdown, cell: int) -> str:
    return _name(breakdown.group, cell, len(breakdown.rows.attributes) > 1)


def _name_stratum(breakdown: Breakdown, cell: int) -> str:
    parts = [_name(breakdown.control, cell, True)] if breakdown.control else []
    if label := breakdown.label:
        parts.append(f'the true label "{printable(label.keys[label.codes[cell]])}"')
    return f"among cases with {_join(parts)}, " if parts else ""


def _name(groups: Groups, cell: int, with_column: bool) -> str:
    """Quote a cell's key. A value that isn't text means little without its column."""
    key = groups.keys[groups.codes[cell]]
    values = key if len(groups.names) > 1 else (key,)
    if not with_column and all(isinstance(value, str) for value in values):
        return f'"{printable(key)}"'
    return " and ".join(
        f"{printable(column) if isinstance(column, str) else f'column {column}'} "
        f'"{printable(value)}"'
        for column, value in zip(groups.names, values, strict=True)
    )


def _join(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
