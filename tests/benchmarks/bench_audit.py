"""How often the audit's intervals hold, raise a false alarm, and find a gap.

Also how often the verdict on a cap or a ratio is wrong, and how intervals fare with
weights and with a survey's clusters. Then the intervals of changes, and the search for
subgroups: its power, its false findings and its time.

Run with ``python -m tests.benchmarks.bench_audit``.
"""

import time
from itertools import product

import numpy as np
import pandas as pd

from fair_mapie.inspection import audit
from tests.inspection import who_pays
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


def changes():
    shares = [(0.005, 0), (0.03, 0.01), (0.2, 0.2)]
    designs = [(1, 0), (5, 0), (1, 1)]
    for n_rows, own, design in product([200, 2500], shares, designs):
        rng = np.random.default_rng(0)
        settings = [n_rows, *own, *design]
        runs = [who_pays.changes_hold(rng, *settings) for _ in range(N_RUNS // 2)]
        names = ["rows", "lost", "gained", "rows a person", "spread"]
        yield dict(zip(names, settings, strict=True)) | dict(pd.concat(runs).mean())


def planted_subgroup():
    for pair, n_columns in product([False, True], [10, 30]):
        rng = np.random.default_rng(1)
        design = {"pair": pair, "n_columns": n_columns}
        runs = [who_pays.finds_planted(rng, **design) for _ in range(N_RUNS // 2)]
        yield {**design, **pd.DataFrame(runs).mean()}


def false_subgroups():
    designs = [{}, {"repeats": 5}, {"spread": 1}]
    for design, with_baseline in product(designs, [False, True]):
        rng = np.random.default_rng(0)
        runs = [
            who_pays.finds_falsely(rng, with_baseline, **design) for _ in range(N_RUNS)
        ]
        yield {"design": design, "baseline": with_baseline, "found": np.mean(runs)}


def search_time():
    arguments, _ = who_pays.planted(np.random.default_rng(0), 1_000_000, 30)
    arguments["sample_weight"] = None
    features = arguments.pop("features")
    texts = features.columns[1::3]
    tables = {
        "none": None,
        "10 of 30 are text": features,
        "10 of 30 are categories": features.astype(dict.fromkeys(texts, "category")),
    }
    for name, table in tables.items():
        seconds = []
        for _ in range(3):
            start = time.process_time()
            audit(**arguments, features=table)
            seconds.append(time.process_time() - start)
        yield {"features": name, "seconds": min(seconds)}


if __name__ == "__main__":
    of_gaps = power(), validity(), verdicts(), surveys(), clusters()
    of_changes = changes(), planted_subgroup(), false_subgroups(), search_time()
    for rows in (*of_gaps, *of_changes):
        print(pd.DataFrame(rows).to_string(index=False), flush=True)
