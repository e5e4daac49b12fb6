import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from fair_mapie.substantive import count_requests
from tests.substantive.pets import LABELS, N_REQUESTS, FirstOption, run, study

SETS = study(None)["sets"]
MASKS = {
    arm: np.array([[label in row for label in LABELS] for row in sets])
    for arm, sets in SETS.items()
}


def test_each_trial_is_scored_against_its_own_item_and_set():
    trials = run(FirstOption(), repeats=2)
    assert len(trials) == 6 * 3 * 2
    assert not trials.duplicated(["item", "arm", "repeat"]).any()
    for trial in trials.itertuples():
        shown = set() if trial.arm == "control" else SETS[trial.arm][trial.item]
        assert trial.label == LABELS[trial.item % 3]
        assert trial.group == "ab"[trial.item % 2]
        assert trial.answer == min(shown, default="cat")
        assert trial.correct == (trial.answer == trial.label)
        assert trial.adopted == (trial.answer in shown)
        assert trial.difficulty == len(SETS["marginal"][trial.item])
        assert not trial.invalid
        assert not trial.simulated
        if trial.arm == "control":
            assert trial.set_size is trial.covered is pd.NA
        else:
            assert (trial.set_size, trial.covered) == (len(shown), trial.label in shown)


@pytest.mark.parametrize("repeats", [1, 3])
def test_identical_requests_are_sent_once_per_repeat_and_counted_first(repeats):
    maker = FirstOption()
    assert count_requests(**study(maker, repeats=repeats)) == N_REQUESTS * repeats
    assert maker.asked == []
    run(maker, repeats=repeats)
    assert len(maker.asked) == N_REQUESTS * repeats


def test_each_method_states_its_own_coverage():
    maker = FirstOption()
    run(maker, coverage={"marginal": np.array([0.9]), "by_group": 0.75})
    assert [request[2] for request in maker.asked] == [None, 0.9, 0.75] * 6


def test_the_progress_bar_opens_with_the_count(capsys):
    run(FirstOption(), progress=True)
    shown = capsys.readouterr().err
    assert f" 0/{N_REQUESTS} " in shown
    assert f"{N_REQUESTS}/{N_REQUESTS}" in shown


def test_concurrency_reaches_its_bound_and_changes_no_result():
    class Crowd(FirstOption):
        def answer(self, request):
            threads.add(threading.get_ident())
            three_at_once.wait(timeout=60)
            return super().answer(request)

    threads, three_at_once = set(), threading.Barrier(3)
    assert_frame_equal(run(Crowd(), max_concurrency=3), run(FirstOption()))
    assert len(threads) == 3


def test_invalid_replies_count_as_wrong_and_are_reported_by_arm():
    class Hedger(FirstOption):
        def answer(self, request):
            return " or ".join(request[1]) if request[1] is not None else "cat"

    expected = "0 in 'control', 3 in 'marginal', 1 in 'by_group'"
    with pytest.warns(UserWarning, match=expected):
        trials = run(Hedger())
    invalid = trials.query("invalid == 1")
    assert set(invalid["reply"]) == {"", "cat or dog", "cat or dog or eel"}
    assert invalid["answer"].isna().all()
    assert not invalid[["correct", "adopted"]].any(axis=None)


@pytest.mark.parametrize(
    "changes",
    [
        {"sets": MASKS},
        {"sets": {arm: mask[:, :, None] for arm, mask in MASKS.items()}},
        {
            "sets": {
                arm: pd.DataFrame(mask, columns=LABELS)[LABELS[::-1]]
                for arm, mask in MASKS.items()
            }
        },
        {"y_true": pd.Series(LABELS * 2, index=range(10, 16), dtype="category")},
        {"y_true": pl.Series(LABELS * 2), "labels": np.array(LABELS)},
        {"sensitive_features": pl.DataFrame({"sex": ["a", "b"] * 3})},
        {"items": pd.Series([f"Pet {i}" for i in range(6)], index=[0] * 6)},
        {"items": pa.chunked_array([[f"Pet {i}"] for i in range(6)])},
        {"items": (f"Pet {i}" for i in range(6))},
        {"difficulty": pd.Series([1, 2, 1, 1, 0, 3])},
    ],
)
def test_the_container_changes_nothing(changes):
    assert_frame_equal(run(FirstOption(), **changes), run(FirstOption()))


