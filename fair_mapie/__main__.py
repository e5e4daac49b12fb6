"""The demo: ``python -m fair_mapie`` chooses a conformal method on the Adult data."""

import textwrap
import warnings
from argparse import ArgumentParser
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fair_mapie import FairConformalClassifier
from fair_mapie._typing import Data
from fair_mapie.conformity_scores import TopK
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.inspection import audit
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from fair_mapie.partitions import ByGroup, EqualSetSize, Marginal

MODEL = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
BLIND: dict[str, Any] = {"blind": True, "intersect": False}
METHODS: dict[str, dict[str, list[Any]]] = {
    "Marginal": {"partition": [Marginal()]},
    "ByGroup": {"partition": [ByGroup(**BLIND)]},
    "EqualSetSize, per group": {"partition": [EqualSetSize(**BLIND)]},
    "EqualSetSize, marginal": {"partition": [EqualSetSize("marginal", **BLIND)]},
    "TopK, randomized": {"conformity_score": [TopK(randomized=True)]},
}
SCORES = {
    "coverage": "coverage",
    "coverage_group_min": "worst group",
    "neg_set_size_difference": "gap in size",
    "neg_mean_set_size": "mean size",
    "neg_typical_set_size": "typical size",
}


def choose_method(clf: FairConformalClassifier, X: Data, y: Data, A: Data) -> Any:
    """Search over the methods, print their scores, and return the winner."""
    search = GridSearchCV(
        clf,
        list(METHODS.values()),
        scoring=fairness_scorers(intersect=False),
        refit=SelectFairest(min_coverage=0.89),
        cv=KFold(3),
        error_score="raise",
    ).fit(X, y, sensitive_features=A)
    results = search.cv_results_
    scores = {
        title: abs(results[f"mean_test_{name}"]) for name, title in SCORES.items()
    }
    print(pd.DataFrame(scores, list(METHODS)).to_string(float_format="{:.2f}".format))
    chosen = list(METHODS)[search.best_index_]
    print(f"\nChosen, for the least typical (geometric mean) size plus gap: {chosen}")
    return search.best_estimator_


def show_who_pays(plain: Any, chosen: Any, X: Data, y: Data, A: Data) -> None:
    """Print each group's change, and the audit's reading of who gains and loses."""
    result = audit(
        y,
        chosen.predict_mask(X),
        baseline=plain.predict_mask(X),
        sensitive_features=A,
        labels=chosen.classes_,
        intersect=False,
    )
    print(f"\nFrom plain sets to those, on {len(y):,} held-out rows:")
    assert result.changes is not None
    for group, row in result.changes.query("kind == 'group'").iterrows():
        sizes = f"{row.baseline_mean_set_size:.2f} -> {row.mean_set_size:.2f}"
        coverage = f"{row.baseline_coverage:.2f} -> {row.coverage:.2f}"
        print(f"{group[-1]:>20}  size {sizes}  coverage {coverage}")
    for sentence in result.reading[:4]:
        print("\n" + textwrap.fill(sentence, 80))


def main() -> None:
    """Run the search, and print its results."""
    ArgumentParser("python -m fair_mapie", description=__doc__).parse_args()
    print(
        "Adult census data: which of 14 occupations does a person have?\n"
        "Each set of occupations should hold the true one 90% of the time.\n"
        "The model sees neither sex nor age, and every method is blind:\n"
        "it reads them when it is fitted, and never when it predicts.\n\n"
        "Cross-validating five methods...",
        flush=True,
    )
    adult = load_adult_occupation()
    bands = pd.cut(adult.data["age"], [0, 29, 49, 200], labels=["<30", "30-49", "50+"])
    A = adult.data[["sex"]].assign(age=bands)
    X = pd.get_dummies(adult.data.drop(columns=["sex", "race", "age"]))
    X, X_new, y, y_new, A, A_new = train_test_split(X, adult.target, A, random_state=0)
    with (
        TemporaryDirectory() as cache,
        config_context(enable_metadata_routing=True),
        warnings.catch_warnings(record=True) as caught,
    ):
        clf = FairConformalClassifier(MODEL, memory=cache, random_state=0)
        chosen = choose_method(clf, X, y, A)
        show_who_pays(clone(clf).fit(X, y), chosen, X_new, y_new, A_new)
    for note in dict.fromkeys(str(warning.message) for warning in caught):
        print("\n" + textwrap.fill(f"A fit warned: {note}", 80))


if __name__ == "__main__":
    main()
