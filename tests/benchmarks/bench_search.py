"""A search over 24 conformal settings, with and without `memory`.

Run with ``python -m tests.benchmarks.bench_search``.
"""

import warnings
from tempfile import TemporaryDirectory
from time import perf_counter

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV

from fair_mapie import FairConformalClassifier
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from tests.benchmarks.timing import show
from tests.helpers import PARTITIONS


def time_search(memory):
    adult = load_adult_occupation()
    model = HistGradientBoostingClassifier(random_state=0)
    search = GridSearchCV(
        FairConformalClassifier(
            model, sensitive_columns="sex", memory=memory, random_state=0
        ),
        {"partition": PARTITIONS, "conformity_score": ["lac", "aps", "raps"]},
        scoring=fairness_scorers(sensitive_columns="sex"),
        refit=SelectFairest(0.89),
        error_score="raise",
        cv=3,
    )
    start = perf_counter()
    search.fit(adult.data, adult.target)
    return {"memory": memory is not None, "s": perf_counter() - start}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as cache:
        show(time_search(memory) for memory in (cache, None))