@pytest.mark.parametrize("labels", [[-1, 0, 1], [10, 1, 2], [1.0, 2.5, 3.0]])
def test_labels_are_never_positions(labels):
    class FirstNumber(FirstOption):
        def answer(self, request):
            return (request[1] or labels)[0]

    trials = run(FirstNumber(), y_true=labels * 2, labels=labels, sets=MASKS)
    expected = run(FirstOption())
    assert trials["correct"].tolist() == expected["correct"].tolist()
    assert list(trials["answer"]) == [labels[LABELS.index(v)] for v in expected.answer]


def test_an_index_of_several_levels_gives_its_keys_as_items():
    maker, index = FirstOption(), pd.MultiIndex.from_product([[1, 2], list("xyz")])
    run(maker, items=index)
    assert {request[0] for request in maker.asked} == set(index)


def test_several_columns_give_intersections():
    groups = {"sex": ["a", "b"] * 3, "old": [True] * 3 + [False] * 3}
    control = run(FirstOption(), sensitive_features=groups).query("arm == 'control'")
    assert control["group"].tolist() == list(zip(*groups.values(), strict=True))


def test_a_table_that_holds_the_target_is_refused():
    table = pd.DataFrame({"weight": range(6), "species": LABELS * 2})
    with pytest.raises(ValueError, match="'species' of items gives away"):
        run(FirstOption(), items=table)
    with pytest.raises(ValueError, match="'code' of items gives away"):
        run(
            FirstOption(),
            items={"weight": range(30), "code": [7, 8, 9] * 10},
            y_true=LABELS * 10,
            sets={"marginal": SETS["marginal"] * 5},
            sensitive_features=["a", "b"] * 15,
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sets": MASKS["marginal"]}, "sets must be a dict"),
        ({"sets": {**SETS, "control": SETS["marginal"]}}, "Leave out 'control'"),
        ({"sets": {"marginal": SETS["marginal"][:5]}}, r"sets\['marginal'\] has 5"),
        ({"sets": {"marginal": np.full((6, 3), 0.3)}}, "'marginal'.*probabilities"),
        ({"sets": {"lac": SETS["marginal"]}}, "name of the marginal method"),
        ({"difficulty": [1, 2, 3, 4, 5, None]}, "a number for each"),
        ({"items": ["a"] * 7}, "items has 7 rows"),
        ({"items": ["a"] * 5 + [None]}, "1 missing"),
        ({"items": "sixsix"}, "items must be a table"),
        ({"items": dict.fromkeys(range(6), "sixsix")}, "got str in place of a column"),
        ({"items": LABELS * 2}, "text of items gives away"),
        ({"y_true": []}, "y_true is empty"),
        ({"y_true": ["cow"] * 6}, "y_true holds 'cow'"),
        ({"labels": ["cat"]}, "at least two"),
        ({"sensitive_features": ["a", "A"] * 3}, "letter case"),
        ({"coverage": 90}, "for 'marginal' it is 90"),
        ({"coverage": [0.8, 0.9]}, "coverage must be a number"),
        ({"coverage": {"marginal": 0.9}}, "for 'by_group' it is None"),
        ({"repeats": 0}, "repeats"),
        ({"max_concurrency": 0}, "max_concurrency"),
        (
            {
                "items": pd.Series(list("uvwxyz")),
                "y_true": pd.Series(LABELS * 2)[::-1],
            },
            "different orders",
        ),
    ],
)
def test_bad_input_is_refused_before_any_request(changes, message):
    maker = FirstOption()
    with pytest.raises((ValueError, TypeError), match=message):
        run(maker, **changes)
    assert maker.asked == []


@pytest.mark.parametrize(
    ("methods", "error", "message"),
    [
        ({"answer": None}, TypeError, "methods `prepare` and `answer`"),
        ({"answer": lambda self, request: None}, TypeError, "must return a text"),
        ({"prepare": lambda self, question: question}, TypeError, "its Question"),
        (
            {"prepare": lambda self, question: self.asked.append(0) or len(self.asked)},
            RuntimeError,
            "changed after it was counted",
        ),
    ],
)
def test_a_faulty_decision_maker_is_an_error(methods, error, message):
    with pytest.raises(error, match=message):
        run(type("Faulty", (FirstOption,), methods)())


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (pa.array([*"abcde", None]), "1 missing"),
        (pa.array(LABELS * 2), "gives away"),
        (pa.table({"pet": LABELS * 2}), "gives away"),
    ],
)
def test_arrow_items_are_checked_like_others(items, message):
    with pytest.raises(ValueError, match=message):
        run(FirstOption(), items=items)
