"""Sets whose true gaps are known, and how the audit's intervals fare on them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from fair_mapie.inspection import audit


@dataclass
class Population:
    """Groups with equally common labels. The gap is in the first group's first label.

    Each person has `n_rows` rows. A row copies the person's outcome with the chance
    `alike`, and is drawn anew otherwise.
    """

    counts: list
    n_labels: int
    hit_rate: float = 0.9
    coverage_gap: float = 0
    size_gap: float = 0
    n_rows: int = 1
    alike: float = 1
    full_rate: float = 0.02

    def __post_init__(self):
        shape = (len(self.counts), self.n_labels)
        self.hits, spread = np.full(shape, self.hit_rate), np.full(shape, 0.05)
        self.hits[0, 0] -= self.coverage_gap
        spread[0, 0] += self.size_gap
        # The chance of each size from 1: mostly small, and now and then full.
        extra = np.arange(self.n_labels)
        self.sizes = stats.binom.pmf(extra, self.n_labels - 1, spread[..., None])
        self.sizes *= 1 - self.full_rate
        self.sizes[..., -1] += self.full_rate

    def true_decisions(self):
        """Return the rate and the error of each group's decisions for each label."""
        single = self.sizes[..., 0]
        # A set of one label that misses holds the label after the true one.
        wrong = np.roll(single * (1 - self.hits), 1, axis=1)
        decided = single * self.hits + wrong
        return decided / self.n_labels, wrong / decided

    def true_gaps(self):
        size = self.sizes @ np.arange(1, self.n_labels + 1)
        coverage = 1 - (1 - self.hits) * (1 - self.sizes[..., -1])
        single = self.sizes[..., 0]
        rates, errors = self.true_decisions()
        values = {
            "set_size": size.mean(axis=1),
            "coverage": coverage.mean(axis=1),
            "singleton_rate": single.mean(axis=1),
            "label_coverage": coverage,
            "singleton_error": np.average(1 - self.hits, axis=1, weights=single),
            "label_set_size": size,
            "decision_rate": rates,
            "decision_error": errors,
        }
        return pd.Series({k: np.ptp(v, axis=0).max() for k, v in values.items()})

    def draw(self, rng, name_people=True):
        """Return the arguments of an audit."""
        groups = np.repeat(np.arange(len(self.counts)), self.counts)
        people = np.arange(len(groups)) // self.n_rows
        y = rng.integers(self.n_labels, size=people[-1] + 1)[people]
        own, fresh = rng.random((2, len(groups), 2))
        u = np.where(rng.random((len(groups), 1)) < self.alike, own[people], fresh)
        sizes = 1 + (self.sizes.cumsum(axis=2)[groups, y, :-1] < u[:, :1]).sum(axis=1)
        missed = u[:, 1] > self.hits[groups, y]
        ranks = (np.arange(self.n_labels) - (y + missed)[:, None]) % self.n_labels
        return {
            "y_true": y,
            "y_pred": ranks < sizes[:, None],
            "sensitive_features": groups,
            "labels": range(self.n_labels),
            "groups": people if self.n_rows > 1 and name_people else None,
        }

    def simulate(self, n_runs, name_people=True):
        """Return, for each run and gap, if its interval holds, and leaves out 0."""
        rng, truth = np.random.default_rng(0), self.true_gaps()
        runs = [audit(**self.draw(rng, name_people)).gaps for _ in range(n_runs)]
        low, high = (
            pd.DataFrame(run[end].to_dict() for run in runs)
            for end in ("ci_low", "ci_high")
        )
        return ~(low.gt(truth + 1e-12) | high.lt(truth - 1e-12)), low > 0

    def wrong_verdicts(self, n_runs):
        """Return, for each run and target, if a limit right at the truth is decided.

        "Missed" is then wrong, and "met" would be for a limit a hair stricter.
        """
        rates, errors = self.true_decisions()
        ratios = rates.min(axis=0) / rates.max(axis=0)
        targets = {
            "max_error": errors.max(),
            "min_ratio": {"decision_rate": min(ratios.min(), 0.999)},
        }
        rng = np.random.default_rng(0)
        runs = [audit(**self.draw(rng), **targets).targets for _ in range(n_runs)]
        return pd.DataFrame(run["verdict"] != "undecided" for run in runs)
