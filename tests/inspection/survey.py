"""Uneven samples of a known population, and how weighted intervals fare on them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from fair_mapie.inspection import audit

# The kinds of case: the true label, the set, and their share of the population.
Y = np.array([0, 1, 0, 1, 0, 1])
SETS = np.array([[1, 0], [0, 1], [1, 1], [1, 1], [0, 1], [1, 0]], dtype=bool)
SHARES = np.array([0.5, 0.2, 0.1, 0.1, 0.04, 0.06])
KINDS = {
    "missed": np.array([0, 0, 0, 0, 1, 1], dtype=bool),
    "hard": np.array([0, 0, 1, 1, 1, 1], dtype=bool),
}
TRUTH = {
    "coverage": 0.9,
    "mean_set_size": 1.2,
    "singleton_rate": 0.8,
    "singleton_error": 0.1 / 0.8,
    "decision_rate": 0.24,
    "decision_error": 0.04 / 0.24,
}


@dataclass
class Survey:
    """Groups that are alike in the population, so that every true gap is 0.

    Cases of the `rare` kind are sampled `times` less often. Apart from that, weights
    are log-normal with the design effect `spread`. The rows of a cluster share their
    weight, and half of them the cluster's kind of case.
    """

    counts: list
    spread: float = 1
    rare: str = "missed"
    times: float = 1
    cluster_size: int = 1

    def draw(self, rng):
        """Return the arguments of an audit."""
        n_rows = sum(self.counts)
        clusters = np.arange(n_rows) // self.cluster_size
        weight_of_kind = np.where(KINDS[self.rare], self.times, 1)
        chances = SHARES / weight_of_kind
        own, fresh = rng.choice(len(Y), (2, n_rows), p=chances / chances.sum())
        kinds = np.where(rng.random(n_rows) < 0.5, own[clusters], fresh)
        noise = rng.lognormal(sigma=np.sqrt(np.log(self.spread)), size=n_rows)
        return {
            "y_true": Y[kinds],
            "y_pred": SETS[kinds],
            "labels": [0, 1],
            "sensitive_features": np.repeat(range(len(self.counts)), self.counts),
            "sample_weight": weight_of_kind[kinds] * noise[clusters],
            "groups": clusters if self.cluster_size > 1 else None,
        }

    def simulate(self, n_runs):
        """Return, for each run, which intervals of the first group hold, and more."""
        rng = np.random.default_rng(0)
        return pd.DataFrame(_judge(audit(**self.draw(rng))) for _ in range(n_runs))


def _judge(result):
    group = result.by_group.iloc[0].to_dict()
    # The first group's decisions for the label 1.
    group |= result.by_decision.iloc[len(result.by_group)].to_dict()
    holds = {
        # A group without decisions has no interval, and so no wrong one.
        name: not (group[f"{name}_ci_low"] > true or group[f"{name}_ci_high"] < true)
        for name, true in TRUTH.items()
    }
    # A small sample may lack the rare kind, and then its weights are equal.
    kish_count = group.get("effective_count", group["count"])
    return holds | {
        "no false gap": not (result.gaps["ci_low"] > 0).any(),
        "Kish alone": _kish_holds(group["coverage"], kish_count),
        "estimate": group["coverage"],
        "width": group["coverage_ci_high"] - group["coverage_ci_low"],
    }


def _kish_holds(coverage, n_rows):
    """Tell whether an exact interval on Kish's number of rows holds the coverage."""
    hits = coverage * n_rows
    low = stats.beta.ppf(0.025, hits, n_rows - hits + 1)
    high = stats.beta.ppf(0.975, hits + 1, n_rows - hits)
    return not (low > TRUTH["coverage"] or high < TRUTH["coverage"])


@dataclass
class Clusters:
    """A survey's clusters, of log-normal sizes, each with a coverage of its own.

    Those are beta-distributed about 0.9, with the given intra-cluster correlation. Two
    groups share every cluster, or else have half of the clusters each.
    """

    n_clusters: int
    mean_size: int
    correlation: float
    spread: float = 0
    shared: bool = True

    def simulate(self, n_runs):
        """Return, for each run, whether the overall interval holds, and more."""
        rng = np.random.default_rng(0)
        return pd.DataFrame(self._run(rng) for _ in range(n_runs))

    def _run(self, rng):
        factors = rng.lognormal(-(self.spread**2) / 2, self.spread, self.n_clusters)
        sizes = np.ceil(self.mean_size * factors).astype(int)
        clusters = np.repeat(np.arange(self.n_clusters), sizes)
        concentration = 1 / self.correlation - 1
        chances = rng.beta(0.9 * concentration, 0.1 * concentration, self.n_clusters)
        hits = rng.random(len(clusters)) < chances[clusters]
        result = audit(
            hits,
            np.tile([False, True], (len(hits), 1)),
            labels=[False, True],
            sensitive_features=(np.arange(len(hits)) if self.shared else clusters) % 2,
            groups=clusters,
            confidence_level=0.85,
        )
        low, high = result.overall[["coverage_ci_low", "coverage_ci_high"]]
        return {
            "holds": low <= 0.9 <= high,
            "no false gap": not (result.gaps["ci_low"] > 0).any(),
            "0.85 is met": result.passed,
            "width": high - low,
            "Korn and Graubard's width": _korn_and_graubards_width(hits, clusters),
        }


def _korn_and_graubards_width(hits, clusters):
    share, n_rows = hits.mean(), len(hits)
    residuals = np.bincount(clusters, hits - share)
    variance = len(residuals) * residuals.var(ddof=1) / n_rows**2
    t_ratio = stats.t.ppf(0.025, n_rows - 1) / stats.t.ppf(0.025, len(residuals) - 1)
    n = min(share * (1 - share) / variance * t_ratio**2, n_rows) if variance else n_rows
    x = share * n
    high = stats.beta.ppf(0.975, x + 1, n - x) if x < n else 1
    return high - stats.beta.ppf(0.025, x, n - x + 1)
