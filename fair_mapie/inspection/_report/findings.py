"""Sentences on the gaps between groups, and how much each gap matters."""

from dataclasses import dataclass
from typing import NamedTuple

from fair_mapie.inspection._report.naming import (
    GAP_TITLES,
    join_with_and,
    name_group,
    name_label,
    name_stratum,
    start_sentence,
)
from fair_mapie.inspection._statistics.breakdown import Cell
from fair_mapie.inspection._statistics.decisions import DecisionBreakdown
from fair_mapie.inspection._statistics.gaps import GAP_KINDS, Gap, clearest_of

_MAX_FINDINGS = 5
# A gap is negligible if it is shown to be under 2 points, or 2% of the mean size. Rare
# events must be alike by the four-fifths rule too: 1.5% of errors is not like 0.1%.
_NEGLIGIBLE = 0.02
_NEGLIGIBLE_EXCESS = 0.25
# Gaps of one topic mostly restate each other.
_TOPICS = {
    "set_size": "help",
    "singleton_rate": "help",
    "label_set_size": "help",
    "coverage": "misses",
    "label_coverage": "misses",
    "singleton_error": "errors",
    "decision_error": "errors",
    "decision_rate": "outcomes",
}
# A miss or an error misleads, while a longer list or a deferral costs effort. Outcomes
# that differ by more than the true labels do so through one of those, which leads.
_WEIGHTS = {"misses": 1, "errors": 1, "help": 0.5, "outcomes": 0.25}


class Finding(NamedTuple):
    """A sentence, and the harm that is certain in it, by which findings are ranked."""

    severity: float
    sentence: str


