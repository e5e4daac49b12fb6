"""Each step that may come before the estimator keeps coverage, up to its limit."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import (
    CountVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

from fair_mapie import (
    FairConformalClassifier,
    PrecomputedProbabilities,
    conformalize,
    predict_mask,
)
from fair_mapie.model_selection._leakage import ROWS_PER_COLUMN, STATELESS_STEPS
from tests.helpers import covered, margin

N_ROWS = 120
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def numbers(rng, y, n_columns):
    own = np.arange(n_columns) % 3 == y[:, None]
    return rng.normal(size=(len(y), n_columns)) + 3 / np.sqrt(n_columns) * own


def with_gaps(rng, y, n_columns):
    is_gap = rng.random((len(y), n_columns)) < 0.4
    return np.where(is_gap, np.nan, numbers(rng, y, n_columns))


def codes(rng, y, n_codes, per_row=6):
    """Codes that hint at the label, a few of them common and most of them rare."""
    shape = (len(y), per_row)
    hint = np.where(rng.random(shape) < 0.3, y[:, None], rng.integers(3, size=shape))
    return (3 * rng.zipf(1.3, shape) + hint) % n_codes


def texts(rng, y, n_words):
    return [" ".join(f"w{code}" for code in row) for row in codes(rng, y, n_words)]


def dicts(rng, y, n_words):
    return [dict.fromkeys(text.split(), 1) for text in texts(rng, y, n_words)]


def counts(rng, y, n_columns):
    own = np.arange(n_columns) % 3 == y[:, None]
    return rng.poisson((1 + own) * 3 / np.arange(1, n_columns + 1))


# Data from which the step makes a given number of columns, and the step's settings.
SPECIAL = {
    "CountVectorizer": (texts, {}),
    "DictVectorizer": (dicts, {}),
    "FeatureHasher": (dicts, {"n_features": 1000}),
    "HashingVectorizer": (texts, {"n_features": 1000}),
    "MissingIndicator": (with_gaps, {}),
    "OneHotEncoder": (
        lambda rng, y, n_columns: codes(rng, y, n_columns, per_row=1),
        {"handle_unknown": "ignore"},
    ),
    "OrdinalEncoder": (
        lambda rng, y, n_columns: codes(rng, y, 60, per_row=n_columns),
        {"handle_unknown": "use_encoded_value", "unknown_value": -1},
    ),
    "PolynomialFeatures": (lambda rng, y, _: numbers(rng, y, 27), {}),
    "SimpleImputer": (with_gaps, {}),
    "TfidfTransformer": (counts, {}),
    "TfidfVectorizer": (texts, {}),
}


def simulate(steps, make, n_columns, predict=predict_mask):
    """Tell whether the mean coverage is 0.9, within four standard errors."""
    rng, runs = np.random.default_rng(0), []
    for seed in range(15):
        y = rng.integers(3, size=3 * N_ROWS)
        X = make(rng, y, n_columns)
        clf = FairConformalClassifier(
            LogisticRegression(max_iter=30),
            conformalize_size=0.5,
            random_state=seed,
        )
        pipe = make_pipeline(*steps, clf).fit(X[:N_ROWS], y[:N_ROWS])
        runs.append(covered(predict(pipe, X[N_ROWS:]), y[N_ROWS:]).mean())
    return np.mean(runs) > 0.9 - margin(runs)


def unchecked(pipe, X):
    return pipe[-1].predict_mask(pipe[:-1].transform(X))


def name_of(kind):
    return kind.__name__


@pytest.mark.parametrize("kind", sorted(STATELESS_STEPS, key=name_of), ids=name_of)
def test_a_stateless_step_keeps_coverage_on_wide_data(kind):
    make, params = SPECIAL.get(kind.__name__, (numbers, {}))
    assert simulate([kind(**params)], make, 400)


@pytest.mark.parametrize("kind", ROWS_PER_COLUMN, ids=name_of)
def test_a_learning_step_keeps_coverage_at_its_limit_and_is_refused_beyond(kind):
    make, params = SPECIAL.get(kind.__name__, (numbers, {}))
    limit = 6 if kind in (MaxAbsScaler, MinMaxScaler) else 12
    assert simulate([kind(**params)], make, limit)
    with pytest.raises(ValueError, match=f"{kind.__name__}.*fit got 120.*inside"):
        simulate([kind(**params)], make, limit + 1)


def test_pca_loses_coverage_and_is_refused():
    def wide(rng, y, n_columns):
        own = np.arange(n_columns) % 3 == y[:, None]
        return numbers(rng, y, n_columns) + 0.15 * own

    assert not simulate([PCA(10, random_state=0)], wide, 3000, unchecked)
    with pytest.raises(ValueError, match=r"make_pipeline\(PCA\(...\), model\)"):
        simulate([StandardScaler(), PCA(10)], numbers, 12)


def heavy_tails(rng, y, n_columns):
    return np.exp(2 * numbers(rng, y, n_columns))


def test_a_scaler_of_many_columns_loses_coverage_and_is_refused():
    assert not simulate([StandardScaler()], heavy_tails, 1500, unchecked)
    with pytest.raises(ValueError, match="so many columns"):
        simulate([StandardScaler()], heavy_tails, 1500)


def rare_codes(rng, y, n_columns):
    """Two columns that hint at the label, and some in which each row has its own."""
    identifiers = rng.integers(10**6, size=(len(y), n_columns))
    return np.hstack([codes(rng, y, 3, per_row=2), identifiers])


def rare_words(rng, y, n_words):
    rows = rare_codes(rng, y, n_words)
    return [" ".join(f"w{code}" for code in row) for row in rows]


@pytest.mark.parametrize(
    ("step", "make", "model"),
    [
        (CountVectorizer(), rare_words, MultinomialNB()),
        (OneHotEncoder(handle_unknown="ignore"), rare_codes, BernoulliNB()),
    ],
    ids=["words", "codes"],
)
def test_rare_values_lose_coverage_and_are_refused(step, make, model):
    # Naive Bayes takes a column that it never saw filled as a sign of the rare class.
    rng, outside, inside = np.random.default_rng(0), [], []
    for seed in range(30):
        y = rng.choice(3, size=1200, p=[0.55, 0.3, 0.15])
        X = make(rng, y, 2)
        clf = FairConformalClassifier(model, "by_label", random_state=seed)
        pipe = make_pipeline(step, clf).fit(X[:600], y[:600])
        rewritten = clone(clf).set_params(estimator=make_pipeline(step, model))
        rewritten.fit(X[:600], y[:600])
        for runs, mask in [
            (outside, unchecked(pipe, X[600:])),
            (inside, predict_mask(rewritten, X[600:])),
        ]:
            runs.append([mask[y[600:] == label, label].mean() for label in range(3)])
    assert np.any(np.mean(outside, axis=0) < 0.9 - margin(outside))
    assert np.all(np.mean(inside, axis=0) > 0.9 - margin(inside))
    with pytest.raises(ValueError, match="so many columns"):
        predict_mask(pipe, X)


def is_accepted(step, X, model=None):
    y = np.arange(len(X)) % 2
    clf = FairConformalClassifier(model or DummyClassifier())
    pipe = make_pipeline(clone(step), clf).fit(X, y)
    try:
        predict_mask(pipe, X)
    except ValueError as error:
        if "so many columns" in str(error):
            return False
        raise
    return True


FIRST, SECOND = [0, 1, 2], [3, 4, 5]


@pytest.mark.parametrize(
    ("step", "n_rows"),
    [
        (make_pipeline(SimpleImputer(), StandardScaler()), 60),
        (make_pipeline(StandardScaler(), PolynomialFeatures()), 60),
        (make_pipeline(PolynomialFeatures(), StandardScaler()), 280),
        (make_union(StandardScaler(), RobustScaler(), Normalizer()), 120),
        (
            make_column_transformer(
                (StandardScaler(), FIRST), (MinMaxScaler(), SECOND)
            ),
            90,
        ),
        (
            make_column_transformer((SimpleImputer(), FIRST), remainder=RobustScaler()),
            60,
        ),
        (make_column_transformer((PCA(), []), remainder=StandardScaler()), 60),
        (
            make_union(
                make_column_transformer(
                    (StandardScaler(), FIRST), remainder="passthrough"
                ),
                make_pipeline("passthrough", RobustScaler()),
            ),
            90,
        ),
    ],
)
def test_parts_side_by_side_add_up_and_parts_in_a_row_do_not(step, n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 6))
    assert is_accepted(step, X)
    assert not is_accepted(step, X[1:])


WORDS = [f"w{i}" for i in range(40)]
ONE_EACH = np.eye(40)
GIVEN = [[0, 1]] * 40


@pytest.mark.parametrize(
    ("step", "X", "learning"),
    [
        (CountVectorizer(vocabulary=WORDS), WORDS, {"vocabulary": None}),
        (TfidfVectorizer(vocabulary=WORDS, use_idf=False), WORDS, {"use_idf": True}),
        (TfidfVectorizer(vocabulary=WORDS, use_idf=False), WORDS, {"vocabulary": None}),
        (TfidfTransformer(use_idf=False), ONE_EACH, {"use_idf": True}),
        (OneHotEncoder(categories=GIVEN), ONE_EACH, {"min_frequency": 2}),
        (OneHotEncoder(categories=GIVEN), ONE_EACH, {"max_categories": 2}),
        (OrdinalEncoder(categories=GIVEN), ONE_EACH, {"categories": "auto"}),
        (StandardScaler(with_mean=False, with_std=False), ONE_EACH, {"with_std": True}),
        (
            RobustScaler(with_centering=False, with_scaling=False),
            ONE_EACH,
            {"with_centering": True},
        ),
        (
            MissingIndicator(missing_values=1, features="all"),
            ONE_EACH,
            {"features": "missing-only"},
        ),
        (
            SimpleImputer(strategy="constant", keep_empty_features=True),
            ONE_EACH,
            {"strategy": "mean"},
        ),
    ],
)
def test_a_step_that_is_set_to_learn_nothing_needs_no_rows(step, X, learning):
    assert is_accepted(step, X)
    assert not is_accepted(clone(step).set_params(**learning), X)


def test_pooled_categories_count_unless_unseen_ones_join_them():
    identifiers = np.arange(100).reshape(-1, 1)
    encoder = OneHotEncoder(min_frequency=5, handle_unknown="infrequent_if_exist")
    assert is_accepted(encoder, identifiers)
    assert not is_accepted(encoder.set_params(handle_unknown="ignore"), identifiers)


def test_the_rule_holds_where_nothing_is_trained():
    X = np.random.default_rng(0).normal(size=(60, 6))
    frozen = FrozenEstimator(DummyClassifier().fit(X, np.arange(60) % 2))
    assert is_accepted(StandardScaler(), X, frozen)
    assert not is_accepted(StandardScaler(), X[1:], frozen)
    proba, saved = np.full((20, 2), 0.5), PrecomputedProbabilities([0, 1])
    assert is_accepted(SimpleImputer(), proba, saved)
    assert not is_accepted(SimpleImputer(), proba[1:], saved)


def test_conformalizing_on_new_rows_lifts_the_refusal():
    X, y = np.random.default_rng(0).normal(size=(100, 40)), np.arange(100) % 2
    pipe = make_pipeline(StandardScaler(), FairConformalClassifier(DummyClassifier()))
    conformalize(pipe.fit(X[:50], y[:50]), X[50:], y[50:])
    assert predict_mask(pipe, X).shape == (100, 2)
