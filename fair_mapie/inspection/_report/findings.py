"""Sentences on the gaps between groups."""

from dataclasses import dataclass

from fair_mapie.inspection._report.naming import (
    GAP_TITLES,
    join_with_and,
    name_group,
    name_stratum,
)
from fair_mapie.inspection._statistics.gaps import GAP_KINDS, Gap, clearest_of
from fair_mapie.metrics._outcomes import Quantity

_MAX_FINDINGS = 5
_HIGHER_IS_BETTER = ("coverage", "singleton_rate")


@dataclass(frozen=True)
class Findings:
    """An audit's gaps, and what their wording depends on.

    `decides_or_defers` says that there are two labels, and each set has one or both.
    A mean size minus 1 is then the share of sets that decide nothing.
    """

    gaps: dict[str, list[Gap]]
    mean_set_size: float
    decides_or_defers: bool

    def clearest(self, name: str) -> Gap:
        """Return the gap of one kind with the strongest evidence."""
        return clearest_of(self.gaps[name])

    def proven(self, already_told: list[Gap]) -> list[str]:
        """Describe the gaps that chance can't explain, the worst first."""
        gaps = [gap for gap in self._proven_gaps() if gap not in already_told]
        gaps.sort(key=self._severity, reverse=True)
        chosen = _choose_findings(gaps)
        sentences = [self.describe(gap) for gap in gaps if gap in chosen]

        n_more = len(gaps) - len(chosen)
        if n_more > 0:
            sentences.append(
                f"The table of gaps has {n_more} more that chance can't explain."
            )
        return sentences

    def unproven(self) -> list[str]:
        """Say how large the kinds of gap that chance can explain may still be."""
        bounds = []
        for name, gaps in self._kinds_to_tell().items():
            if gaps and not any(gap.is_proven for gap in gaps):
                number, unit = self._amount(name, max(gap.ci_high for gap in gaps))
                bounds.append(f"{number} {unit} in {GAP_TITLES[name]}")
        if not bounds:
            return []
        which = "the other gaps" if self._proven_gaps() else "the gaps"
        return [
            f"Chance can explain {which} between groups. That doesn't show parity: "
            f"they may reach {join_with_and(bounds)}."
        ]

    def describe(self, gap: Gap) -> str:
        """Name the pair with the clearest difference, the worse off first."""
        quantity = gap.kind.quantity
        if quantity in _HIGHER_IS_BETTER:
            worse, better = gap.clearest.lower, gap.clearest.higher
        else:
            worse, better = gap.clearest.higher, gap.clearest.lower

        means = gap.estimates.means
        statement, contrast = self._compare(quantity, means[worse], means[better])
        sentence = (
            f"{name_stratum(gap.breakdown, worse)}{statement} for "
            f"{name_group(gap.breakdown, worse)}, against {contrast} for "
            f"{name_group(gap.breakdown, better)}."
        )
        # `capitalize` would put the groups' names in lower case.
        sentence = sentence[0].upper() + sentence[1:]

        number, unit = self._amount(gap.name, gap.ci_low)
        if float(number) == 0:
            return f"{sentence} That is just more than chance explains."
        return f"{sentence} Allowing for chance, the gap is at least {number} {unit}."

    def _compare(
        self, quantity: Quantity, worse: float, better: float
    ) -> tuple[str, str]:
        """Return a statement of the worse mean, and the better one in its terms."""
        if quantity == "coverage":
            statement = f"the set leaves out the true label {1 - worse:.1%} of the time"
            return statement, f"{1 - better:.1%}"
        if quantity == "singleton_error":
            statement = f"a one-label set is wrong {worse:.1%} of the time"
            return statement, f"{better:.1%}"
        if quantity == "singleton_rate":
            statement = f"the set has just one label {worse:.1%} of the time"
            return statement, f"{better:.1%}"
        if self.decides_or_defers:
            statement = (
                "the set holds both labels, and so decides nothing, "
                f"{worse - 1:.1%} of the time"
            )
            return statement, f"{better - 1:.1%}"
        return f"the set holds {worse:.2f} labels on average", f"{better:.2f}"

    def _amount(self, name: str, difference: float) -> tuple[str, str]:
        """Return a difference as it is printed, and its unit."""
        if GAP_KINDS[name].is_size and not self.decides_or_defers:
            return f"{difference:.2f}", "labels"
        return f"{100 * difference:.1f}", "points"

    def _severity(self, gap: Gap) -> float:
        """Return the gap that is certain; for sizes, as a share of their mean."""
        if not gap.kind.is_size:
            return gap.ci_low
        # Sets below one label are empty ones: a loss of coverage, and no advantage.
        smaller_size = gap.estimates.means[gap.clearest.lower]
        shortfall = max(1 - smaller_size, 0)
        return (gap.ci_low - shortfall) / self.mean_set_size

    def _kinds_to_tell(self) -> dict[str, list[Gap]]:
        kinds = dict(self.gaps)
        if self.decides_or_defers:
            # It would repeat the gap in size.
            del kinds["singleton_rate"]
        return kinds

    def _proven_gaps(self) -> list[Gap]:
        kinds = self._kinds_to_tell()
        return [gap for gaps in kinds.values() for gap in gaps if gap.is_proven]


def _choose_findings(worst_first: list[Gap]) -> list[Gap]:
    """Keep a few gaps. Each attribute's worst comes before any attribute's second."""
    worst_of_attribute: dict[int, Gap] = {}
    others = []
    for gap in worst_first:
        if gap.attribute in worst_of_attribute:
            others.append(gap)
        else:
            worst_of_attribute[gap.attribute] = gap
    by_priority = [*worst_of_attribute.values(), *others]
    return by_priority[:_MAX_FINDINGS]
