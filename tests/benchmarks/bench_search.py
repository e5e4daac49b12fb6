"""A search over 24 conformal settings, against the model's own cross-validation.

Run with ``python -m tests.benchmarks.bench_search``.
"""

import warnings
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV

from fair_mapie import FairConformalClassifier
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from tests.benchmarks.timing import show
from tests.helpers import PARTITIONS

ADULT = load_adult_occupation()
MODELS = {
    "30 rounds": HistGradientBoostingClassifier(
        max_iter=30, l2_regularization=1, random_state=0
    ),
    # It stops early, after a number of rounds that varies much with the rows.
    "defaults": HistGradientBoostingClassifier(random_state=0),
}


def timed(search):
    start = perf_counter()
    search.fit(ADULT.data, ADULT.target)
    return perf_counter() - start


def conformal_search(model, memory, n_jobs=None, cv=None):
    return GridSearchCV(
        FairConformalClassifier(
            model, sensitive_columns="sex", cv=cv, memory=memory, random_state=0
        ),
        {"partition": PARTITIONS, "conformity_score": ["lac", "aps", "raps"]},
        scoring=fairness_scorers(sensitive_columns="sex"),
        refit=SelectFairest(0.89),
        error_score="raise",
        cv=3,
        n_jobs=n_jobs,
    )


def scores(search):
    return [v for key, v in search.cv_results_.items() if key.startswith("mean_test")]


def compare(model):
    plain = conformal_search(model, None)
    runs = [("no memory", None, None), ("memory", None, None)]
    for name, n_jobs, cv in [*runs, ("n_jobs=2", 2, None), ("cv=5", None, 5)]:
        # The first run starts the workers, and imports what they need.
        timed(conformal_search(model, None, n_jobs).set_params(param_grid={}))
        own = timed(GridSearchCV(model, {}, cv=3, n_jobs=n_jobs)) * (cv or 1)
        with TemporaryDirectory() as cache:
            search = (
                plain
                if name == "no memory"
                else conformal_search(model, cache, n_jobs, cv)
            )
            seconds = timed(search)
        same = np.array_equal(scores(search), scores(plain)) if cv is None else ""
        yield {
            "search": name,
            "s": seconds,
            "model s": own,
            "ratio": seconds / own,
            "same scores": same,
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, model in MODELS.items():
        print(name)
        show(compare(model))
