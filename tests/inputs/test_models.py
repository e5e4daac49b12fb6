import pickle

import joblib
import numpy as np
import polars as pl
import pytest
from catboost import CatBoostClassifier
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient, GridSearch
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

from fair_mapie import FairConformalClassifier, FairSplitConformalClassifier
from fair_mapie.metrics import coverage_score
from tests.helpers import PARTITIONS, coverage_margin, covered

LINEAR = LogisticRegression()
BOOSTING = HistGradientBoostingClassifier(max_iter=5)


def as_text(X):
    return (X > 0).astype(str)


CASES = {
    "text columns": (as_text, make_pipeline(OneHotEncoder(), LINEAR)),
    "categoricals": (lambda X: as_text(X).astype("category"), BOOSTING),
    "NaN": (lambda X: X.mask(X > 2), BOOSTING),
    "polars": (lambda X: pl.DataFrame(X.to_dict("list")), LINEAR),
    "csr": (sparse.csr_array, LINEAR),
    "coo": (sparse.coo_matrix, LINEAR),
    "texts": (
        lambda X: [
            " ".join(f"has_{c}" for c in X.columns[row]) for row in X.to_numpy() > 0
        ],
        make_pipeline(CountVectorizer(), LINEAR),
    ),
    "dicts": (lambda X: X.to_dict("records"), make_pipeline(DictVectorizer(), LINEAR)),
    "xgboost": (lambda X: X, XGBClassifier(n_estimators=5, n_jobs=1)),
    "lightgbm": (lambda X: X, LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)),
    "catboost": (
        lambda X: X,
        CatBoostClassifier(5, thread_count=1, verbose=0, allow_writing_files=False),
    ),
}


@pytest.mark.parametrize(("convert", "model"), CASES.values(), ids=CASES)
def test_any_x_that_the_model_takes(table, convert, model):
    X, y, groups = table
    y, groups = np.unique(y, return_inverse=True)[1], groups.to_numpy()
    train, calibration, test = (convert(X[i : i + 500]) for i in (0, 500, 1000))
    meta = FairConformalClassifier(model, "by_group", random_state=0)
    meta.fit(convert(X[:1000]), y[:1000], sensitive_features=groups[:1000])
    split = FairSplitConformalClassifier(model, prefit=False, partition="by_group")
    split.fit(train, y[:500])
    frozen = FairConformalClassifier(FrozenEstimator(meta.estimator_), "by_group")
    frozen.fit(test, y[1000:], sensitive_features=groups[1000:])
    split.conformalize(calibration, y[500:1000], sensitive_features=groups[500:1000])
    for clf in (meta, split, frozen):
        y_pred, y_set = clf.predict_set(test, sensitive_features=groups[1000:])
        assert y_pred.shape == (500,)
        assert coverage_score(y[1000:], y_set) > 0.9 - coverage_margin(0.9, 250, 500)


def test_a_model_without_probabilities_is_refused(table):
    X, y, _ = table
    with pytest.raises(TypeError, match="CalibratedClassifierCV"):
        FairConformalClassifier(SVC()).fit(X, y)
    with pytest.raises(TypeError, match="CalibratedClassifierCV"):
        FairSplitConformalClassifier(SVC().fit(X, y)).conformalize(X, y)


@pytest.mark.parametrize("partition", PARTITIONS)
def test_copies_give_the_same_sets_without_the_global_generator(
    table, partition, tmp_path
):
    X, y, groups = table
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    clf = FairConformalClassifier(
        GaussianNB(), partition, conformity_score="raps", random_state=0
    ).fit(X, y, sensitive_features=groups)
    mask = clf.predict_mask(X, sensitive_features=groups)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002

    joblib.dump(clf, tmp_path / "model")
    refit = joblib.delayed(clone(clf).fit)(X, y, sensitive_features=groups)
    for copy in (
        pickle.loads(pickle.dumps(clf)),
        pickle.loads(pickle.dumps(clf.conformalizer_)),
        joblib.load(tmp_path / "model"),
        *joblib.Parallel(n_jobs=2)([refit]),
    ):
        assert_array_equal(copy.predict_mask(X, sensitive_features=groups), mask)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("n_rare", [1, 2, 3])
def test_xgboost_trains_without_a_rare_class(table, cv, n_rare):
    X, y = table[0], np.array([0, 2, 3, 4])[np.unique(table[1], return_inverse=True)[1]]
    y[:n_rare] = 1
    clf = FairConformalClassifier(CASES["xgboost"][1], cv=cv, random_state=0)
    mask = clf.fit(X[:1000], y[:1000]).predict_mask(X[1000:])
    assert clf.classes_.tolist() == [0, 1, 2, 3, 4]
    assert covered(mask, y[1000:]).mean() > 0.9 - coverage_margin(0.9, 250, 500)
    assert clf.score(X[1000:], y[1000:]) > 0.5
    assert set(clf.estimators_[0].predict(X)) >= {0, 2, 3, 4}


