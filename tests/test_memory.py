"""`memory` saves work, and never serves a stale model or prediction."""

import pickle
import shutil
from functools import lru_cache

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fair_mapie
from fair_mapie import FairConformalClassifier
from fair_mapie._models.cache_keys import hash_settings
from fair_mapie.metrics import coverage_score
from fair_mapie.model_selection import make_set_scorer

SCORER = make_set_scorer(coverage_score)


# The tests edit this, as a user would edit a global or a helper in a notebook.
FAVOURITES = [0, 1]


def rank_columns(X, y):
    return np.isin(np.arange(X.shape[1]), FAVOURITES).astype(float)


@lru_cache
def hidden_by_a_decorator():
    pass


class Own(GaussianNB):
    """A user's class, whose edit acts in training only."""

    def fit(self, X, y):
        return super().fit(
            X, y, sample_weight=1 + 9 * (np.asarray(X)[:, FAVOURITES[1]] > 0)
        )


def selecting(rank=rank_columns):
    return make_pipeline(SelectKBest(rank, k=2), GaussianNB())


def resample(X, y):
    kept = np.asarray(X)[:, FAVOURITES[1]] > 0
    return X[kept], y[kept]


def resampling():
    from imblearn import FunctionSampler, pipeline

    sampler = FunctionSampler(func=resample, validate=False)
    return pipeline.make_pipeline(sampler, GaussianNB())


@pytest.fixture
def calls(monkeypatch):
    made = []

    def count(name):
        method = getattr(GaussianNB, name)
        monkeypatch.setattr(
            GaussianNB, name, lambda *a, **k: made.append(name) or method(*a, **k)
        )

    count("fit")
    count("predict_proba")
    return made


@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.parametrize("model", [GaussianNB(), selecting()], ids=["library", "own"])
@pytest.mark.parametrize("random_state", [0, None])
def test_a_search_trains_once_per_fold(table, tmp_path, calls, random_state, model, cv):
    X, y, _ = table
    search = GridSearchCV(
        FairConformalClassifier(
            model, cv=cv, memory=str(tmp_path), random_state=random_state
        ),
        {"partition": ["marginal", "by_label"], "conformity_score": ["lac", "aps"]},
        scoring=SCORER,
        cv=3,
    )
    cached = search.fit(X, y).cv_results_["mean_test_score"]
    assert calls.count("fit") == (3 + 1) * (cv or 1)
    if type(model) is GaussianNB:
        assert calls.count("predict_proba") == (2 * 3 + 1) * (cv or 1)
    if random_state is not None:
        plain = search.set_params(estimator__memory=None).fit(X, y).cv_results_
        assert_allclose(cached, plain["mean_test_score"])


def scale(X):
    return X


def test_an_edited_function_is_noticed(table, tmp_path, monkeypatch):
    X, y, _ = table
    model = make_pipeline(FunctionTransformer(scale), GaussianNB())
    clf = FairConformalClassifier(model, memory=str(tmp_path), random_state=0).fit(X, y)
    SCORER(clf, X, y)
    monkeypatch.setattr(scale, "__code__", (lambda X: X**3).__code__)
    cached, score = clf.fit(X, y).predict_mask(X), SCORER(clf, X, y)
    assert_array_equal(cached, clf.set_params(memory=None).fit(X, y).predict_mask(X))
    assert score == SCORER(clf, X, y)


EDITED = {
    "function": selecting,
    "lambda": lambda: selecting(lambda X, y: rank_columns(X, y)),
    "nested": lambda: make_pipeline(FunctionTransformer(), selecting()),
    "samplers": resampling,
    "class": Own,
    "class as the last step": lambda: make_pipeline(FunctionTransformer(), Own()),
}


@pytest.mark.parametrize("build", EDITED.values(), ids=EDITED)
def test_an_edit_that_acts_in_training_only_is_noticed(
    table, tmp_path, monkeypatch, build
):
    X, y, _ = table
    clf = FairConformalClassifier(build(), memory=str(tmp_path), random_state=0)
    before = clf.fit(X, y).predict_proba(X)
    monkeypatch.setitem(globals(), "FAVOURITES", [2, 3])
    after = clf.fit(X, y).predict_proba(X)
    assert not np.allclose(after, before)
    assert_array_equal(after, clf.set_params(memory=None).fit(X, y).predict_proba(X))


