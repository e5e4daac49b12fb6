"""Blanks, marks, odd spaces, headers and rounding, as other programs export them."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB

from fair_mapie import FairConformalClassifier, FairSplitConformalClassifier
from fair_mapie.exceptions import MissingAttributeWarning
from fair_mapie.inspection import audit
from fair_mapie.metrics import coverage_score, mean_set_size, set_size_difference
from tests.helpers import SCORES, coverage_margin, covered, draw

PROBA, Y, CODES = draw(np.random.default_rng(0), 600, 3, 2)
MASK = PROBA > 0.2
CLASSES = ["high", "low", "medium"]
NAMES = np.array(CLASSES, dtype=object)[Y]
SITES = np.array(["East coast", "West"], dtype=object)[CODES]
IS_ODD = np.arange(600) % 5 == 0
CONTAINERS = [list, pd.Series, pd.Categorical]


def replaced(values, odd):
    return [odd if is_odd else v for v, is_odd in zip(values, IS_ODD, strict=True)]


def calls_with_groups(fit, groups):
    return (
        lambda: fit(PROBA, Y, groups, partition="by_group"),
        lambda: set_size_difference(Y, MASK, sensitive_features=groups),
        lambda: audit(Y, MASK, sensitive_features=groups),
    )


@pytest.mark.parametrize("container", [*CONTAINERS, pl.Series])
@pytest.mark.parametrize("blank", ["", " ", "nan", "<NA>", ".", "?", "-"])
def test_blank_outcomes_are_missing(fit, container, blank):
    y = container(replaced(NAMES, blank))
    for call in (
        lambda: FairConformalClassifier(GaussianNB()).fit(PROBA, y),
        lambda: FairSplitConformalClassifier(GaussianNB(), prefit=False).fit(PROBA, y),
        lambda: fit(PROBA, y, classes=CLASSES),
        lambda: coverage_score(y, MASK),
        lambda: coverage_score(y, MASK, labels=CLASSES),
        lambda: coverage_score(y, pd.DataFrame(MASK, columns=CLASSES)),
        lambda: coverage_score(y, [{"low"}] * 600),
    ):
        with pytest.raises(ValueError, match="has 120 missing") as error:
            call()
        assert f"here {blank!r}" in str(error.value)
    result = audit(y, MASK, sensitive_features=CODES, labels=CLASSES)
    assert "The outcome is known for 80.0% of all cases" in " ".join(result.reading)


@pytest.mark.parametrize("signs", [["+", "-", "="], ["$", "$$", "$$$"]], ids=str)
def test_labels_that_are_all_signs_are_classes(signs):
    y = np.array(signs)[Y]
    plain, signed = (
        FairConformalClassifier(GaussianNB(), random_state=0).fit(PROBA, labels)
        for labels in (Y, y)
    )
    assert_array_equal(signed.predict_mask(PROBA), plain.predict_mask(PROBA))
    assert coverage_score(y, MASK) == covered(MASK, Y).mean()
    with pytest.raises(ValueError, match=r"120 missing.*here '\?'"):
        signed.fit(PROBA, replaced(y, "?"))


def test_a_sign_beside_words_is_a_class_only_if_the_model_has_it(fit):
    classes = ["-", "0", "+"]
    y = np.array(classes)[Y]
    found = fit(PROBA, y, classes=classes).predict_mask(PROBA)
    assert_array_equal(found, fit(PROBA, Y).predict_mask(PROBA))
    assert coverage_score(y, MASK, labels=classes) == covered(MASK, Y).mean()
    with pytest.raises(ValueError, match=r"here '\+', '-'.*spell it in words"):
        FairConformalClassifier(GaussianNB()).fit(PROBA, y)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("mark", [".", "?", b"", b" .", "--", "<"], ids=repr)
def test_an_attribute_without_a_letter_or_digit_is_missing(fit, container, mark):
    sites = [site.encode() for site in SITES] if isinstance(mark, bytes) else SITES
    groups, clean = container(replaced(sites, mark)), replaced(sites, None)
    results = []
    for call in (*calls_with_groups(fit, clean), *calls_with_groups(fit, groups)):
        with pytest.warns(MissingAttributeWarning, match="20% of the rows") as caught:
            results.append(call())
        assert len(caught) == 1
        assert (f"here {mark!r}" in str(caught[0].message)) == (len(results) > 3)
    assert_array_equal(
        results[3].predict_mask(PROBA, sensitive_features=groups),
        results[0].predict_mask(PROBA, sensitive_features=clean),
    )
    assert results[4] == results[1]
    pd.testing.assert_frame_equal(results[5].by_group, results[2].by_group)


def test_attributes_that_are_all_signs_are_refused_by_name(fit):
    for call in calls_with_groups(fit, np.array(["<", ">"])[CODES]):
        with pytest.raises(ValueError, match="every row.*here '<', '>'.*in words"):
            call()


def test_a_mark_in_one_dask_partition_is_named():
    table = pd.DataFrame(MASK, columns=CLASSES).assign(site=[*SITES[1:], "?"])
    lazy = dd.from_pandas(table, npartitions=3)
    with pytest.warns(MissingAttributeWarning, match=r"here '\?'"):
        set_size_difference(None, lazy[CLASSES], sensitive_features=lazy["site"])


@pytest.mark.parametrize("mark", ["None", "N/A", r"\N", "#NULL!", b"NULL"], ids=repr)
def test_a_word_for_missing_is_a_group_with_one_warning(fit, mark):
    results = []
    for call in calls_with_groups(fit, replaced(SITES, mark)):
        with pytest.warns(MissingAttributeWarning, match="counts as a group") as caught:
            results.append(call())
        assert len(caught) == 1
        assert repr(mark) in str(caught[0].message)
    clf, gap, result = results
    assert mark in clf.partition_.cells_
    assert result.by_group["count"][mark] == 120
    codes = np.where(IS_ODD, 2, CODES)
    assert gap == set_size_difference(Y, MASK, sensitive_features=codes)


@pytest.mark.parametrize(
    "twin",
    [
        "East\N{NO-BREAK SPACE}coast",
        "East  coast",
        "\N{FULLWIDTH LATIN CAPITAL LETTER E}ast coast",
        "East_coast",
    ],
)
def test_groups_and_labels_have_one_rule_of_spelling(fit, twin):
    odd = replaced(SITES, twin)
    clf = fit(PROBA, Y, SITES, partition="by_group", handle_unknown="full_set")
    for call in (
        *calls_with_groups(fit, odd),
        lambda: clf.predict_mask(PROBA[:1], sensitive_features=[twin]),
        lambda: coverage_score(odd, MASK[:, :2], labels=["East coast", "West"]),
    ):
        with pytest.raises(ValueError, match="differ only in") as error:
            call()
        assert repr(twin) in str(error.value)


def test_ids_may_differ_in_the_marks_between_words(fit):
    people = np.array([[f"j.li{i}", f"jli{i}"] for i in range(150)]).repeat(2)
    by_text, by_number = (
        fit(PROBA, Y, people=ids) for ids in (people, np.arange(600) // 2)
    )
    assert_array_equal(by_text.predict_mask(PROBA), by_number.predict_mask(PROBA))


@pytest.mark.parametrize(
    "header", [["p_med", "p_lo", "p_hi"], ["V2", "V1", "V3"], ["a", "b", "c"]], ids=str
)
def test_a_header_that_names_no_label_is_refused(fit, header):
    frame = pd.DataFrame(PROBA, columns=header)
    for call in (
        lambda: fit(frame, NAMES, classes=CLASSES),
        lambda: coverage_score(NAMES, frame > 0.2, labels=CLASSES),
        lambda: audit(NAMES, frame > 0.2, sensitive_features=CODES, labels=CLASSES),
    ):
        with pytest.raises(ValueError, match="don't name all the labels.*an array"):
            call()


@pytest.mark.parametrize(
    "header", [["V1", "V2", "V3"], ["p00", "p01", "p02"], ["0", "1", "2"]], ids=str
)
def test_a_header_that_counts_the_columns_gives_positions(fit, header):
    frame = pd.DataFrame(PROBA, columns=header)
    found = fit(frame, NAMES, classes=CLASSES).predict_mask(frame)
    assert_array_equal(found, fit(PROBA, Y).predict_mask(PROBA))
    assert coverage_score(NAMES, frame > 0.2, labels=CLASSES) == covered(MASK, Y).mean()


@pytest.mark.parametrize("n_classes", [10, 100])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("score", SCORES)
def test_two_decimals_are_accepted_and_cover(fit, score, dtype, n_classes):
    proba, y, _ = draw(np.random.default_rng(0), 4000, n_classes)
    saved = proba.round(2).astype(dtype)
    assert np.abs(saved.sum(axis=1) - 1).max() > 0.01 + 0.0005 * n_classes
    mask = fit(saved[::2], y[::2], conformity_score=score).predict_mask(saved[1::2])
    assert covered(mask, y[1::2]).mean() > 0.9 - coverage_margin(0.9, 2000, 2000)


@pytest.mark.parametrize(
    "row",
    [[0.5, 0.44], [0.5, 0.52], [0.501, 0.471]],
    ids=["too low", "zeros were not rounded up", "three decimals"],
)
def test_what_rounding_does_not_explain_is_refused(fit, row):
    proba, y, _ = draw(np.random.default_rng(0), 100, 10)
    saved = proba.round(2)
    saved[77] = np.pad(row, (0, 8))
    with pytest.raises(ValueError, match="row 77 sums to.*rounding to two decimals"):
        fit(saved, y)


@pytest.mark.parametrize(
    ("read", "shown"),
    [
        (pd.read_csv, "column 'low' holds nan"),
        (lambda file: pd.read_csv(file, dtype="boolean"), "column 'low' holds <NA>"),
        (pl.read_csv, "column 'low' holds None"),
        (lambda file: pl.read_csv(file).rows(), "column 1 holds None"),
    ],
)
def test_a_blank_cell_of_the_sets_is_shown(read, shown):
    frame = pd.DataFrame(MASK, columns=CLASSES, dtype=object)
    frame.loc[77, "low"] = None
    sets = read(io.StringIO(frame.to_csv(index=False)))
    with pytest.raises(ValueError, match=f"row 77, {shown}"):
        coverage_score(NAMES, sets, labels=CLASSES)
    with pytest.raises(ValueError, match=f"row 77, {shown}"):
        audit(NAMES, sets, sensitive_features=CODES, labels=CLASSES)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, np.ndarray.tolist])
def test_sets_of_yes_and_no_show_their_value(container):
    words = np.where(MASK, "Yes", "No")
    with pytest.raises(ValueError, match=f"row 0, column 0 holds '{words[0, 0]}'"):
        mean_set_size(None, container(words))
