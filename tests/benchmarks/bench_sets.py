"""Time and memory of calibrating and predicting, beside the peers and bare NumPy.

Run with ``python -m tests.benchmarks.bench_sets``.
"""

import tracemalloc
import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from mapie.conditional_conformal_prediction import ConditionalSplitConformalClassifier

from fair_mapie.partitions import ByGroup
from tests.benchmarks.timing import best_time, show
from tests.helpers import APART, PARTITIONS, PassThrough, calibrate, covered, draw

# Calibration rows, test rows and classes.
SHAPES = {"A": (20_000, 1_000_000, 10), "B": (25_000, 25_000, 1_000)}
FIVE_LEVELS = [0.5, 0.7, 0.8, 0.9, 0.95]
WORK = {"LAC": ("lac", 0.9), "APS": ("aps", 0.9), "APS, 5 levels": ("aps", FIVE_LEVELS)}


def make_rows(n_calibration, n_test, n_classes, n_groups=8):
    rng = np.random.default_rng(0)
    return [draw(rng, n, n_classes, n_groups) for n in (n_calibration, n_test)]


def ours(calibration, test, score, level, partition="marginal", n_jobs=None):
    clf = calibrate(
        *calibration,
        n_jobs=n_jobs,
        conformity_score=score,
        confidence_level=level,
        partition=partition,
    )
    return clf.predict_mask(test[0], sensitive_features=test[2])


def fit_mapie(proba, y, score, level):
    model = PassThrough(proba.shape[1])
    return SplitConformalClassifier(model, level, score, random_state=0).conformalize(
        proba, y
    )


def mapie(calibration, test, score, level):
    return fit_mapie(*calibration[:2], score, level).predict_set(test[0])[1]


def crepes(calibration, test, score, level):
    peer = ConformalClassifier().fit(1 - covered(*calibration[:2]))
    return peer.predict_set(1 - test[0], confidence=level, smoothing=False)


def torchcp(calibration, test, score, level):
    import torch
    from torchcp.classification.predictor import SplitPredictor
    from torchcp.classification.score import APS, LAC

    peer = SplitPredictor({"lac": LAC, "aps": APS}[score](score_type="identity"))
    peer.calculate_threshold(*map(torch.from_numpy, calibration[:2]), 1 - level)
    return peer.predict_with_logits(torch.from_numpy(test[0])).numpy()


def floor(calibration, test, score, level):
    """The least that NumPy can do: no checks, no ties and no randomization."""
    proba, true = calibration[0], covered(*calibration[:2])
    if score == "lac":
        return test[0] >= np.quantile(true, 1 - level)
    thresholds = np.quantile((proba * (proba >= true[:, None])).sum(axis=1), level)
    falling = np.sort(test[0], axis=1)[:, ::-1]
    mass, masks = falling.cumsum(axis=1), []
    for threshold in np.atleast_1d(thresholds):
        last = (mass[:, :-1] <= threshold).sum(axis=1)
        masks.append(test[0] >= covered(falling, last)[:, None])
    return masks


def extra_megabytes(function):
    """Return the peak memory that is neither input nor output."""
    tracemalloc.start()
    result = function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.nbytes) / 1e6


def compare_scores(name, rows):
    for work, (score, level) in WORK.items():
        methods = [ours, mapie, floor]
        if find_spec("torchcp") and np.isscalar(level):
            methods.append(torchcp)
        runs = {
            method.__name__: partial(method, *rows, score, level) for method in methods
        }
        runs["two threads"] = partial(runs["ours"], n_jobs=2)
        times = {f"{method} s": best_time(run) for method, run in runs.items()}
        if score == "lac":
            # crepes takes minutes and is linear in the test rows, so it gets a sample.
            sample = [column[::50] for column in rows[1]]
            times["crepes s"] = 50 * best_time(
                partial(crepes, rows[0], sample, score, level)
            )
        yield {
            "work": f"{work}, {name}",
            **times,
            "times faster": times["mapie s"] / times["ours s"],
            "with two": times["mapie s"] / times["two threads s"],
            **{
                f"{m} MB": extra_megabytes(runs[m])
                for m in ("ours", "two threads", "mapie")
            },
        }


def compare_partitions(name, rows):
    for partition in PARTITIONS:
        run = partial(ours, *rows, "lac", 0.9, partition)
        yield {
            "work": f"{partition}, {name}",
            "s": best_time(run),
            "MB": extra_megabytes(run),
        }


def several_attributes():
    """Ten classes, and three attributes with ten groups in all."""
    rng = np.random.default_rng(0)
    calibration, test = (
        (proba, y, np.column_stack([g % 2, g % 5, rng.integers(3, size=len(g))]))
        for proba, y, g in make_rows(*SHAPES["A"], n_groups=10)
    )
    for name, params in {
        "APS": {"conformity_score": "aps"},
        **{repr(partition): {"partition": partition} for partition in APART},
    }.items():
        fit = partial(calibrate, *calibration, **params)
        predict = partial(fit().predict_mask, test[0], sensitive_features=test[2])
        yield {
            "three attributes": name,
            "calibrate s": best_time(fit),
            "predict s": best_time(predict),
            "MB": extra_megabytes(predict),
        }


def overlapping_groups():
    """MAPIE is linear in the test rows, so it gets 300 of the 100,000."""

    class Saved(PassThrough):
        def predict_proba(self, X):
            return X[:, :10]

    old, new = make_rows(2000, 100_000, 10, n_groups=10)
    X_old, X_new = (
        np.hstack([p, np.eye(2)[g % 2], np.eye(5)[g % 5]]) for p, _, g in (old, new)
    )
    model = Saved(10)
    model.n_features_in_ = X_old.shape[1]
    peer = ConditionalSplitConformalClassifier(lambda X: X[:, 10:], model).conformalize(
        X_old, old[1]
    )
    rows = [(p, y, np.column_stack([g % 2, g % 5])) for p, y, g in (old, new)]
    run = partial(ours, *rows, "lac", 0.9, ByGroup(intersect=False))
    same = np.all(peer.predict_set(X_new[:300])[1][..., 0] == run()[:300], axis=1)
    yield {
        "100,000 rows": "ByGroup(intersect=False)",
        "ours s": best_time(run),
        "mapie s": best_time(partial(peer.predict_set, X_new[:300])) * 100_000 / 300,
        "same sets": same.mean(),
    }


def one_row():
    (proba, y, _), _ = make_rows(20_000, 1, 10)
    for name, predict in {
        "ours": calibrate(proba, y).predict_mask,
        "mapie": fit_mapie(proba, y, "lac", 0.9).predict_set,
    }.items():
        yield {"one row": name, "µs": 1e6 * best_time(partial(predict, proba[:1]))}


def scaling():
    small = {"n_calibration": 20_000, "n_test": 100_000, "n_classes": 10, "n_groups": 8}
    for growing in (["n_calibration", "n_test"], ["n_classes"], ["n_groups"]):
        sizes = [
            make_rows(**small),
            make_rows(**small | {k: 10 * small[k] for k in growing}),
        ]
        yield {"ten times": growing[-1]} | {
            f"{score} {partition}": np.divide(
                *(
                    best_time(partial(ours, *rows, score, 0.9, partition))
                    for rows in sizes[::-1]
                )
            )
            for score, partition in [
                ("aps", "marginal"),
                *(("lac", p) for p in PARTITIONS),
            ]
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, shape in SHAPES.items():
        rows = make_rows(*shape)
        show(compare_scores(name, rows))
        show(compare_partitions(name, rows))
    show(several_attributes())
    show(overlapping_groups())
    show(one_row())
    show(scaling(), transpose=True)
