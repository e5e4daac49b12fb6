"""The parity metrics and the audit, beside MetricFrame.

Run with ``python -m tests.benchmarks.bench_metrics``.
"""

from functools import partial

import numpy as np
from fairlearn.metrics import MetricFrame

from fair_mapie.inspection import audit
from fair_mapie.metrics import set_size_difference
from tests.benchmarks.timing import best_time, show
from tests.helpers import draw


def metric_frame(y, mask, sensitive_features):
    return MetricFrame(
        metrics=lambda y, sets: sets.sum(axis=1).mean(),
        y_true=y,
        y_pred=mask,
        sensitive_features=sensitive_features,
    ).difference()


def floor(y, mask, sensitive_features):
    sums = np.bincount(sensitive_features, np.einsum("ij->i", mask.view(np.uint8)))
    return np.ptp(sums / np.bincount(sensitive_features))


def time_of(function, n_rows=1_000_000, n_classes=10, n_groups=8):
    proba, y, groups = draw(np.random.default_rng(0), n_rows, n_classes, n_groups)
    return best_time(
        partial(function, y, proba > 0.5 / n_classes, sensitive_features=groups)
    )


if __name__ == "__main__":
    functions = [set_size_difference, audit, metric_frame, floor]
    show({"1,000,000 rows": f.__name__, "s": time_of(f)} for f in functions)
    small = {"n_rows": 100_000, "n_classes": 10, "n_groups": 8}
    show(
        {"ten times": key}
        | {
            f.__name__: time_of(f, **small | {key: 10 * value}) / time_of(f, **small)
            for f in functions[:2]
        }
        for key, value in small.items()
    )
