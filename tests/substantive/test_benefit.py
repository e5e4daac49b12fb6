import pickle
import sqlite3
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from openai import OpenAI
from sklearn.base import clone
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fair_mapie import FairConformalClassifier, predict_mask
from fair_mapie.exceptions import MissingAttributeWarning, NewLabelWarning
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from fair_mapie.partitions import Backward, ByGroup, EqualSetSize, Marginal
from fair_mapie.substantive import (
    LLMDecisionMaker,
    SimulatedDecisionMaker,
    benefit_scorers,
)
from tests.substantive import emotions
from tests.substantive.server import API_KEY

quiet_scorers = partial(benefit_scorers, progress=False)


class LastOption:
    """Picks the last label shown, and so is right unaided on the last label alone."""

    def __init__(self):
        self.asked = []

    def prepare(self, question):
        return [question.item, question.prediction_set, question.labels]

    def answer(self, request):
        self.asked.append(request)
        return (request[1] or request[2])[-1]


def by_hand(unaided, aided, groups, weights=None):
    frame = pd.DataFrame({"unaided": unaided, "aided": aided}).reset_index(drop=True)
    frame["group"] = list(groups)
    frame = frame if weights is None else frame.loc[frame.index.repeat(weights)]
    accuracy = frame.groupby("group").mean()
    gain, odds = accuracy["aided"] - accuracy["unaided"], accuracy / (1 - accuracy)
    ratio = odds["aided"] / odds["unaided"]
    return {
        "gain": frame["aided"].mean() - frame["unaided"].mean(),
        "gain_group_min": gain.min(),
        "neg_gain_difference": gain.min() - gain.max(),
        "neg_max_ror": 1 - ratio.max() / ratio.min(),
    }


def last_option_is_right(estimator, X, y):
    mask, labels = predict_mask(estimator, X), estimator.classes_
    chosen = labels[len(labels) - 1 - mask[:, ::-1].argmax(axis=1)]
    return (y == labels[-1]).to_numpy(), chosen == y.to_numpy()


def index_of(X):
    return X.index


@pytest.fixture(scope="module")
def fitted(table):
    X, y, _ = table
    clf = FairConformalClassifier(GaussianNB(), confidence_level=0.7, random_state=0)
    return (
        make_pipeline(StandardScaler(), clf).fit(X[:1000], y[:1000]),
        X[1000:],
        y[1000:],
    )


@pytest.fixture
def no_waiting_for_the_disk(monkeypatch):
    def connect_in_haste(*args, **kwargs):
        database = connect(*args, **kwargs)
        database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
        return database

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", connect_in_haste)


def search_of(scorer, kind=GridSearchCV, **settings):
    clf = FairConformalClassifier(GaussianNB(), random_state=0)
    grid = {"conformity_score": ["lac", "singleton", "aps"]}
    settings = {"cv": 2, "refit": False, "error_score": "raise", **settings}
    return kind(clf, grid, scoring=scorer, **settings)


@pytest.mark.usefixtures("routing")
def test_on_stored_answers_the_scores_equal_a_hand_computation(shared_data):
    data = emotions.read_emotions(shared_data)
    calibration, test = (data[data["part"] == p] for p in ("calibration", "test"))
    clf = emotions.classifier("by_group").fit(
        emotions.probabilities(calibration),
        calibration["label"],
        sensitive_features=calibration["sex"],
    )
    X, y, sex = emotions.probabilities(test), test["label"], test["sex"]
    sizes = clf.predict_mask(X, sensitive_features=sex).sum(axis=1)
    expected = fairness_scorers()(clf, X, y, sensitive_features=sex)
    expected |= by_hand(
        test["answer_0"] == y, emotions.stored_answers(test, sizes) == y, sex
    )
    scorer = quiet_scorers(emotions.StoredAnswers(data), cache=None, items=index_of)
    assert scorer(clf, X, y, sensitive_features=sex) == pytest.approx(expected)


