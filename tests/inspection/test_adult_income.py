"""The audit finds a known harm in real data, and a search by its score mends it."""

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

from fair_mapie import FairConformalClassifier
from fair_mapie.datasets import load_adult_occupation
from fair_mapie.inspection import audit
from fair_mapie.model_selection import SelectFairest, fairness_scorers


def test_equal_sizes_hide_a_gap_among_high_earners():
    X = load_adult_occupation().data.sample(frac=1, random_state=0)
    y = X.pop("salary").astype(str)
    train, tune, test = slice(10_000), slice(10_000, 28_000), slice(28_000, None)
    model = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    clf = FairConformalClassifier(
        FrozenEstimator(model.fit(X[train], y[train])),
        "equal_set_size",
        sensitive_columns="sex",
        random_state=0,
    )
    search = GridSearchCV(
        clf,
        {"partition": ["marginal", "by_group", "equal_set_size", "by_group_and_label"]},
        scoring=fairness_scorers(sensitive_columns="sex"),
        refit=SelectFairest(0.89, gap="neg_label_coverage_difference"),
        cv=2,
    ).fit(X[tune], y[tune])
    before, after = (
        audit(y[test], own.predict_mask(X[test]), sensitive_features=X["sex"][test])
        for own in (clf.fit(X[tune], y[tune]), search.best_estimator_)
    )
    assert before.gaps.difference["set_size"] < 0.03
    assert before.reading[0].startswith('Among cases with the true label ">50K"')
    gaps = [result.gaps.difference["label_coverage"] for result in (before, after)]
    assert gaps[1] <= gaps[0] / 2
