"""The demo: ``python -m fair_mapie`` chooses a conformal method on the Adult data."""

import textwrap
import warnings
from argparse import ArgumentParser
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from fairlearn.metrics import MetricFrame
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from tqdm import tqdm

from fair_mapie import FairConformalClassifier, predict_mask
from fair_mapie._typing import Data
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.metrics import set_metrics
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from fair_mapie.model_selection._summary import tabulate_search
from fair_mapie.partitions import (
    Backward,
    ByGroup,
    EqualSetSize,
    LabelClustered,
    Marginal,
)

N_FOLDS = 3
RULE = SelectFairest(min_coverage=0.89)
COLUMNS = {
    "coverage": "coverage",
    "coverage_group_min": "worst group",
    "mean_set_size": "mean size",
    "set_size_difference": "size gap",
    "coverage_difference": "coverage gap",
}


def run_search(X: pd.DataFrame, y: pd.Series) -> GridSearchCV:
    """Search over the partitions, with a progress bar."""
    partitions = [
        Marginal(),
        ByGroup(),
        LabelClustered(2),
        Backward(),
        EqualSetSize(),
        EqualSetSize("marginal"),
    ]
    model = HistGradientBoostingClassifier(
        learning_rate=0.05, max_leaf_nodes=15, l2_regularization=1, random_state=0
    )
    scorer = fairness_scorers(sensitive_columns="sex")
    bar = tqdm(total=N_FOLDS * len(partitions) + 1, desc="Searching", unit="fit")

    def score(estimator: Any, X: Data, y: Data) -> float | dict[str, float]:
        bar.update()
        return scorer(estimator, X, y)

    with TemporaryDirectory() as cache, bar:
        search = GridSearchCV(
            FairConformalClassifier(
                model, sensitive_columns="sex", memory=cache, random_state=0
            ),
            {"partition": partitions},
            scoring=score,
            refit=RULE,
            cv=KFold(N_FOLDS),
            error_score="raise",
        ).fit(X, y)
        bar.update()
    return search


def main() -> None:
    """Run the search, and print its results."""
    ArgumentParser("python -m fair_mapie", description=__doc__).parse_args()
    adult = load_adult_occupation()
    X, X_test, y, y_test = train_test_split(adult.data, adult.target, random_state=0)
    print(
        "Adult census data: which of 14 occupations does a person have?\n"
        "Each set of occupations should hold the true one 90% of the time.\n"
        "Gaps are between women and men.\n",
        flush=True,
    )
    with warnings.catch_warnings(record=True) as caught:
        search = run_search(X, y)
    table = tabulate_search(search.cv_results_).set_index("method").rename_axis(None)
    frame = MetricFrame(
        metrics=set_metrics(search.classes_),
        y_true=y_test,
        y_pred=predict_mask(search, X_test),
        sensitive_features=X_test["sex"],
    )
    with pd.option_context("display.float_format", "{:.3f}".format):
        print(f"\nMeans of {N_FOLDS} folds:")
        print(table[list(COLUMNS)].rename(columns=COLUMNS).to_string())
        for note in dict.fromkeys(str(warning.message) for warning in caught):
            print("\n" + textwrap.fill(f"In some folds: {note}", 84))
        print(
            f"\nChosen: {search.best_params_['partition']}\n"
            f"It has the smallest size gap among the methods with coverage of at least "
            f"{RULE.min_coverage}\nand a mean size within {RULE.size_tolerance:.0%} of "
            f"the smallest.\n\nMetricFrame on {len(y_test):,} held-out rows:"
        )
        print(frame.by_group.to_string())


if __name__ == "__main__":
    main()
