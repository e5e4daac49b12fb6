"""The demo: ``python -m fair_mapie`` chooses a conformal method on the Adult data."""

import textwrap
import warnings
from argparse import ArgumentParser
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from tqdm import tqdm

from fair_mapie import FairConformalClassifier, predict_mask
from fair_mapie._typing import Bools, Data
from fair_mapie.conformity_scores import TopK
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from fair_mapie.model_selection._summary import tabulate_search
from fair_mapie.partitions import Backward, ByGroup, EqualSetSize, Marginal

N_FOLDS = 3
MIN_COVERAGE = 0.89
MODEL = HistGradientBoostingClassifier(
    learning_rate=0.05, max_leaf_nodes=15, l2_regularization=1, random_state=0
)
BLIND: dict[str, Any] = {"blind": True, "intersect": False}
METHODS: dict[str, dict[str, list[Any]]] = {
    "Marginal": {"partition": [Marginal()]},
    "ByGroup, blind": {"partition": [ByGroup(**BLIND)]},
    "EqualSetSize, blind": {"partition": [EqualSetSize(**BLIND)]},
    "EqualSetSize, blind, marginal": {"partition": [EqualSetSize("marginal", **BLIND)]},
    "TopK, randomized": {"conformity_score": [TopK(randomized=True)]},
    "Backward": {"partition": [Backward()]},
}
COLUMNS = {
    "coverage": "coverage",
    "coverage_group_min": "worst group",
    "mean_set_size": "mean size",
    "cost": "cost",
    "set_size_difference": "size gap",
}


def run_search(
    clf: FairConformalClassifier, X: Data, y: Data, attributes: Data
) -> GridSearchCV:
    """Search over the methods, with a progress bar."""
    scorer = fairness_scorers(intersect=False)
    with tqdm(total=N_FOLDS * len(METHODS) + 1, desc="Searching", unit="fit") as bar:

        def score(*args: Any, **metadata: Any) -> float | dict[str, float]:
            bar.update()
            return scorer(*args, **metadata)

        vars(score)["get_metadata_routing"] = scorer.get_metadata_routing
        search = GridSearchCV(
            clf,
            list(METHODS.values()),
            scoring=score,
            refit=SelectFairest(MIN_COVERAGE),
            cv=KFold(N_FOLDS),
            error_score="raise",
        ).fit(X, y, sensitive_features=attributes)
        bar.update()
    return search


def show_methods(search: GridSearchCV) -> None:
    """Print what each method costs and gains, and the choice."""
    table = tabulate_search(search.cv_results_).set_axis(list(METHODS))
    sizes = table["mean_set_size"]
    table["cost"] = (sizes / sizes["Marginal"] - 1).map("{:+.0%}".format)
    print(f"\nMeans of {N_FOLDS} folds. The gap is the largest by sex, race or age:")
    print(table[list(COLUMNS)].rename(columns=COLUMNS).to_string())
    print(
        f"\nChosen: {table.index[search.best_index_]}\n"
        "It has the smallest mean size plus gap, among the methods that cover at least "
        f"{MIN_COVERAGE}."
    )


def show_groups(before: Bools, after: Bools, truth: Bools, attributes: Data) -> None:
    """Print whose sets grew, and whose shrank."""
    rows = pd.DataFrame(
        {
            "size before": before.sum(axis=1),
            "size after": after.sum(axis=1),
            "change": after.sum(axis=1) - before.sum(axis=1),
            "coverage before": before[truth],
            "coverage after": after[truth],
        },
        index=attributes.index,
    )
    grouped = {
        name: rows.groupby(attributes[name], observed=True) for name in attributes
    }
    table = pd.concat({n: g.mean().assign(rows=g.size()) for n, g in grouped.items()})
    print(f"\nFrom Marginal to the chosen method, on {len(rows):,} held-out rows:")
    print(table.droplevel(0).rename_axis(None).to_string())
    sizes = table[["size before", "size after"]].groupby(level=0, sort=False)
    print()
    for name, (old, new) in (sizes.max() - sizes.min()).iterrows():
        print(f"Gap by {name}: from {old:.2f} labels to {new:.2f}")


def main() -> None:
    """Run the search, and print its results."""
    ArgumentParser("python -m fair_mapie", description=__doc__).parse_args()
    adult = load_adult_occupation()
    bands = pd.cut(adult.data["age"], [0, 29, 49, 200], labels=["<30", "30-49", "50+"])
    attributes = adult.sensitive_features.assign(age=bands)
    X, X_test, y, y_test, attributes, attributes_test = train_test_split(
        adult.data.drop(columns=list(attributes)),
        adult.target,
        attributes,
        random_state=0,
    )
    print(
        "Adult census data: which of 14 occupations does a person have?\n"
        "Each set of occupations should hold the true one 90% of the time.\n"
        "The model sees neither sex, race nor age, and no method predicts from them.\n",
        flush=True,
    )
    with (
        TemporaryDirectory() as cache,
        config_context(enable_metadata_routing=True),
        warnings.catch_warnings(record=True) as caught,
    ):
        clf = FairConformalClassifier(MODEL, memory=cache, random_state=0)
        search = run_search(clf, X, y, attributes)
        before = clone(clf).fit(X, y).predict_mask(X_test)
    truth = y_test.to_numpy()[:, None] == search.classes_
    with pd.option_context("display.float_format", "{:.3f}".format):
        show_methods(search)
        for note in dict.fromkeys(str(warning.message) for warning in caught):
            print("\n" + textwrap.fill(f"In some folds: {note}", 84))
        show_groups(before, predict_mask(search, X_test), truth, attributes_test)


if __name__ == "__main__":
    main()
