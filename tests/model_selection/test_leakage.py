"""Each step that may come before the estimator keeps coverage on wide data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import (
    CountVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from fair_mapie import FairConformalClassifier, predict_mask
from fair_mapie.model_selection._leakage import SAFE_STEPS, SPREAD_SCALERS
from tests.helpers import covered, margin

N_ROWS, N_COLUMNS = 120, 400


def numbers(rng, y, n_columns=N_COLUMNS):
    own = np.arange(n_columns) % 3 == y[:, None]
    return rng.normal(size=(len(y), n_columns)) + 3 / np.sqrt(n_columns) * own


def with_gaps(rng, y):
    return np.where(rng.random((len(y), N_COLUMNS)) < 0.4, np.nan, numbers(rng, y))


def codes(rng, y):
    own = np.where(
        rng.random((len(y), 20)) < 0.2, y[:, None], rng.integers(3, size=(len(y), 20))
    )
    return 3 * (rng.zipf(1.3, own.shape) % 9999) + own


def texts(rng, y):
    return [" ".join(f"w{code}" for code in row) for row in codes(rng, y)]


def counts(rng, y):
    return rng.poisson(
        (1 + (np.arange(N_COLUMNS) % 3 == y[:, None])) * 3 / np.arange(1, N_COLUMNS + 1)
    )


def dicts(rng, y):
    return [dict.fromkeys(text.split(), 1) for text in texts(rng, y)]


SPECIAL = {
    "CountVectorizer": (texts, {}),
    "DictVectorizer": (dicts, {}),
    "FeatureHasher": (dicts, {"n_features": 1000}),
    "HashingVectorizer": (texts, {"n_features": 1000}),
    "MissingIndicator": (with_gaps, {}),
    "OneHotEncoder": (codes, {"handle_unknown": "ignore"}),
    "OrdinalEncoder": (
        lambda rng, y: codes(rng, y) % 60,
        {"handle_unknown": "use_encoded_value", "unknown_value": -1},
    ),
    "PolynomialFeatures": (lambda rng, y: numbers(rng, y, 27), {}),
    "SimpleImputer": (with_gaps, {}),
    "TfidfTransformer": (counts, {}),
    "TfidfVectorizer": (
        lambda rng, y: [" ".join(f"w{c}" for c in row) for row in codes(rng, y) % 130],
        {},
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def simulate(steps, make, predict=predict_mask, model=None, score="lac"):
    rng, runs = np.random.default_rng(0), []
    for seed in range(15):
        y = rng.integers(3, size=2 * N_ROWS)
        X = make(rng, y)
        clf = FairConformalClassifier(
            model or LogisticRegression(max_iter=30),
            conformity_score=score,
            conformalize_size=0.5,
            random_state=seed,
        )
        pipe = make_pipeline(*steps, clf).fit(X[:N_ROWS], y[:N_ROWS])
        runs.append(covered(predict(pipe, X[N_ROWS:]), y[N_ROWS:]).mean())
    return np.mean(runs) > 0.9 - margin(runs)


def unchecked(pipe, X):
    return pipe[-1].predict_mask(pipe[:-1].transform(X))


@pytest.mark.parametrize("kind", sorted(SAFE_STEPS, key=str), ids=lambda k: k.__name__)
@pytest.mark.parametrize("score", ["lac", "aps"])
def test_a_listed_step_keeps_coverage(kind, score):
    make, params = SPECIAL.get(kind.__name__, (numbers, {}))
    assert simulate([kind(**params)], make, score=score)


def test_pca_loses_coverage_and_is_refused():
    def wide(rng, y):
        return numbers(rng, y, 3000) + 0.15 * (np.arange(3000) % 3 == y[:, None])

    assert not simulate([StandardScaler(), PCA(10, random_state=0)], wide, unchecked)
    with pytest.raises(ValueError, match=r"make_pipeline\(PCA\(...\), model\)"):
        simulate([StandardScaler(), PCA(10)], numbers)


@pytest.mark.parametrize(
    "kind", sorted(SPREAD_SCALERS, key=str), ids=lambda k: k.__name__
)
def test_a_scaler_is_refused_where_outliers_make_it_lose_coverage(kind):
    def heavy(rng, y):
        return np.exp(2 * numbers(rng, y, 1500))

    assert not simulate([kind()], heavy, unchecked)
    for step in (kind(), kind().set_output(transform="pandas")):
        with pytest.raises(ValueError, match="a column nearly to themselves"):
            simulate([step], lambda rng, y: pd.DataFrame(heavy(rng, y)))


def test_a_vocabulary_is_refused_where_rare_words_shrink_the_rows():
    def rare_words(rng, y):
        common = 3 * rng.integers(3, size=(len(y), 6)) + np.where(
            rng.random((len(y), 6)) < 0.2, y[:, None], rng.integers(3, size=(len(y), 6))
        )
        words = np.hstack([common, rng.integers(9, 10**6, size=(len(y), 12))])
        return [" ".join(f"w{word}" for word in row) for row in words]

    model = LogisticRegression(C=100)
    assert not simulate([TfidfVectorizer()], rare_words, unchecked, model, "aps")
    assert simulate([CountVectorizer()], rare_words, model=model, score="aps")
    for steps, inner in [
        ([TfidfVectorizer()], model),
        ([CountVectorizer(), Normalizer()], model),
        ([CountVectorizer()], make_pipeline(TfidfTransformer(), model)),
    ]:
        with pytest.raises(
            ValueError, match="Vectorizer.*a column nearly to themselves"
        ):
            simulate(steps, rare_words, model=inner)
