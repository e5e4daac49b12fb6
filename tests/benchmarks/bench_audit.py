"""How often the audit's intervals hold, raise a false alarm, and find a gap.

Also how often the verdict on a cap or a ratio is wrong, and how intervals fare with
weights and with a survey's clusters.

Run with ``python -m tests.benchmarks.bench_audit``.
"""

from itertools import product

import pandas as pd

from tests.inspection.simulation import Population
from tests.inspection.survey import Clusters, Survey

N_RUNS = 400
COUNTS = [[30, 30], [30, 3000], [3000, 3000], [30, 100, 300, 1000, 3000]]
PEOPLE = [(1, 1), (5, 1), (5, 0.6)]


def validity():
    for counts, n_labels, (n_rows, alike), gap in product(
        COUNTS, [2, 20], PEOPLE, [0, 0.2]
    ):
        population = Population(counts, n_labels, 0.9, gap, gap, n_rows, alike)
        holds, found = population.simulate(N_RUNS)
        yield {
            "groups": counts,
            "labels": n_labels,
            "rows a person": n_rows,
            "alike": alike,
            "gap": gap,
            "worst interval holds": holds.mean().min(),
            "all hold": holds.all(axis=1).mean(),
            "false alarms": None if gap else found.any(axis=1).mean(),
        }


def verdicts():
    for counts, (n_rows, alike), gap in product(COUNTS[1:], PEOPLE[:2], [0, 0.2]):
        population = Population(counts, 2, 0.9, gap, gap, n_rows, alike)
        wrong = population.wrong_verdicts(N_RUNS).mean().add_prefix("wrong on ")
        yield {"groups": counts, "rows a person": n_rows, "gap": gap, **wrong}


def power():
    for coverage in [0.95, 0.9, 0.8]:
        population = Population([1000, 1000], 2, coverage, 0.1, 0, full_rate=0)
        # Without sets of both labels, the hit rate is the coverage.
        population.sizes[:] = [1, 0]
        found = population.simulate(5 * N_RUNS)[1]["label_coverage"]
        yield {"coverage": coverage, "10 points less is found": found.mean()}


def surveys():
    designs = [
        {"spread": 2},
        {"spread": 10},
        {"times": 2},
        {"times": 5},
        {"times": 10},
        {"times": 5, "spread": 2},
        {"times": 5, "rare": "hard"},
        {"times": 14, "rare": "hard"},
        {"times": 5, "cluster_size": 10},
    ]
    for design, counts in product(designs, [[50, 50], [100, 3000], [2000, 2000]]):
        runs = Survey(counts, **design).simulate(N_RUNS)
        variance = runs.pop("estimate").var()
        yield {
            "design": design,
            "groups": counts,
            "design effect": variance / (0.9 * 0.1 / counts[0]),
            "width over the ideal": runs.pop("width").mean() / (3.92 * variance**0.5),
            **runs.mean(),
        }


def clusters():
    for n_clusters, correlation, spread, shared in product(
        [10, 30], [0.001, 0.02, 0.2], [0, 0.8], [True, False]
    ):
        design = Clusters(n_clusters, 200, correlation, spread, shared)
        yield {**vars(design), **design.simulate(N_RUNS).mean()}


if __name__ == "__main__":
    for rows in (power(), validity(), verdicts(), surveys(), clusters()):
        print(pd.DataFrame(rows).to_string(index=False), flush=True)
