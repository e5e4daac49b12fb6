"""`Cutoffs` gives the estimator's sets, from a JSON file and without our code."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fair_mapie import Cutoffs, FairConformalClassifier, predict_mask
from fair_mapie.conformity_scores import LAC, BaseScore
from fair_mapie.partitions import ByGroup, DecideOrDefer, EqualSetSize, Marginal
from tests.helpers import PassThrough, calibrate, draw, ignore_small_cells, with_ties

pytestmark = [
    ignore_small_cells,
    pytest.mark.filterwarnings(
        "ignore::fair_mapie.exceptions.MissingAttributeWarning",
        "ignore::fair_mapie.exceptions.DeferralWarning",
        "ignore::fair_mapie.exceptions.SizeCapWarning",
    ),
]
ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "data" / "cutoffs_format_1.json"
LABELS = {2: [0, 1], 4: ["да", "нет", "也许", "ναι"]}  # noqa: RUF001
TABLES = [
    "marginal",
    Marginal(mean_size=1.3),
    Marginal(certainty=0.9),
    "by_group",
    ByGroup(blind=True),
    ByGroup(intersect=False, level_down=False),
    "by_label",
    "by_group_and_label",
    "label_clustered",
    "group_clustered",
    "equal_set_size",
    DecideOrDefer(0.3),
    DecideOrDefer(0.3, blind=True, intersect=False),
]


def rows(seed, n_classes, n=3000):
    """Tied probabilities, and attributes with missing values and a rare combination."""
    rng = np.random.default_rng(seed)
    proba, y, hard = draw(rng, n, n_classes)
    band = rng.choice([1, 2, 3], n, p=[0.6, 0.39, 0.01])
    attributes = pd.DataFrame({"пол": np.where(hard, "ж", "м"), "band": band})
    attributes = attributes.mask(rng.random((n, 2)) < 0.1)
    return with_ties(rng, proba, 40), np.array(LABELS[n_classes])[y], attributes


def on_and_beside(cutoffs):
    """Return rows whose first probability is a cut-off, or the float next to it."""
    values = np.unique([row[0] for row in cutoffs.cutoffs if 0 < row[0] < 1])
    values = np.concatenate([np.nextafter(values, 0), values, np.nextafter(values, 1)])
    n_others = len(cutoffs.labels) - 1
    return np.column_stack([values, *[(1 - values) / n_others] * n_others])


@pytest.fixture(scope="module")
def reader():
    """The function that the manual prints."""
    page = (ROOT / "doc" / "in_production.md").read_text(encoding="utf-8")
    code = re.search(r"```{code-cell} python\n(def labels_for.*?)```", page, re.DOTALL)[
        1
    ]
    names = {}
    exec(code.split("\n\n\n")[0], names)
    return names["labels_for"]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("allow_empty", [True, False])
@pytest.mark.parametrize("partition", TABLES, ids=str)
def test_the_sets_are_the_estimators(partition, allow_empty, n_classes, reader):
    clf = calibrate(
        *rows(0, n_classes),
        classes=LABELS[n_classes],
        partition=partition,
        confidence_level=0.7,
        allow_empty=allow_empty,
        handle_unknown="full_set",
    )
    text = Cutoffs.from_estimator(clf).to_json()
    saved = Cutoffs.from_json(text)
    proba, _, attributes = rows(1, n_classes)
    edges = on_and_beside(saved)
    proba[:2000] = np.resize(edges, proba[:2000].shape) if len(edges) else proba[:2000]
    attributes.iloc[::50, 1] = 7
    expected = clf.predict_mask(proba, sensitive_features=attributes)
    reordered = attributes.iloc[:, ::-1]
    assert_array_equal(
        saved.predict_mask(proba, sensitive_features=reordered), expected
    )

    table = json.loads(text, parse_constant=pytest.fail)
    people = (
        attributes.astype(object).where(attributes.notna(), None).to_dict("records")
    )
    for row in range(0, 3000, 7):
        labels = reader(table, proba[row].tolist(), people[row])
        assert labels == clf.classes_[expected[row]].tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"min_label_coverage": {1: 0.97}},
        {"partition": EqualSetSize("marginal", blind=True)},
    ],
    ids=["floor", "two classes, blind"],
)
def test_floors_and_a_blind_band_are_tables_too(settings):
    clf = calibrate(*rows(0, 2), **settings)
    saved = Cutoffs.from_estimator(clf)
    proba = np.vstack([rows(1, 2)[0], on_and_beside(saved)])
    assert_array_equal(saved.predict_mask(proba), clf.predict_mask(proba))


def test_a_pipeline_with_bands_as_groups(table):
    X, y, _ = table
    bands = pd.cut(X["u"], [-9, 0, 9])
    clf = FairConformalClassifier(GaussianNB(), "by_group", random_state=0)
    pipe = make_pipeline(StandardScaler(), clf)
    pipe.fit(X, y, fairconformalclassifier__sensitive_features=bands)
    saved = Cutoffs.from_json(Cutoffs.from_estimator(pipe).to_json())
    assert saved.to_frame().index[:2].tolist() == ["(-9, 0]", "(0, 9]"]
    assert_array_equal(
        saved.predict_mask(pipe.predict_proba(X), sensitive_features=bands),
        predict_mask(pipe, X, sensitive_features=bands),
    )
    with pytest.raises(
        ValueError, match="holds 'young', for which there are no cut-offs"
    ):
        saved.predict_mask(pipe.predict_proba(X[:1]), sensitive_features=["young"])
    with pytest.raises(ValueError, match="must hold each row's group"):
        saved.predict_mask(pipe.predict_proba(X[:1]))


class Own(Marginal):
    pass


class Wrapper(BaseScore):
    score = LAC()

    def score_labels(self, proba):
        return self.score.score_labels(proba) * proba.max(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"conformity_score": "aps"}, "random or reads the whole row"),
        ({"conformity_score": LAC(temperature=2)}, "reads the whole row"),
        ({"conformity_score": Wrapper()}, "reads the whole row"),
        ({"cv": 3}, "each fold's model"),
        ({"recalibrate": True}, "recalibrated"),
        ({"confidence_level": [0.8, 0.9]}, "several confidence levels"),
        ({"partition": EqualSetSize("marginal")}, "an offset for each row"),
        ({"partition": "backward"}, "Backward may depend"),
        ({"partition": Own()}, "Own may depend"),
    ],
)
def test_a_rule_that_is_no_table_is_refused(settings, cause):
    proba, y, groups = draw(np.random.default_rng(0), 600)
    clf = FairConformalClassifier(PassThrough(5), **settings)
    with pytest.raises(ValueError, match=cause):
        Cutoffs.from_estimator(clf.fit(proba, y, sensitive_features=groups))


def test_a_stored_file_of_version_1_gives_the_sets_that_it_always_gave():
    text = STORED.read_text()
    saved = Cutoffs.from_json("\ufeff" + text)
    assert json.loads(saved.to_json()) == json.loads(text)
    attributes = {"пол": ["ж", "м", None, "?!x"], "band": [1, 1, 2, 1]}
    mask = saved.predict_mask(
        [[0.62, 0.2, 0.1, 0.08]] * 4, sensitive_features=attributes
    )
    assert mask.astype(int).tolist() == [
        [1, 1, 0, 0],
        [1, 0, 0, 0],
        [1, 1, 0, 0],
        [1, 1, 1, 1],
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "format_version 2.*Upgrade"),
        ({"format_version": None}, "no format_version"),
        ({"rule": "other"}, "rule must be one of"),
        ({"labels": ["a", "a", "b", "c"]}, "each label once"),
        ({"labels": ["a"]}, "a number for each group and label"),
        ({"attributes": []}, "a value for each attribute"),
        ({"cutoffs": [[0.1, 0.1, 0.1, np.nan]] * 12}, "numbers from 0 to 2"),
        ({"cutoffs": [["0.1"] * 4] * 12}, "numbers from 0 to 2"),
        ({"extra": 1}, "unexpected keyword argument 'extra'"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        Cutoffs.from_json(json.dumps(json.loads(STORED.read_text()) | change))


@pytest.mark.parametrize(
    "text", ["", "rule.json", "[1]", "3", '{"format_version": 1, "la']
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="damaged, or isn't the JSON of Cutoffs"):
        Cutoffs.from_json(text)
