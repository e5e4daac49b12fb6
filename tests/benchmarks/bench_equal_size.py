"""What each way to equalize set sizes costs and leaves, on six tasks.

Run with ``python -m tests.benchmarks.bench_equal_size [n_splits]``.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from fair_mapie.conformity_scores import TopK
from fair_mapie.metrics import typical_set_size
from fair_mapie.partitions import ByGroup, EqualSetSize, LabelClustered
from tests.benchmarks import tasks
from tests.benchmarks.timing import show
from tests.helpers import calibrate, covered

APART, BLIND = {"intersect": False}, {"intersect": False, "blind": True}
EQUAL = {
    "Equal, marginal": EqualSetSize("marginal", **APART),
    "Equal, marginal, blind": EqualSetSize("marginal", **BLIND),
    "Equal, per group": EqualSetSize(**APART),
    "Equal, per group, blind": EqualSetSize(**BLIND),
}
METHODS = {
    "Marginal": {},
    **{name: {"partition": partition} for name, partition in EQUAL.items()},
    **{
        f"{name}, forced": {"partition": clone(partition).set_params(max_gap=0)}
        for name, partition in EQUAL.items()
    },
    "ByGroup": {"partition": ByGroup(**APART)},
    "ByGroup, blind": {"partition": ByGroup(**BLIND)},
    "LabelClustered": {"partition": LabelClustered()},
    "Randomized top-k": {"conformity_score": TopK(randomized=True)},
}
RECALIBRATED = {
    "Marginal, as it is": {},
    "Marginal": {"recalibrate": True},
    "Equal, marginal, blind": METHODS["Equal, marginal, blind"] | {"recalibrate": True},
}
MODELS = {
    tasks.adult: tasks.BOOSTING,
    tasks.acs: tasks.BOOSTING,
    tasks.occupations: LogisticRegression(max_iter=60),
    tasks.hours: tasks.BOOSTING,
    tasks.health: tasks.BOOSTING,
}
FOREST = RandomForestClassifier(random_state=0)
TO_RECALIBRATE = [
    (tasks.adult, FOREST),
    (tasks.acs, FOREST),
    (tasks.occupations, FOREST),
    (tasks.adult, XGBClassifier()),
    (tasks.acs, XGBClassifier()),
]
# A label with fewer test rows than this can't be the worst.
MIN_LABEL_ROWS = 40


def all_tasks():
    """Yield each task's name and rows, and a model's output with the attributes."""
    for task, model in MODELS.items():
        informed, *_ = tasks.held_out(partial(with_attributes, task), model)
        yield task.__name__, tasks.held_out(task, model), informed
    # With the attribute, the simulation's model would learn the true probabilities.
    proba, y, attributes = tasks.hidden_group()
    logits = np.log(proba)
    logits[:, 0] -= attributes["harder"]
    yield "hidden_group", (proba, y, attributes), softmax(logits, axis=1)


def with_attributes(task):
    X, y, attributes = task()
    return X.join(attributes.astype(str)), y, attributes


def largest_gap(sizes):
    by_attribute = sizes.groupby(level=0)
    return (by_attribute.max() - by_attribute.min()).max()


def judge(mask, proba, y, attributes):
    """Return one split's figures for all rows, each group and each label."""
    rows = pd.DataFrame({"size": mask.sum(axis=1), "hit": covered(mask, y)})
    difficulty = pd.Series(entropy(proba, axis=1)).rank(method="first", pct=True)
    overall = {
        "coverage": rows["hit"].mean(),
        "mean size": rows["size"].mean(),
        "typical": typical_set_size(y, mask, labels=range(mask.shape[1])),
        "easy": rows["size"][difficulty <= 0.2].mean(),
        "hard": rows["hit"][difficulty > 0.8].mean(),
    }
    by_group = {
        name: rows.groupby(column.to_numpy()).mean()
        for name, column in attributes.items()
    }
    return overall, pd.concat(by_group), rows["hit"].groupby(y).agg(["sum", "size"])


def run_splits(proba, y, attributes, settings, n_splits, served=None):
    """`proba` tells easy cases from hard ones, also where other ones are `served`."""
    served = proba if served is None else served
    overall, by_group, by_label = [], [], []
    for seed, old, new in tasks.halves(len(y), n_splits):
        clf = calibrate(
            served[old],
            y[old],
            attributes.iloc[old],
            meta=True,
            random_state=seed,
            **{"recalibrate": False} | settings,
        )
        own = attributes.iloc[new]
        mask = clf.predict_mask(served[new], sensitive_features=own)
        figures, groups, labels = judge(mask, proba[new], y[new], own)
        figures["gap in one split"] = largest_gap(groups["size"])
        figures["expected"] = getattr(clf.partition_, "expected_gap_", [np.nan])[0]
        overall.append(figures)
        by_group.append(groups)
        by_label.append(labels)
    means = sum(by_group) / n_splits
    labels = pd.concat(by_label).groupby(level=0).sum()
    labels = labels[labels["size"] >= MIN_LABEL_ROWS * n_splits]
    return {
        "largest": means["size"].max(),
        "gap": largest_gap(means["size"]),
        **pd.DataFrame(overall).mean(),
        "worst group": means["hit"].min(),
        "worst label": (labels["sum"] / labels["size"]).min(),
        "by group": means["size"],
    }


def costs(results):
    """Return each method's changes from Marginal: in percent, or points of coverage."""
    table = pd.DataFrame(results).T
    plain = table.loc["Marginal"]
    sizes = ["largest", "gap", "mean size", "typical", "easy"]
    coverages = ["hard", "worst group", "worst label"]
    changes = pd.concat(
        [table[sizes] / plain[sizes] - 1, table[coverages] - plain[coverages]], axis=1
    )
    growth = [(own / plain["by group"]).max() - 1 for own in table["by group"]]
    return 100 * changes.assign(**{"group that pays most": growth}).astype(float)


def show_results(title, results):
    print(title)
    table = pd.DataFrame(results).T.drop(columns="by group").astype(float)
    show(table.reset_index(names="method"))


def compare_methods(n_splits):
    changes = []
    for task, rows, informed in all_tasks():
        results = {
            name: run_splits(*rows, settings, n_splits)
            for name, settings in METHODS.items()
        }
        results["Marginal, model with attributes"] = run_splits(
            *rows, {}, n_splits, served=informed
        )
        show_results(task, results)
        changes.append(costs(results))
    print("The range of the changes from Marginal, over all tasks")
    by_method = pd.concat(changes).groupby(level=0, sort=False)
    print(by_method.agg(lambda c: f"{c.min():.1f} to {c.max():.1f}").to_string())


def compare_recalibrated(n_splits):
    for task, model in TO_RECALIBRATE:
        rows = tasks.held_out(task, model)
        results = {
            name: run_splits(*rows, settings, n_splits)
            for name, settings in RECALIBRATED.items()
        }
        show_results(f"{task.__name__}, {type(model).__name__}", results)

    few = [column[:7500] for column in tasks.held_out(tasks.occupations, FOREST)]
    results = {
        name: run_splits(*few, METHODS[name] | {"recalibrate": True}, n_splits)
        for name in ["Marginal", "Equal, marginal", "Equal, marginal, blind"]
    }
    show_results("occupations, a forest, and 3,750 calibration rows", results)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    n_splits = int(sys.argv[1]) if sys.argv[1:] else 40
    compare_methods(n_splits)
    compare_recalibrated(n_splits)