@dataclass(frozen=True)
class Findings:
    """An audit's gaps, and what their wording depends on.

    `decides_or_defers` says that each set has one label or all. The mean size then
    only restates the share of sets that decide nothing, and is told as that.
    """

    gaps: dict[str, list[Gap]]
    mean_set_size: float
    n_labels: int
    decides_or_defers: bool

    def clearest(self, name: str) -> Gap:
        """Return the gap of one kind with the strongest evidence."""
        return clearest_of(self.gaps[name])

    def notable(self, already_told: list[Gap]) -> tuple[list[Finding], int]:
        """Return the worst gaps that are real and not negligible, and how many more."""
        gaps = [gap for gap in self._proven(already_told) if not self._is_tiny(gap)]
        chosen = _choose_findings(gaps)
        findings = [Finding(self._severity(gap), self.describe(gap)) for gap in chosen]
        return findings, len(gaps) - len(chosen)

    def negligible(self, already_told: list[Gap]) -> list[str]:
        """Describe the largest of the gaps that are real but negligible."""
        gaps = [gap for gap in self._proven(already_told) if self._is_tiny(gap)]
        if not gaps:
            return []
        largest = gaps[0]
        number, unit = self._amount(largest.name, largest.clearest_at_most)
        sentence = (
            f"{self._contrast(largest)} That gap is real but negligible: at most "
            f"{number} {unit}."
        )
        if len(gaps) > 1:
            sentence += f" The table of gaps has {len(gaps) - 1} more like it."
        return [sentence]

    def in_doubt(self) -> list[str]:
        """Say how large the kinds of gap without a finding may still be."""
        bounds = []
        unknown = []
        for name, gaps in self._kinds_to_tell().items():
            if not self._is_in_doubt(gaps):
                continue
            bound = max(gap.ci_high for gap in gaps)
            if self.is_informative(name, bound):
                number, unit = self._amount(name, bound)
                bounds.append(f"{number} {unit} in {self._title(name)}")
            else:
                unknown.append(self._title(name))
        if not bounds and not unknown:
            return []

        which = "the other gaps" if self._proven(already_told=[]) else "the gaps"
        text = f"Chance can explain {which} between groups. That doesn't show parity"
        text += f": they may reach {join_with_and(bounds)}." if bounds else "."
        if unknown:
            text += (
                " Some groups have too few rows to tell how large the gap is in "
                f"{join_with_and(unknown)}."
            )
        return [text]

    def is_informative(self, name: str, bound: float) -> bool:
        """Tell whether an upper bound on a gap rules out enough to be worth quoting."""
        if not GAP_KINDS[name].is_size:
            return bound < 0.5
        widest_possible = self.n_labels - 1
        return bound < 0.5 * widest_possible and self._as_share(name, bound) < 1

    def describe(self, gap: Gap) -> str:
        """Name the pair with the clearest difference, and say how much is certain."""
        number, unit = self._amount(gap.name, gap.ci_low)
        certainty = f"Allowing for chance, the gap is at least {number} {unit}."
        if float(number) == 0:
            certainty = "That is just more than chance explains."
        text = f"{self._contrast(gap)} {certainty}"

        true_shares = _true_shares(gap)
        if true_shares is not None:
            rarer, commoner = true_shares
            text += f" It is the true label of {rarer:.1%} and {commoner:.1%} of them."
        return text

    def _contrast(self, gap: Gap) -> str:
        """Set the clearest pair side by side, the worse off first."""
        worse, better = gap.worse_and_better(gap.clearest)
        statement, contrast = self._compare(gap, worse, better)
        return start_sentence(
            f"{name_stratum(worse)}{statement} for {name_group(worse)}, against "
            f"{contrast} for {name_group(better)}."
        )

    def _compare(
        self, gap: Gap, worse_cell: Cell, better_cell: Cell
    ) -> tuple[str, str]:
        """Return a statement of the worse mean, and the better one in its terms."""
        quantity = gap.kind.quantity
        worse = worse_cell.mean(quantity)
        better = better_cell.mean(quantity)
        if gap.name == "decision_rate":
            event = f"the decision is {name_label(worse_cell.label)}"
        elif gap.name == "decision_error":
            event = f"the decision {name_label(worse_cell.label)} is wrong"
        elif quantity == "singleton_error":
            event = "a one-label set is wrong"
        elif quantity == "singleton_rate":
            event = "the set has just one label"
        elif quantity == "coverage":
            event = "the set leaves out the true label"
            worse, better = 1 - worse, 1 - better
        elif self.decides_or_defers:
            labels = "both labels" if self.n_labels == 2 else "every label"
            event = f"the set holds {labels}, and so decides nothing,"
            worse = self._as_share(gap.name, worse - 1)
            better = self._as_share(gap.name, better - 1)
        else:
            return f"the set holds {worse:.2f} labels on average", f"{better:.2f}"
        return f"{event} {worse:.1%} of the time", f"{better:.1%}"

    def _title(self, name: str) -> str:
        if self.decides_or_defers:
            return GAP_TITLES[name].replace("set size", "the share deferred")
        return GAP_TITLES[name]

    def _amount(self, name: str, difference: float) -> tuple[str, str]:
        """Return a difference as it is printed, and its unit."""
        if GAP_KINDS[name].is_size and not self.decides_or_defers:
            return f"{difference:.2f}", "labels"
        return f"{100 * self._as_share(name, difference):.1f}", "points"

    def _as_share(self, name: str, difference: float) -> float:
        """Put a difference in size on the scale of the others, which are shares."""
        if not GAP_KINDS[name].is_size:
            return difference
        if self.decides_or_defers:
            return difference / (self.n_labels - 1)
        # Sets may all be empty.
        return difference / max(self.mean_set_size, 1)

    def _severity(self, gap: Gap) -> float:
        """Return the part of a gap that is certain and a harm, as a weighted share."""
        harm = gap.ci_low
        if gap.kind.is_size:
            # Sets below one label are empty ones: a loss of coverage, and no advantage.
            smaller_size = gap.estimates.means[gap.clearest.lower]
            harm -= max(1 - smaller_size, 0)
        true_shares = _true_shares(gap)
        if true_shares is not None:
            # Decisions that are always right would differ as the true labels do.
            rarer, commoner = true_shares
            harm -= max(commoner - rarer, 0)
        return _WEIGHTS[_TOPICS[gap.name]] * self._as_share(gap.name, harm)

    def _is_tiny(self, gap: Gap) -> bool:
        """Tell whether the clearest pair's difference is shown to be negligible."""
        at_most = self._as_share(gap.name, gap.clearest_at_most)
        if gap.kind.is_size:
            return at_most < _NEGLIGIBLE
        means = gap.estimates.means
        rarest = min(means[gap.clearest.lower], 1 - means[gap.clearest.higher])
        return at_most < min(_NEGLIGIBLE, _NEGLIGIBLE_EXCESS * rarest)

    def _is_in_doubt(self, gaps: list[Gap]) -> bool:
        """Tell whether the findings leave open how large a kind of gap is."""
        proven = [gap for gap in gaps if gap.is_proven]
        if not proven:
            return len(gaps) > 0
        if not all(self._is_tiny(gap) for gap in proven):
            return False
        # A negligible gap between two large groups says nothing of the small ones.
        bound = max(gap.ci_high for gap in gaps)
        return self._as_share(gaps[0].name, bound) >= _NEGLIGIBLE

    def _kinds_to_tell(self) -> dict[str, list[Gap]]:
        kinds = dict(self.gaps)
        if self.decides_or_defers:
            # It would repeat the gap in size.
            del kinds["singleton_rate"]
        return kinds

    def _proven(self, already_told: list[Gap]) -> list[Gap]:
        """Return the gaps that chance can't explain, the worst first."""
        gaps = [gap for gaps in self._kinds_to_tell().values() for gap in gaps]
        proven = [gap for gap in gaps if gap.is_proven and gap not in already_told]
        return sorted(proven, key=self._severity, reverse=True)


def _true_shares(gap: Gap) -> tuple[float, float] | None:
    """For a gap in decision rates, return how often the label is true in the pair.

    The group that gets the decision less often comes first.
    """
    decisions = gap.breakdown
    if not isinstance(decisions, DecisionBreakdown):
        return None
    if gap.name != "decision_rate" or not decisions.rows.has_truth:
        return None
    pair = gap.clearest
    return decisions.true_share(pair.lower), decisions.true_share(pair.higher)


def _choose_findings(worst_first: list[Gap]) -> list[Gap]:
    """Keep a few gaps: each attribute's worst, each topic's worst, then any others."""
    worst_of_attribute: dict[int, Gap] = {}
    worst_of_topic: dict[str, Gap] = {}
    for gap in worst_first:
        worst_of_attribute.setdefault(gap.attribute, gap)
        worst_of_topic.setdefault(_TOPICS[gap.name], gap)
    by_priority = [*worst_of_attribute.values(), *worst_of_topic.values(), *worst_first]
    return list(dict.fromkeys(by_priority))[:_MAX_FINDINGS]
