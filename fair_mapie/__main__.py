"""The demo: ``python -m fair_mapie`` chooses a conformal method on the Adult data."""

import textwrap
import warnings
from argparse import ArgumentParser
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from scipy.stats import entropy
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from tqdm import tqdm

from fair_mapie import FairConformalClassifier, metrics
from fair_mapie._typing import Bools, Data
from fair_mapie.conformity_scores import TopK
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.exceptions import CoarseProbabilitiesWarning
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from fair_mapie.partitions import ByGroup, EqualSetSize, Marginal

N_FOLDS = 3
MIN_COVERAGE = 0.89
MODEL = HistGradientBoostingClassifier(
    learning_rate=0.05, max_leaf_nodes=15, l2_regularization=1, random_state=0
)
BLIND: dict[str, Any] = {"blind": True, "intersect": False}
METHODS: dict[str, dict[str, Any]] = {
    "Marginal": {"partition": Marginal()},
    "ByGroup": {"partition": ByGroup(**BLIND)},
    "EqualSetSize, per group": {"partition": EqualSetSize(**BLIND)},
    "EqualSetSize, marginal": {"partition": EqualSetSize("marginal", **BLIND)},
    "TopK, randomized": {"conformity_score": TopK(randomized=True)},
}
FOREST_METHODS: dict[str, dict[str, Any]] = {
    "Not recalibrated": {"recalibrate": False},
    "Marginal": METHODS["Marginal"],
    "EqualSetSize, marginal": METHODS["EqualSetSize, marginal"],
}
LEGEND = """\
  worst    the lowest coverage of a group
  gap      the largest difference in mean size by sex, race or age
  typical  the geometric mean size
  easy     the mean size for the fifth of the cases that the model is surest of
  hard     the coverage of the fifth that it is least sure of"""


@dataclass(frozen=True)
class Rows:
    """Features, labels and protected attributes."""

    X: Data
    y: Data
    attributes: Data


def load_rows() -> tuple[Rows, Rows]:
    """Return the rows that choose and fit a method, and those that judge it."""
    adult = load_adult_occupation()
    bands = pd.cut(adult.data["age"], [0, 29, 49, 200], labels=["<30", "30-49", "50+"])
    attributes = adult.sensitive_features.assign(age=bands)
    X = adult.data.drop(columns=list(attributes))
    X, X_test, y, y_test, attributes, attributes_test = train_test_split(
        X, adult.target, attributes, random_state=0
    )
    return Rows(X, y, attributes), Rows(X_test, y_test, attributes_test)


def choose_method(clf: FairConformalClassifier, train: Rows) -> str:
    """Search over the methods, with a progress bar, and name the winner."""
    scorer = fairness_scorers(intersect=False)
    grid = [
        {name: [value] for name, value in settings.items()}
        for settings in METHODS.values()
    ]
    with tqdm(total=N_FOLDS * len(METHODS) + 1, desc="Searching", unit="fit") as bar:

        def score(*args: Any, **metadata: Any) -> float | dict[str, float]:
            bar.update()
            return scorer(*args, **metadata)

        # The wrapper must ask for the attributes, as the scorer does.
        vars(score)["get_metadata_routing"] = scorer.get_metadata_routing
        search = GridSearchCV(
            clf,
            grid,
            scoring=score,
            refit=SelectFairest(MIN_COVERAGE),
            cv=KFold(N_FOLDS),
            error_score="raise",
        )
        search.fit(train.X, train.y, sensitive_features=train.attributes)
        bar.update()
    return list(METHODS)[search.best_index_]


def try_methods(
    clf: FairConformalClassifier,
    methods: dict[str, dict[str, Any]],
    train: Rows,
    test: Rows,
) -> dict[str, pd.DataFrame]:
    """Return each method's sets for the test rows, with a column for each label."""
    sets = {}
    for name, settings in methods.items():
        fitted = clone(clf).set_params(**settings)
        fitted.fit(train.X, train.y, sensitive_features=train.attributes)
        mask = fitted.predict_mask(test.X)
        sets[name] = pd.DataFrame(mask, index=test.y.index, columns=fitted.classes_)
    return sets


def rank_by_difficulty(clf: FairConformalClassifier, train: Rows, test: Rows) -> Data:
    """Return each test row's rank by the model's entropy, from 0 to 1."""
    fitted = clone(clf).fit(train.X, train.y)
    entropies = pd.Series(entropy(fitted.predict_proba(test.X), axis=1), test.y.index)
    return entropies.rank(method="first", pct=True)