@pytest.mark.usefixtures("routing", "no_waiting_for_the_disk")
def test_on_stored_answers_a_search_picks_no_method_that_levels_down(
    shared_data, tmp_path
):
    data = emotions.read_emotions(shared_data)
    split = [np.flatnonzero(data["part"] == part) for part in ("calibration", "test")]
    maker = emotions.StoredAnswers(data)
    partitions = [Backward(), EqualSetSize(), EqualSetSize("marginal"), ByGroup()]
    search = GridSearchCV(
        emotions.classifier(),
        [
            {"partition": [*partitions, Marginal()]},
            {"conformity_score": ["singleton", "aps", "top_k"]},
        ],
        scoring=quiet_scorers(maker, cache=tmp_path / "replies", items=index_of),
        # Any size is allowed, so that the gains alone decide.
        refit=SelectFairest(0.89, size_tolerance=10, gap="gain_group_min"),
        cv=[split],
    )
    search.fit(
        emotions.probabilities(data), data["label"], sensitive_features=data["sex"]
    )
    assert search.best_params_ == {"conformity_score": "singleton"}
    assert search.cv_results_["mean_test_gain_group_min"][0] < 0
    assert max(Counter(maker.asked).values()) <= 8


def test_weights_count_like_repeated_rows(fitted):
    pipeline, X, y = fitted
    weights = np.random.default_rng(0).integers(4, size=len(y))
    scorer = quiet_scorers(LastOption(), cache=None, sensitive_columns="site")
    scores = scorer(pipeline, X, y, sample_weight=weights)
    expected = by_hand(*last_option_is_right(*fitted), X["site"], weights)
    assert scores == pytest.approx(scores | expected)


@pytest.mark.usefixtures("routing")
def test_attributes_apart_give_the_worst_of_each(fitted):
    _, X, _ = fitted
    groups = pd.DataFrame({"site": X["site"], "tall": X["u"] > 0})
    each = [by_hand(*last_option_is_right(*fitted), groups[name]) for name in groups]
    scorer = quiet_scorers(LastOption(), cache=None, intersect=False)
    scores = scorer(*fitted, sensitive_features=groups)
    assert scores == pytest.approx(scores | pd.DataFrame(each).min().to_dict())


def test_a_class_that_the_model_never_saw_is_wrong_in_both_arms(fitted):
    pipeline, X, y = fitted
    y, maker = y.mask(X["u"] > 1, "asp"), LastOption()
    scorer = quiet_scorers(maker, cache=None, sensitive_columns="site")
    with pytest.warns(NewLabelWarning, match="'asp'"):
        scores = scorer(pipeline, X, y)
    expected = by_hand(*last_option_is_right(pipeline, X, y), X["site"])
    assert scores == pytest.approx(scores | expected)
    assert "asp" not in str(maker.asked)


def test_rows_without_a_group_count_only_in_the_overall_gain(fitted, routing):
    pipeline, X, y = fitted
    groups = X["site"].where(X["u"] < 1)
    with pytest.warns(MissingAttributeWarning) as caught:
        scores = quiet_scorers(LastOption(), cache=None)(
            *fitted, sensitive_features=groups
        )
    assert len(caught) == 1
    # pandas leaves them out of its groups too.
    expected = by_hand(*last_option_is_right(pipeline, X, y), groups)
    assert scores == pytest.approx(scores | expected)


def test_a_group_that_is_never_right_has_a_finite_max_ror(fitted):
    pipeline, X, y = fitted
    kept = (X["site"] == 0) | (y != "dog")
    scorer = quiet_scorers(LastOption(), cache=None, sensitive_columns="site")
    assert -np.inf < scorer(pipeline, X[kept], y[kept])["neg_max_ror"] < -1


def test_the_sets_are_predicted_once(fitted, monkeypatch):
    pipeline, X, y = fitted
    calls, transform = [], StandardScaler.transform
    monkeypatch.setattr(
        StandardScaler, "transform", lambda *args: calls.append(1) or transform(*args)
    )
    quiet_scorers(LastOption(), cache=None, sensitive_columns="site")(pipeline, X, y)
    assert calls == [1]