def test_a_decorator_does_not_pass_for_a_library():
    assert hash_settings(FunctionTransformer(np.log1p), {}) is not None
    assert hash_settings(FunctionTransformer(hidden_by_a_decorator), {}) is None
    assert hash_settings(GaussianNB(), {"callback": rank_columns}) is None


@pytest.mark.parametrize("routed", [False, True])
def test_a_recalled_last_step_gets_its_weights(table, tmp_path, calls, routed):
    X, y, _ = table
    with sklearn.config_context(enable_metadata_routing=routed):
        model = selecting()
        if routed:
            model[-1].set_fit_request(sample_weight=True)
        name = "sample_weight" if routed else "gaussiannb__sample_weight"
        clf = FairConformalClassifier(model, memory=str(tmp_path), random_state=0)
        for heavy in ("ant", "bee", "ant"):
            last_step = clf.fit(X, y, **{name: 1 + 9 * (y == heavy)}).estimator_[-1]
            assert last_step.classes_[last_step.class_prior_.argmax()] == heavy
    assert calls.count("fit") == 2


def test_other_data_or_settings_train_anew(table, tmp_path, calls):
    X, y, _ = table
    clf = FairConformalClassifier(GaussianNB(), memory=str(tmp_path), random_state=0)
    clf.fit(X, y)
    other_X, other_y = X.copy(), y.copy()
    other_X.iloc[700, 2] += 1e-9
    other_y[700] = "ant" if y[700] != "ant" else "bee"
    calls.clear()
    clf.fit(other_X, y).fit(X, other_y).fit(X, y, sample_weight=np.ones(len(y)))
    clf.fit(X, y, groups=np.arange(len(y)) // 2)
    for change in (
        {"estimator__var_smoothing": 0.1},
        {"conformalize_size": 0.3},
        {"random_state": 1},
    ):
        clone(clf).set_params(**change).fit(X, y)
    with sklearn.config_context(transform_output="pandas"):
        clf.fit(X, y)
    assert calls.count("fit") == 8


@pytest.mark.parametrize("model", [GaussianNB(), selecting()], ids=["library", "own"])
@pytest.mark.parametrize("package", [sklearn, fair_mapie], ids=lambda p: p.__name__)
def test_another_version_trains_anew(
    table, tmp_path, calls, monkeypatch, package, model
):
    clf = FairConformalClassifier(model, memory=str(tmp_path)).fit(*table[:2])
    monkeypatch.setattr(package, "__version__", "99")
    clf.fit(*table[:2])
    assert calls.count("fit") == 2


def test_a_changed_model_or_other_rows_are_predicted_anew(table, tmp_path):
    X, y, _ = table
    clf = FairConformalClassifier(GaussianNB(), memory=str(tmp_path), random_state=0)
    score = SCORER(clf.fit(X, y), X, y)
    assert SCORER(clf.fit(X, y), -X, y) < score
    clf.estimator_.fit(-X, y)
    assert SCORER(clf, X, y) < score
    assert SCORER(clf.fit(X, y), X, y) == score


def test_serving_needs_no_cache_and_writes_none(table, tmp_path):
    X, y, _ = table
    clf = FairConformalClassifier(GaussianNB(), memory=str(tmp_path / "cache"))
    clf.fit(X, y).fit(X, y)
    shutil.rmtree(tmp_path / "cache")
    mask = clf.predict_mask(X)
    saved = pickle.loads(pickle.dumps(clf))
    assert SCORER(saved, X, y) == coverage_score(y, mask)
    assert not list(tmp_path.iterdir())


def test_a_vectorizers_changed_files_are_noticed(tmp_path):
    names, y = [tmp_path / f"{i}.txt" for i in range(80)], np.arange(80) % 2
    model = make_pipeline(CountVectorizer(input="filename"), MultinomialNB())
    clf = FairConformalClassifier(model, memory=str(tmp_path), random_state=0)
    for words in (["cat dog", "dog"], ["dog", "cat cat cat"]):
        for name, label in zip(names, y, strict=True):
            name.write_text(words[label])
        cached = clf.fit(list(map(str, names)), y).partition_.thresholds_
    fresh = clf.set_params(memory=None).fit(list(map(str, names)), y)
    assert cached == fresh.partition_.thresholds_