def test_a_model_that_takes_gaps_gets_the_users_labels(table):
    X, y = table[0], np.array([0, 2, 3, 4])[np.unique(table[1], return_inverse=True)[1]]
    y[0] = 1
    model = LogisticRegression(class_weight={0: 1, 2: 1, 3: 1e4, 4: 1}, max_iter=999)
    assert np.mean(FairConformalClassifier(model).fit(X, y).predict(X) == 3) > 0.9
    with pytest.raises(ValueError, match="class_weight"):
        FairConformalClassifier(LogisticRegression(class_weight={1: 50})).fit(X, y)


@pytest.mark.parametrize("one_hot", [False, True])
def test_predict_is_the_top_label_and_the_model_runs_once(table, one_hot):
    calls = []

    class Odd(GaussianNB):
        def predict(self, X):
            top = super().predict_proba(X).argmax(axis=1)
            return np.eye(4)[top] if one_hot else top

        def predict_proba(self, X):
            calls.append(len(X))
            return super().predict_proba(X)

    X, y, _ = table
    meta = FairConformalClassifier(Odd()).fit(X[:900], y[:900])
    split = FairSplitConformalClassifier(meta.estimator_).conformalize(X[900:], y[900:])
    expected = GaussianNB.predict(meta.estimator_, X)
    for clf in (meta, split):
        calls.clear()
        assert_array_equal(clf.predict_set(X)[0], expected)
        assert calls == [1500]
        assert_array_equal(clf.predict(X), expected)


def test_a_frozen_model_takes_a_dict_of_arrays(table):
    class TwoInputs(GaussianNB):
        def predict_proba(self, X):
            return super().predict_proba(np.hstack([X["left"], X["right"]]))

    X, y, groups = table[0].to_numpy(), *table[1:]
    inputs, model = {"left": X[:, :2], "right": X[:, 2:]}, TwoInputs().fit(X, y)
    meta = FairConformalClassifier(FrozenEstimator(model), "by_group")
    split = FairSplitConformalClassifier(model, partition="by_group")
    meta.fit(inputs, y, sensitive_features=groups)
    split.conformalize(inputs, y, sensitive_features=groups)
    assert_array_equal(
        *(clf.predict_mask(inputs, sensitive_features=groups) for clf in (meta, split))
    )


# Fairlearn 0.15 uses a form of indexing that pandas 3 deprecates.
@pytest.mark.filterwarnings("ignore:Setting a")
@pytest.mark.parametrize("routed", [False, True])
def test_fairlearns_grid_search_as_the_model(table, routed):
    X, y, groups = table[0], (table[1] > "bee").astype(int), table[2]
    search = GridSearch(LINEAR, DemographicParity(), grid_size=3)
    with config_context(enable_metadata_routing=routed):
        clf = FairConformalClassifier(search, "by_group", random_state=0)
        clf.fit(X[:700], y[:700], sensitive_features=groups[:700])
    frozen = FairConformalClassifier(FrozenEstimator(clf.estimator_))
    split = FairSplitConformalClassifier(clf.estimator_)
    rows = X[700:1000], y[700:1000]
    for fitted in (clf, frozen.fit(*rows), split.conformalize(*rows)):
        mask = fitted.predict_mask(X[1000:], sensitive_features=groups[1000:])
        assert coverage_score(y[1000:], mask) > 0.9 - coverage_margin(0.9, 175, 500)


def test_a_mitigator_without_probabilities_gets_advice_that_works(table):
    X, y, groups = table[0], (table[1] > "bee").astype(int), table[2]
    for mitigator in (
        ExponentiatedGradient(LINEAR, DemographicParity()),
        ThresholdOptimizer(estimator=LINEAR),
    ):
        with pytest.raises(TypeError, match="reductions.GridSearch"):
            FairConformalClassifier(mitigator).fit(X, y, sensitive_features=groups)


@pytest.mark.parametrize(
    "model",
    [
        GaussianNB(priors=[0.2] * 5),
        make_pipeline(QuadraticDiscriminantAnalysis(priors=[0.2] * 5, reg_param=0.1)),
        LogisticRegression(class_weight={"rare": 50}),
        LGBMClassifier(class_weight={"rare": 50}, n_estimators=1, verbose=-1),
    ],
)
def test_a_setting_that_lists_a_rare_class_gets_an_error_that_names_it(table, model):
    X, y, _ = table
    with pytest.raises(ValueError, match="lists classes.*trained without 'rare'"):
        FairConformalClassifier(model, random_state=0).fit(X, ["rare", *y[1:]])


def test_a_rare_class_is_not_blamed_without_such_a_setting(table):
    X, y, _ = table
    with pytest.raises(ValueError, match="^Input X contains NaN"):
        FairConformalClassifier(GaussianNB()).fit(X * np.nan, ["rare", *y[1:]])


@pytest.mark.parametrize("name", ["csr", "texts", "xgboost", "lightgbm", "catboost"])
def test_a_prefit_model_that_was_never_fitted(table, name):
    X, y, _ = table
    model = clone(CASES[name][1])
    with pytest.raises(NotFittedError, match="Fit it first"):
        FairSplitConformalClassifier(model, prefit=True).conformalize(X, y)
    with pytest.raises(NotFittedError, match="Fit it first"):
        FairConformalClassifier(FrozenEstimator(model)).fit(X, y)