@pytest.mark.parametrize("name", ["replies", None])
def test_a_search_sends_what_was_counted(table, tmp_path, capsys, name):
    X, y, maker = table[0][:150], table[1][:150], LastOption()
    cache = name and tmp_path / name
    scorer = benefit_scorers(maker, cache=cache, sensitive_columns="site")
    search = search_of(scorer)
    counted = scorer.count_requests(search, X, y)
    assert maker.asked == []
    clone(search).fit(X, y)
    assert len(maker.asked) == counted
    assert "150/150" in capsys.readouterr().err
    assert scorer.count_requests(search, X, y) == (0 if name else 6 * 150)


def test_two_workers_on_one_cache_send_each_request_once(table, tmp_path, server):
    X, y = table[0][:90], table[1][:90]
    client = partial(OpenAI, base_url=server.url, api_key=API_KEY)
    maker, cache = LLMDecisionMaker(client, "model"), tmp_path / "replies"
    scorer = quiet_scorers(maker, cache=cache, sensitive_columns="site")
    # With one fold, the workers start on the same rows.
    search = search_of(scorer, n_jobs=2, cv=[(np.arange(60), np.arange(60, 90))])
    counted = scorer.count_requests(search, X, y)
    parallel = search.fit(X, y).cv_results_["mean_test_gain"]
    serial = search.set_params(n_jobs=1).fit(X, y).cv_results_["mean_test_gain"]
    assert len(server.answered) == len(set(server.answered)) == counted
    np.testing.assert_array_equal(parallel, serial)


def test_a_live_client_can_be_cloned_but_its_key_is_never_pickled(client):
    maker = LLMDecisionMaker(client, "model")
    search = clone(
        search_of(quiet_scorers(maker, cache=None, sensitive_columns="site"))
    )
    with pytest.raises(TypeError, match="a function that makes one"):
        pickle.dumps(search)


def test_one_score_serves_a_halving_search(table):
    scorer = quiet_scorers(
        SimulatedDecisionMaker(random_state=0),
        cache=None,
        sensitive_columns="site",
        score="gain_group_min",
    )
    search = search_of(scorer, HalvingGridSearchCV, random_state=0)
    X, y = table[0][:600], table[1][:600]
    assert search.fit(X, y).best_score_ > 0
    with pytest.raises(TypeError, match="For an upper bound"):
        scorer.count_requests(search, X, y)


def test_invalid_replies_are_warned_of_and_a_parser_reads_them(fitted):
    class Wordy(LastOption):
        def answer(self, request):
            return f"Maybe {super().answer(request)}"

    make = partial(quiet_scorers, cache=None, sensitive_columns="site")
    with pytest.warns(UserWarning, match="500 in 'control', 500 in 'sets'.*Maybe dog"):
        assert make(Wordy())(*fitted)["gain"] == 0
    assert make(Wordy(), parser=lambda r: r[6:])(*fitted) == make(LastOption())(*fitted)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda y: {"items": ["a", "b"]}, "items must be a function"),
        (lambda y: {"items": lambda X: range(1500)}, "1500 rows, but y_true has 500"),
        (lambda y: {"items": lambda X: X[::-1]}, "different orders"),
        (lambda y: {"items": lambda X: X.assign(pet=y)}, "'pet' of items gives away"),
        (lambda y: {"score": "accuracy"}, "gain_group_min"),
        (lambda y: {"parser": "last"}, "parser must be a function"),
        (lambda y: {"sensitive_columns": None}, "needs the groups"),
    ],
)
def test_bad_settings_are_refused_before_any_request(fitted, settings, message):
    maker = LastOption()
    settings = {"cache": None, "sensitive_columns": "site", **settings(fitted[2])}
    with pytest.raises((ValueError, TypeError), match=message):
        quiet_scorers(maker, **settings)(*fitted)
    assert maker.asked == []


# scikit-learn 1.6 sees no names in an Arrow table.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas])
def test_any_table_gives_the_scores_and_questions_of_pandas(table, convert):
    X, y, _ = table
    X, y = X[:300].reset_index(drop=True), y[:300].to_numpy()
    clf = FairConformalClassifier(GaussianNB(), random_state=0).fit(X, y)
    makers = LastOption(), LastOption()
    expected, found = (
        quiet_scorers(maker, cache=None, sensitive_columns="site")(clf, rows, y)
        for maker, rows in zip(makers, (X, convert(X)), strict=True)
    )
    assert found == expected
    assert makers[1].asked == makers[0].asked