def holds_truth(sets: pd.DataFrame, test: Rows) -> Bools:
    """Tell for each row whether its set holds the true label."""
    is_true_label = test.y.to_numpy()[:, None] == sets.columns.to_numpy()
    return (sets.to_numpy() & is_true_label).any(axis=1)


def show_methods(sets: dict[str, pd.DataFrame], difficulty: Data, test: Rows) -> None:
    """Print each method's gap, and beside it what that costs."""
    apart = {"sensitive_features": test.attributes, "intersect": False}
    table = {}
    for name, own in sets.items():
        sizes, hits = own.sum(axis=1), holds_truth(own, test)
        table[name] = {
            "coverage": hits.mean(),
            "worst": metrics.coverage_group_min(test.y, own, **apart),
            "gap": metrics.set_size_difference(test.y, own, **apart),
            "mean size": sizes.mean(),
            "typical": metrics.typical_set_size(test.y, own),
            "easy": sizes[difficulty <= 0.2].mean(),
            "hard": hits[difficulty > 0.8].mean(),
        }
    print(pd.DataFrame(table).T.to_string(float_format="{:.2f}".format))


def show_groups(before: pd.DataFrame, after: pd.DataFrame, test: Rows) -> None:
    """Print whose sets grew, and whose shrank."""
    rows = pd.DataFrame(
        {
            "size before": before.sum(axis=1),
            "size after": after.sum(axis=1),
            "coverage before": holds_truth(before, test),
            "coverage after": holds_truth(after, test),
        }
    )
    tables = []
    for _, attribute in test.attributes.items():
        grouped = rows.groupby(attribute, observed=True)
        tables.append(grouped.mean().assign(rows=grouped.size()))
    table = pd.concat(tables).rename_axis(None)
    print(table.to_string(float_format="{:.2f}".format))


def show_boosting(train: Rows, test: Rows, cache: str) -> None:
    """Choose a method for a boosted model, and show what it does to whom."""
    clf = FairConformalClassifier(MODEL, memory=cache, random_state=0)
    chosen = choose_method(clf, train)
    sets = try_methods(clf, METHODS, train, test)
    print(f"\nGradient boosting, on {len(test.y):,} held-out rows:")
    show_methods(sets, rank_by_difficulty(clf, train, test), test)
    print(LEGEND)
    print(
        f"\nChosen: {chosen}\nIn cross-validation on the other rows, it covered at "
        f"least {MIN_COVERAGE} with the smallest\ntypical size plus gap. From Marginal "
        "to that method:"
    )
    show_groups(sets["Marginal"], sets[chosen], test)


def show_forest(train: Rows, test: Rows, cache: str) -> None:
    """Show what recalibration does for a model that gives exact zeros."""
    print(
        "\nA random forest often gives the true label a probability of 0, so by "
        "default\nits probabilities are recalibrated:",
        flush=True,
    )
    X, X_test = pd.get_dummies(train.X), pd.get_dummies(test.X)
    train = Rows(X, train.y, train.attributes)
    test = Rows(X_test, test.y, test.attributes)
    forest = RandomForestClassifier(random_state=0)
    clf = FairConformalClassifier(forest, memory=cache, random_state=0)
    with warnings.catch_warnings():
        # The table's first row shows what this warns of.
        warnings.simplefilter("ignore", CoarseProbabilitiesWarning)
        sets = try_methods(clf, FOREST_METHODS, train, test)
    show_methods(sets, rank_by_difficulty(clf, train, test), test)


def main() -> None:
    """Run the search, and print its results."""
    ArgumentParser("python -m fair_mapie", description=__doc__).parse_args()
    train, test = load_rows()
    print(
        "Adult census data: which of 14 occupations does a person have?\n"
        "Each set of occupations should hold the true one 90% of the time.\n"
        "The model sees neither sex, race nor age, and every method is blind:\n"
        "it reads them when it is fitted, and never when it predicts.\n",
        flush=True,
    )
    with (
        TemporaryDirectory() as cache,
        config_context(enable_metadata_routing=True),
        warnings.catch_warnings(record=True) as caught,
    ):
        show_boosting(train, test, cache)
        show_forest(train, test, cache)
    for note in dict.fromkeys(str(warning.message) for warning in caught):
        print("\n" + textwrap.fill(f"A fit warned: {note}", 80))


if __name__ == "__main__":
    main()
