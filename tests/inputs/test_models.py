import pickle

import joblib
import numpy as np
import polars as pl
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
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
from tests.helpers import PARTITIONS, coverage_margin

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
