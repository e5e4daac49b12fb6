"""Time, memory and growth of every partition and score, in every setting. Worst first.

Run with ``python -m tests.benchmarks.bench_features``; ``--help`` lists the shapes.
"""

import argparse
import re
import tracemalloc
import warnings
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from fair_mapie import Cutoffs, FairConformalClassifier, FairSplitConformalClassifier
from fair_mapie.inspection import audit, monitor
from fair_mapie.model_selection import fairness_scorers
from fair_mapie.partitions import ByGroup, DecideOrDefer, EqualSetSize, Marginal
from tests.helpers import APART, PARTITIONS, SCORES

METHODS = [
    *((partition, "lac") for partition in [*PARTITIONS, *APART]),
    (ByGroup(blind=True), "lac"),
    (EqualSetSize("marginal"), "lac"),
    (Marginal(mean_size=2), "lac"),
    (EqualSetSize("marginal", mean_size=2), "lac"),
    (ByGroup(level_down=False), "lac"),
    (ByGroup(certainty=0.9), "lac"),
    (DecideOrDefer(0.3), "lac"),
    (DecideOrDefer(0.3, blind=True, intersect=False), "lac"),
    *(("by_group", score) for score in [*SCORES[1:], "ordinal", "singleton"]),
]
SETTINGS = [
    "split",
    "MAPIE",
    "folds",
    "groups",
    "weights",
    "missing",
    "recalibrate",
    "floor",
]
N_FOLDS = 5


