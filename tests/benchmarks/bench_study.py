"""Time `analyze_study`, and count how often its intervals hold planted values.

Run as ``python -m tests.benchmarks.bench_study``. Every trial is simulated.
"""

import argparse
import time

import numpy as np
import pandas as pd

from fair_mapie.substantive import analyze_study
from tests.substantive.simulation import (
    PAIRED,
    SKILLS,
    check_comparison,
    simulate,
    true_max_ror,
)

MAX_SECONDS = 30
MIN_SHARE_HELD = 0.9
MIN_SHARE_HELD_BY_COMPARE = 0.93
# Each group's set sizes, each group's skill, the items and the repeats.
SCENARIOS = {
    "2 groups alike": ([[2], [2]], [0.4] * 2, 200, 2),
    "2 groups, planted": ([[1], [4]], SKILLS, 200, 2),
    "2 groups, planted, 10 repeats": ([[1], [4]], SKILLS, 100, 10),
    "5 groups alike": ([[1, 3]] * 5, [0.4] * 5, 300, 2),
    "5 groups, planted": ([[1], [1, 3], [2], [2, 4], [4]], SKILLS, 300, 2),
}


def time_analysis():
    """Analyse 60,000 trials, in few large clusters and in many small ones."""
    rows = []
    sizes = SCENARIOS["5 groups, planted"][0]
    for n_items, n_methods, repeats in (1_000, 5, 10), (15_000, 3, 1), (30_000, 1, 1):
        methods = [f"method {i}" for i in range(n_methods)]
        trials = simulate(sizes, SKILLS, n_items, 0, repeats=repeats, methods=methods)
        start = time.perf_counter()
        analyze_study(trials)
        rows.append((len(trials), n_items, n_methods + 1, time.perf_counter() - start))
    return pd.DataFrame(rows, columns=["trials", "items", "arms", "seconds"])


def check_intervals(n_runs):
    rows = []
    for name, (sizes, skills, n_items, repeats) in SCENARIOS.items():
        truth = true_max_ror(sizes, skills)
        for seed in range(n_runs):
            trials = simulate(sizes, skills, n_items, seed, repeats=repeats)
            for adjust in False, True:
                result = analyze_study(trials, adjust_adoption=adjust)
                low, high = result.max_ror_interval.iloc[0]
                estimate = result.max_ror.iloc[0]
                rows.append((name, adjust, truth, estimate, low <= truth <= high))
    columns = ["scenario", "adjust_adoption", "truth", "estimate", "held"]
    runs = pd.DataFrame(rows, columns=columns).groupby(columns[:2], sort=False)
    return runs.agg(
        truth=("truth", "first"), median=("estimate", "median"), held=("held", "mean")
    )


def check_comparisons(n_runs):
    """Compare two arms, with 50 clusters of 4 texts in each group."""
    rows = {}
    for name, accuracy in PAIRED.items():
        n_clusters = 50 * len(accuracy[0])
        noise = 0 if name == "few answers differ" else 0.2
        runs = [check_comparison(accuracy, n_clusters, s, noise) for s in range(n_runs)]
        rows[name] = np.mean(runs, axis=0)
    return pd.DataFrame(rows, ["accuracy", "max_ror"]).T


def recover_planted():
    """With many items, the estimate's upward bias must vanish."""
    rows = {}
    for name in "2 groups alike", "2 groups, planted", "5 groups, planted":
        sizes, skills, *_ = SCENARIOS[name]
        trials = simulate(sizes, skills, 10_000, 0, repeats=5)
        result = analyze_study(trials)
        low, high = result.max_ror_interval.iloc[0]
        rows[name] = true_max_ror(sizes, skills), result.max_ror.iloc[0], low, high
    return pd.DataFrame(rows, ["truth", "estimate", "low", "high"]).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="studies per scenario")
    n_runs = parser.parse_args().runs
    times = time_analysis()
    print("Time to analyse simulated trials", times.round(1), sep="\n", flush=True)
    print("\nOne simulated study of 10,000 items", recover_planted().round(3), sep="\n")
    intervals = check_intervals(n_runs)
    print(
        f"\n95% intervals in {n_runs} simulated studies", intervals.round(3), sep="\n"
    )
    comparisons = check_comparisons(n_runs)
    print("\nHow often the 95% intervals of compare hold", comparisons, sep="\n")
    if np.any(comparisons < MIN_SHARE_HELD_BY_COMPARE):
        raise SystemExit("Missed: an interval of compare held too seldom.")
    if np.any(times["seconds"] >= MAX_SECONDS):
        raise SystemExit(f"Missed: an analysis took {MAX_SECONDS} seconds or more.")
    if np.any(intervals["held"] < MIN_SHARE_HELD):
        raise SystemExit(f"Missed: an interval held in under {MIN_SHARE_HELD:.0%}.")


if __name__ == "__main__":
    main()
