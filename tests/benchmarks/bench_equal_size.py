"""What each way to equalize set sizes costs and leaves, with three attributes.

Run with ``python -m tests.benchmarks.bench_equal_size [seed ...]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import train_test_split

from fair_mapie.conformity_scores import TopK
from fair_mapie.partitions import ByGroup, EqualSetSize
from tests.benchmarks.tasks import MODEL, load_tasks
from tests.benchmarks.timing import show
from tests.helpers import calibrate, covered

N_SPLITS = 20
APART, BLIND = {"intersect": False}, {"intersect": False, "blind": True}
METHODS = {
    "Marginal": {},
    "ByGroup": {"partition": ByGroup(**APART)},
    "ByGroup, blind": {"partition": ByGroup(**BLIND)},
    "Backward": {"partition": "backward"},
    "Randomized top-k": {"conformity_score": TopK(randomized=True)},
    "Equal, marginal": {"partition": EqualSetSize("marginal", **APART)},
    "Equal, per group": {"partition": EqualSetSize(**APART)},
    "Blind, marginal": {"partition": EqualSetSize("marginal", **BLIND)},
    "Blind, per group": {"partition": EqualSetSize(**BLIND)},
}


def largest_gap(sizes):
    by_attribute = sizes.groupby(level=0)
    return (by_attribute.max() - by_attribute.min()).max()


def run_splits(proba, y, attributes, params, seed):
    """Return each group's size and coverage in each split, and the sizes' moments."""
    rng, by_group, overall = np.random.default_rng(seed), [], []
    for split in range(N_SPLITS):
        old, new = np.array_split(rng.permutation(len(y)), 2)
        clf = calibrate(
            proba[old], y[old], attributes.iloc[old], random_state=split, **params
        )
        own = attributes.iloc[new].reset_index(drop=True)
        mask = clf.predict_mask(proba[new], sensitive_features=own)
        rows = pd.DataFrame({"size": mask.sum(axis=1), "hit": covered(mask, y[new])})
        by_group.append(
            pd.concat({a: rows.groupby(own[a], observed=True).mean() for a in own})
        )
        expected = getattr(clf.partition_, "expected_gap_", [np.nan])[0]
        overall.append([rows["size"].mean(), rows["size"].std(), expected])
    return pd.concat(by_group, axis=1), np.mean(overall, axis=0)


def compare(X, y, attributes, seed):
    train, rest = train_test_split(
        y.index, train_size=0.4, stratify=y, random_state=seed
    )
    model = clone(MODEL).fit(X.loc[train], y[train])
    proba, y = model.predict_proba(X.loc[rest]), model.classes_.searchsorted(y[rest])
    baseline = None
    for name, params in METHODS.items():
        table, (size, spread, expected) = run_splits(
            proba, y, attributes.loc[rest], params, seed
        )
        baseline = baseline or size
        worst = table["hit"].mean(axis=1).argmin()
        yield {
            "method": name,
            "size": size,
            "extra %": 100 * (size / baseline - 1),
            "size sd": spread,
            "gap": largest_gap(table["size"]).mean(),
            "expected": expected,
            "lasting gap": largest_gap(table["size"].mean(axis=1)),
            "worst group": table["hit"].iloc[worst].mean(),
            "its se": table["hit"].iloc[worst].sem(),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, task in load_tasks().items():
        for seed in map(int, sys.argv[1:] or [0]):
            print(f"{name}, seed {seed}")
            show(compare(*task, seed))
