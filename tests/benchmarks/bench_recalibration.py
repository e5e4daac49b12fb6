"""Whether recalibration ever makes sets larger, and what it costs in time and memory.

Run with ``python -m tests.benchmarks.bench_recalibration``.
"""

import math
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

from fair_mapie._models.recalibration import keep_class_mix, learn_recalibration
from fair_mapie.datasets import load_adult_occupation
from tests.benchmarks.timing import best_time, show

LEVEL = 0.9
N_ROWS, N_TRAIN, N_TEST = 30_000, 5_000, 2_000
# For each number of calibration rows, enough splits to see the harm that is allowed.
N_SPLITS = {300: 600, 3000: 120}
MODELS = {
    "logistic regression": LogisticRegression(max_iter=500),
    "boosting": HistGradientBoostingClassifier(
        max_iter=40, max_depth=4, l2_regularization=10, random_state=0
    ),
    "forest": RandomForestClassifier(random_state=0),
    "neighbours": KNeighborsClassifier(25),
    "naive Bayes": GaussianNB(),
    "neural net": MLPClassifier(early_stopping=True, random_state=0),
}


def simulate(n_rows, n_classes):
    """Return probabilities, and labels that follow them."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(n_rows, 8)) @ rng.normal(size=(8, n_classes)) / 2
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return softmax(logits, axis=1), y


def blobs(n_classes):
    return make_classification(
        N_ROWS,
        n_informative=8,
        n_classes=n_classes,
        flip_y=0.1,
        class_sep=0.8,
        random_state=1,
    )


def adult():
    data = load_adult_occupation()
    X = pd.get_dummies(data.data).to_numpy(float)
    return scale(X), pd.factorize(data.target)[0]


def held_out_probabilities():
    """Yield the task, the model, its probabilities and the labels."""
    for n_classes in (2, 10, 100):
        yield f"{n_classes} classes", "the truth", *simulate(N_ROWS, n_classes)
    tasks = {"2 classes": blobs(2), "10 classes": blobs(10), "Adult": adult()}
    for task, (X, y) in tasks.items():
        rows = np.random.default_rng(0).permutation(len(y))[:N_ROWS]
        train, rest = np.split(rows, [N_TRAIN])
        for name, model in MODELS.items():
            fitted = clone(model).fit(X[train], y[train])
            # A class that training missed gets a column of zeros.
            proba = np.zeros((len(rest), y.max() + 1))
            proba[:, fitted.classes_] = fitted.predict_proba(X[rest])
            yield task, name, proba, y[rest]


def mean_size(proba, y, proba_test):
    """Return the mean size of LAC sets."""
    scores = np.sort(1 - proba[np.arange(len(y)), y])
    threshold = scores[math.ceil(LEVEL * (len(y) + 1)) - 1]
    return np.sum(1 - proba_test <= threshold) / len(proba_test)


def sizes_in_one_split(proba, y, n_calibration, seed):
    """Return the mean size without recalibration, and with a third spent on it."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(y), n_calibration + N_TEST, replace=False)
    calibration, test = np.split(rows, [n_calibration])
    teach, rest = np.split(calibration, [n_calibration // 3])
    learned = learn_recalibration(proba[teach], y[teach])
    apply = keep_class_mix(learned, proba[teach], np.ones(len(teach))).apply
    before = mean_size(proba[calibration], y[calibration], proba[test])
    after = mean_size(apply(proba[rest]), y[rest], apply(proba[test]))
    return before, after


def changes_in_size():
    for task, model, proba, y in held_out_probabilities():
        row = {"task": task, "model": model}
        for n_rows, n_splits in N_SPLITS.items():
            sizes = [sizes_in_one_split(proba, y, n_rows, s) for s in range(n_splits)]
            before, after = np.transpose(sizes)
            change = 100 * (after - before) / before.mean()
            row[f"size, {n_rows} rows"] = before.mean().round(2)
            row[f"% change, {n_rows}"] = change.mean().round(1)
            row[f"its error, {n_rows}"] = np.round(change.std() / n_splits**0.5, 1)
        yield row


def peak_megabytes(function):
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def costs():
    """Time a third and three quarters of 20,000 rows, then more classes."""
    shapes = [(6667, 2), (6667, 10), (15_000, 10), (6667, 100), (6667, 1000)]
    for n_rows, n_classes in [*shapes, (15_000, 1000)]:
        proba, y = simulate(n_rows, n_classes)
        # Overconfident, noisy and biased by class, so that every step has work to do.
        rng = np.random.default_rng(1)
        errors = rng.normal(size=proba.shape) + rng.normal(size=n_classes)
        proba = softmax(1.5 * np.log(proba) + errors, axis=1)
        learn = partial(learn_recalibration, proba, y)
        block = proba[: 2**16 // n_classes]
        apply_time = best_time(partial(learn().apply, block))
        yield {
            "rows": n_rows,
            "classes": n_classes,
            "learn, s": best_time(learn),
            "peak, MB": peak_megabytes(learn),
            "input, MB": proba.nbytes / 1e6,
            "apply, ns a value": 1e9 * apply_time / block.size,
        }


if __name__ == "__main__":
    for rows in (changes_in_size(), costs()):
        show(rows)
