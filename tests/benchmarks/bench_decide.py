"""How many cases `DecideOrDefer` decides, and how fast, beside MAPIE's risk control.

Run with ``python -m tests.benchmarks.bench_decide``.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController

from fair_mapie.partitions import DecideOrDefer
from tests.benchmarks import tasks
from tests.benchmarks.timing import best_time, show
from tests.helpers import calibrate, covered, draw

N_SPLITS = 40
CASES = [(tasks.adult_income, (0.05, 0.2)), (tasks.hmda, (0.08, 0.8))]
SETTINGS = {
    "Overall": {"guarantee": "marginal"},
    "Each group, blind": {"blind": True, "intersect": False},
}
MAPIE_METHODS = [
    "bonferroni",
    "bonferroni_holm",
    "fixed_sequence",
    "split_fixed_sequence",
]


def ours(settings, caps, proba, y, attributes, new_proba, seed=0):
    partition = DecideOrDefer(dict(enumerate(caps)), **settings)
    clf = calibrate(proba, y, attributes, partition=partition, random_state=seed)
    return clf.predict_mask(new_proba)


def mapie(method, caps, proba, y, attributes, new_proba, seed=0):
    """Control each label's precision, at the lowest threshold that MAPIE allows."""
    mask = np.ones(new_proba.shape, dtype=bool)
    for label, cap in enumerate(caps):
        # Its default grid passes the highest probability, where Holm's method fails.
        grid = np.quantile(proba[:, label], np.linspace(0.95, 0, 100))
        controller = BinaryClassificationController(
            lambda X, label=label: X[:, [1 - label, label]],
            "precision",
            1 - cap,
            list_predict_params=grid,
            fwer_method=method,
        )
        is_label = (y == label).astype(int)
        first = len(y) // 10 if method == "split_fixed_sequence" else 0
        if first:
            controller.learn_fixed_sequence_order(proba[:first], is_label[:first])
        controller.calibrate(proba[first:], is_label[first:])
        threshold = min(controller.valid_predict_params, default=np.inf)
        mask[new_proba[:, label] >= threshold, 1 - label] = False
    return mask


def judge(mask, y, attributes):
    """Return the share decided, and the worst group's share and errors."""
    rows = pd.DataFrame({"decided": mask.sum(axis=1) == 1})
    for label in (0, 1):
        is_decided = rows["decided"] & mask[:, label]
        rows[f"decided {label}"] = is_decided
        rows[f"error {label}"] = np.where(is_decided, ~covered(mask, y), np.nan)
    by_group = pd.concat(
        rows.groupby(column.to_numpy()).mean() for _, column in attributes.items()
    )
    return {
        "decided": rows["decided"].mean(),
        "decided 0": rows["decided 0"].mean(),
        "decided 1": rows["decided 1"].mean(),
        "splits that decide": rows["decided"].any(),
        "least decided": by_group["decided"].min(),
        "most decided": by_group["decided"].max(),
        "worst error 0": by_group["error 0"].max(),
        "worst error 1": by_group["error 1"].max(),
    }


def shares_decided(task, caps):
    proba, y, attributes = tasks.held_out(task, tasks.BOOSTING)
    methods = {name: partial(ours, settings) for name, settings in SETTINGS.items()}
    methods |= {f"MAPIE, {name}": partial(mapie, name) for name in MAPIE_METHODS}
    for name, method in methods.items():
        figures = []
        for seed, old, new in tasks.halves(len(y), N_SPLITS):
            rows = proba[old], y[old], attributes.iloc[old]
            mask = method(caps, *rows, proba[new], seed)
            figures.append(judge(mask, y[new], attributes.iloc[new]))
        yield {task.__name__: name, **pd.DataFrame(figures).mean()}


def speed():
    proba, y, groups = draw(np.random.default_rng(0), 1_000_000, 2, n_groups=4)
    attributes = np.column_stack([groups // 2, groups % 2])
    methods = {name: partial(ours, settings) for name, settings in SETTINGS.items()}
    methods |= {f"MAPIE, {name}": partial(mapie, name) for name in MAPIE_METHODS}
    for name, method in methods.items():
        run = partial(method, (0.1, 0.1), proba, y, attributes, proba[:1])
        yield {"a million rows": name, "s": best_time(run)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for task, caps in CASES:
        show(shares_decided(task, caps))
    show(speed())