class QuickRegression(LogisticRegression):
    """Predicts as any logistic regression does, but takes no time to train."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        rng = np.random.default_rng(int(y[:20].sum()))
        self.coef_ = rng.normal(2 * np.eye(X.shape[1]), 0.02)
        self.intercept_ = np.zeros(X.shape[1])
        return self


@dataclass
class Rows:
    X: np.ndarray
    y: np.ndarray
    attributes: pd.DataFrame
    extra: dict

    @property
    def n_bytes(self):
        arrays = [self.X, self.y, self.attributes.to_numpy(), *self.extra.values()]
        return sum(array.nbytes for array in arrays)


@cache
def make_rows(n_rows, n_classes, n_values, setting):
    """X is only as wide as the probabilities, which is the worst case for memory."""
    rng = np.random.default_rng(0)
    attributes = pd.DataFrame(rng.integers(n_values, size=(n_rows, len(n_values))))
    y = rng.integers(n_classes, size=n_rows)
    X = rng.normal(size=(n_rows, n_classes))
    X[np.arange(n_rows), y] += 2.5 - (attributes / n_values).mean(axis=1)
    extra = {}
    if setting == "groups":
        extra["groups"] = rng.integers(n_rows // 4, size=n_rows)
    if setting == "weights":
        extra["sample_weight"] = rng.lognormal(0, 0.8, n_rows)
    if setting == "missing":
        attributes = attributes.mask(rng.random(attributes.shape) < 0.2)
    return Rows(X, y, attributes.add_prefix("attribute "), extra)


def estimator_steps(rows, partition, score, setting):
    """Calibrate on all rows, and predict them."""
    model = QuickRegression().fit(rows.X, rows.y)
    params = {"partition": partition, "conformity_score": score, "random_state": 0}
    if setting == "floor":
        params["min_label_coverage"] = 0.7
    if setting == "MAPIE":
        clf = FairSplitConformalClassifier(model, **params)
        fit, predict = clf.conformalize, clf.predict_set
    else:
        if setting == "folds":
            clf = FairConformalClassifier(model, cv=N_FOLDS, **params)
        else:
            clf = FairConformalClassifier(FrozenEstimator(model), **params)
        clf.set_params(recalibrate=setting == "recalibrate")
        fit, predict = clf.fit, clf.predict_mask
    groups = {"sensitive_features": rows.attributes}
    return {
        "calibrate": partial(fit, rows.X, rows.y, **groups, **rows.extra),
        "predict": partial(predict, rows.X, **groups),
    }


def other_steps(rows, setting):
    """Audits, a monitor, a table of cut-offs, and a search of four candidates."""
    mask = rows.X > 1
    metadata = {"sensitive_features": rows.attributes, **rows.extra}

    def search():
        clf = FairConformalClassifier(QuickRegression(), random_state=0)
        with config_context(enable_metadata_routing=True):
            GridSearchCV(
                clf,
                {"partition": ["marginal", "by_label", "by_group", "equal_set_size"]},
                scoring=fairness_scorers().set_score_request(sample_weight=True),
                refit=False,
                error_score="raise",
                cv=3,
            ).fit(rows.X, rows.y, **metadata)

    attributes = {"sensitive_features": rows.attributes}
    model = QuickRegression().fit(rows.X, rows.y)
    clf = FairConformalClassifier(FrozenEstimator(model), "by_group")
    cutoffs = Cutoffs.from_estimator(clf.fit(rows.X, rows.y, **metadata))
    who_pays = {"baseline": rows.X > 0.5, "features": rows.X, "intersect": False}
    return {
        "export": partial(Cutoffs.from_estimator, clf),
        "cut-offs": lambda: cutoffs.predict_mask(
            model.predict_proba(rows.X), **attributes
        ),
        "monitor": partial(monitor, rows.y, mask, **attributes, confidence_level=0.7),
        "who pays": partial(audit, rows.y, mask, **who_pays, **metadata),
        "audit": partial(audit, rows.y, mask, **metadata),
        "audit apart": partial(audit, rows.y, mask, intersect=False, **metadata),
        "search": search,
    }


def seconds(step):
    """The best of three calls, or one call if it is slow."""
    times = []
    while len(times) < 3 and sum(times) < 0.3:
        start = perf_counter()
        step()
        times.append(perf_counter() - start)
    return min(times)


def peak_bytes(step):
    tracemalloc.start()
    step()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def measure(name, setting, make_steps, shape):
    small, large = (
        make_rows(n_rows, shape.classes, tuple(shape.values), setting)
        for n_rows in (shape.rows // 10, shape.rows)
    )
    try:
        before = {step: seconds(run) for step, run in make_steps(small).items()}
    except ValueError as error:
        print(f"Refused: {name}, {setting}: {str(error)[:60]}...")
        return
    model = QuickRegression().fit(large.X, large.y)
    for step, run in make_steps(large).items():
        own = seconds(partial(model.predict_proba, large.X))
        # How many times the step has a model predict all rows.
        passes = {"search": 4 * 1.5, "predict": N_FOLDS if setting == "folds" else 1}
        after = seconds(run)
        yield {
            "feature": name,
            "setting": setting,
            "step": step,
            "small, s": before[step],
            "large, s": after,
            "times the model": after / own / passes.get(step, 1),
            "growth": after / before[step],
            "memory / input": peak_bytes(run) / large.n_bytes,
        }


def cases():
    for setting, (partition, score) in product(SETTINGS, METHODS):
        name = str(partition) if score == "lac" else f"{partition}, {score}"
        name = " ".join(name.split())
        params = {"partition": partition, "score": score, "setting": setting}
        yield name, setting, partial(estimator_steps, **params)
    for setting in ["split", "groups", "weights", "missing"]:
        yield "sets", setting, partial(other_steps, setting=setting)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the large input")
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument(
        "--values", type=int, nargs="+", default=[2, 3, 5], help="of each attribute"
    )
    parser.add_argument("--only", default="", help="a pattern for 'feature setting'")
    parser.add_argument("--top", type=int, default=15, help="rows in each list")
    parser.add_argument("--csv", help="a file for all results")
    shape = parser.parse_args()

    results = []
    for name, setting, make_steps in cases():
        if re.search(shape.only, f"{name} {setting}"):
            results += measure(name, setting, make_steps, shape)
    table = pd.DataFrame(results)
    if shape.csv:
        table.to_csv(shape.csv, index=False)
    for column in ["times the model", "growth", "memory / input"]:
        print(f"\nWorst by {column}; the median is {table[column].median():.2g}")
        worst = table.nlargest(shape.top, column)
        print(worst.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
