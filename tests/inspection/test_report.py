import re
from base64 import b64decode
from datetime import date
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fair_mapie
from fair_mapie import (
    FairConformalClassifier,
    FairSplitConformalClassifier,
    PrecomputedProbabilities,
    predict_mask,
)
from fair_mapie.exceptions import NewLabelWarning
from fair_mapie.inspection import audit
from fair_mapie.partitions import ByGroup
from tests.helpers import draw
from tests.inspection.simulation import Population

PROBA, Y, GROUPS = draw(np.random.default_rng(0), 900, n_groups=3)
MASK = PROBA > 0.25


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.plots, self.text = html, set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        for source in (value for name, value in attrs if name in ("src", "href")):
            svg = b64decode(source.removeprefix("data:image/svg+xml;base64,"))
            self.plots.append(" ".join(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page_of(tmp_path):
    def write(result, **params):
        result.to_html(tmp_path / "audit.html", **params)
        return Page((tmp_path / "audit.html").read_text(encoding="utf-8"))

    return write


def sets_of(*kinds):
    """Return an audit of rows given as (count, group, true label, set)."""
    counts, *columns = zip(*kinds, strict=True)
    groups, y, sets = (pd.Series(column).repeat(counts) for column in columns)
    return audit(y, sets, sensitive_features=groups)


def test_misses_that_cancel_between_labels_lead_the_reading():
    result = sets_of(
        *[(850, "A", "no", {"no"}), (150, "A", "no", {"yes"})],
        *[(950, "B", "no", {"no"}), (50, "B", "no", {"yes"})],
        *[(475, "A", "yes", {"yes"}), (25, "A", "yes", {"no"})],
        *[(375, "B", "yes", {"yes"}), (125, "B", "yes", {"no"})],
    )
    assert result.gaps.difference["coverage"] == 0
    assert result.reading[0].startswith(
        'Among cases with the true label "yes", the case is decided rightly or '
        'referred 75.0% of the time for "B", against 95.0% for "A" (a gap of at least '
    )


def test_the_larger_harm_comes_first():
    both = {"no", "yes"}
    result = sets_of(
        *[
            (400, "F", "yes", {"yes"}),
            (600, "F", "yes", both),
            (1000, "F", "no", {"no"}),
        ],
        *[(700, "M", "yes", {"yes"}), (300, "M", "yes", both), (300, "M", "no", both)],
        *[(1700, "M", "no", {"no"}), (150, "M", "no", {"yes"})],
    )
    assert 'referred 60.0% of the time for "F", against 30.0%' in result.reading[0]
    assert '"yes" is wrong 17.6% of the time for "M", against 0.0%' in result.reading[1]
    sizes = [
        float(re.search(r"at least ([\d.]+) points", sentence)[1])
        for sentence in result.reading
        if "a gap of" in sentence and not re.search("may differ|together", sentence)
    ]
    assert len(sizes) > 3
    assert sizes == sorted(sizes, reverse=True)


def test_every_kind_of_gap_is_told_and_so_the_largest_in_deferrals():
    both = {"no", "yes"}
    result = sets_of(
        *[(3000, "F", "no", {"no"}), (300, "F", "no", both), (600, "F", "yes", both)],
        *[(100, "F", "yes", {"yes"}), (300, "F", "yes", {"no"})],
        *[(2000, "M", "no", {"no"}), (500, "M", "no", {"yes"}), (100, "M", "no", both)],
        *[(1400, "M", "yes", {"yes"}), (200, "M", "yes", both)],
    )
    deferred = 'The case is referred 20.9% of the time for "F", against 7.1% for "M"'
    assert any(sentence.startswith(deferred) for sentence in result.reading)
    n_real = (result.gaps.drop("singleton_rate")["ci_low"] > 0).sum()
    assert sum('for "F"' in sentence for sentence in result.reading) == n_real > 5


def test_empty_sets_are_told_as_misses():
    result = sets_of(
        *[(600, "F", 1, {1}), (400, "F", 1, set())],
        *[(800, "M", 1, {1}), (200, "M", 1, {0, 1})],
    )
    assert 'holds the true label 60.0% of the time for "F"' in " ".join(result.reading)


def test_a_label_that_all_groups_miss_is_named():
    kinds = [(900, "no", {"no"}), (50, "yes", {"yes"}), (50, "yes", {"no"})]
    result = sets_of(*[(n, group, *row) for n, *row in kinds for group in "FM"])
    assert (result.gaps.difference == 0).all()
    assert '"yes", the case is decided rightly or referred 50.0%' in result.reading[0]


def test_the_reading_names_the_pair_behind_the_evidence():
    result = sets_of(
        *[
            (950, "A", 1, {1}),
            (50, "A", 0, {1}),
            (850, "B", 1, {1}),
            (150, "B", 0, {1}),
        ],
        *[(2, "C", 1, {1}), (1, "D", 1, {1}), (1, "D", 0, {1})],
    )
    assert result.gaps.loc["coverage", "highest_group"] == "C"
    assert '85.0% of the time for "B", against 95.0% for "A"' in " ".join(
        result.reading
    )
    assert '"C"' not in " ".join(result.reading)
    assert re.search("^ *C +2 +too few", str(result), re.MULTILINE)


@pytest.mark.parametrize(
    ("full", "words"), [(True, "hold every label"), (False, "are empty")]
)
def test_useless_sets_are_called_so(full, words):
    result = audit(Y, np.full_like(MASK, full), sensitive_features=GROUPS)
    assert result.reading[0].startswith(f"100.0% of the sets {words}")


def test_the_reading_stays_short_and_speaks_of_each_attribute():
    rng = np.random.default_rng(0)
    groups = pd.DataFrame(rng.integers(2, size=(20_000, 3)), columns=list("abc"))
    proba, y, _ = draw(rng, 20_000, 100, groups=groups.to_numpy() @ [3, 0.5, 0.3])
    result = audit(y, proba > 0.03, sensitive_features=groups, intersect=False)
    assert (result.gaps_by_attribute.ci_low > 0).sum() > 6
    assert len(result.reading) <= len(result.gaps) + 3 + 3
    assert len(str(result).splitlines()) < 80
    assert all(f'for {name} "' in " ".join(result.reading) for name in groups)


def test_names_stay_text_in_every_form_and_the_page_stands_alone(page_of):
    names = [
        "<script>alert('é女')</script>",
        r'$\bad{x$ "q"',
        "{0} " + "long " * 20 + "name",
    ]
    labels = np.array([*names, "bell\a\x00", "z"], dtype=object)
    result = audit(
        labels[Y],
        MASK,
        labels=labels,
        sensitive_features={"<script>": np.array(names)[GROUPS]},
        confidence_level=0.8,
    )
    page = page_of(result)
    assert len(page.plots) == 2
    assert all("Target 0.8" in plot for plot in page.plots[:2])
    assert all(name in page.plots[1] for name in [names[1], r"bell\x07\x00"])
    assert "\x00" not in page.html
    assert not plt.get_fignums()
    for form in (page, Page(result._repr_html_())):
        assert "script" not in form.tags
        assert all(name in form.text for name in names)
    assert all(name in str(result) for name in names)


def test_a_page_for_each_attribute_without_labels_and_with_controls(page_of):
    params = {
        "sensitive_features": {"site": GROUPS, "odd": np.arange(900) % 2 == 1},
        "intersect": False,
        "control_features": np.arange(900) < 400,
        "groups": np.arange(900) // 2,
    }
    page = page_of(audit(Y, MASK, **params))
    assert len(page.plots) == 2
    assert "Each true label, by site" in page.text
    assert len(page_of(audit(None, MASK, **params)).plots) == 1


def test_an_attribute_may_be_named_as_a_level_of_the_tables():
    groups = pd.Series(GROUPS, name="decision")
    result = audit(Y, np.eye(5, dtype=bool)[Y], sensitive_features=groups)
    assert "By decision and group" in str(result)


def test_a_page_of_1000_groups_shows_the_one_that_stands_out(page_of):
    rows = Population([400, *[20] * 999], 4, coverage_gap=0.8).draw(
        np.random.default_rng(0)
    )
    rows["sensitive_features"] = [f"g{999 - g}" for g in rows["sensitive_features"]]
    page = page_of(audit(**rows))
    assert len(page.html) < 1e6
    assert "the worst 20 of 1,000" in page.text
    assert all("g999" in plot for plot in page.plots)


def test_a_page_of_10000_classes_is_small(page_of):
    rng = np.random.default_rng(0)
    mask = np.arange(10_000) < rng.integers(10_000, size=(600, 1))
    y = rng.integers(10_000, size=600)
    result = audit(y, mask, sensitive_features=GROUPS[:600], labels=range(10_000))
    assert len(page_of(result).html) < 1e6


@pytest.mark.parametrize(
    ("level", "words"), [(0.99, "target is missed"), (0.1, "all targets are met")]
)
def test_the_page_opens_with_the_verdict(level, words, tmp_path):
    result = audit(Y, MASK, sensitive_features=GROUPS, confidence_level=level)
    result.to_html(tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert 0 < page.index(words) < page.index("Findings")


@pytest.mark.parametrize("n_labels", [2, 14])
def test_a_bound_that_rules_nothing_out_is_not_quoted(n_labels):
    rows = Population([3, 3, 300], n_labels).draw(np.random.default_rng(0))
    reading = " ".join(audit(**rows, max_gap={"label_set_size": 0.1}).reading)
    assert "too few rows to tell the gap in" in reading
    for number, unit in re.findall(r"([\d.]+) (labels|points) in", reading):
        assert float(number) < (100 if unit == "points" else n_labels - 1)


@pytest.mark.parametrize(
    ("n_new", "ending"), [(4, '"c" and "d".'), (5, '"c" and 2 more.')]
)
def test_one_more_label_is_named_and_not_counted(n_new, ending):
    y = [*"abcde"[:n_new], *"yz" * 20]
    with pytest.warns(NewLabelWarning):
        result = audit(
            y, [{"z"}] * len(y), labels=["y", "z"], sensitive_features=GROUPS[: len(y)]
        )
    assert result.reading[0].endswith(ending)


def test_deferrals_among_many_labels_are_told_as_a_share():
    every = set(range(5))
    result = sets_of(
        *[(400, "F", 0, every), (600, "F", 0, {0})],
        *[(100, "M", 0, every), (900, "M", 0, {0})],
    )
    assert 'referred 40.0% of the time for "F", against 10' in result.reading[0]


class WithOwnColumns(ByGroup):
    def to_frame(self):
        return pd.DataFrame({"label": ["<b>"], "bound": [0.04321], "n_wrong": [np.nan]})


def test_the_page_records_the_audit_and_the_estimator_in_order(table, page_of):
    X, y, _ = table
    clf = FairConformalClassifier(
        GaussianNB(), WithOwnColumns(), sensitive_columns="site", random_state=0
    )
    pipeline = make_pipeline(FunctionTransformer(), clf).fit(X, y)
    first_day = date.today()
    result = audit(
        y,
        predict_mask(pipeline, X),
        sensitive_features=X["site"],
        labels=clf.classes_,
        confidence_level=0.5,
        max_gap=0.01,
    )
    page = page_of(result, title="<script>Q3 & {x}", estimator=pipeline)
    assert page.tags.isdisjoint(["script", "b"])
    day = max(first_day, date.today(), key=lambda day: str(day) in page.text)
    parts = [
        *["<script>Q3 & {x}", "not passed", "Target missed", "Target met", "1,500"],
        *['"ant", "bee"', "site (2 groups)", str(day), fair_mapie.__version__],
        "Findings",
        *["FunctionTransformer()", "GaussianNB()", "WithOwnColumns()"],
        *[f"Guarantee{clf.guarantee_}", "label bound n wrong <b> 0.04321 -"],
    ]
    places = [" ".join(page.text.split()).index(part) for part in parts]
    assert places == sorted(places)


def test_every_one_of_many_thresholds_is_listed_at_the_end(page_of):
    groups = np.arange(900) % 40
    model = PrecomputedProbabilities(range(5))
    clf = FairSplitConformalClassifier(model, 0.8, partition="by_group")
    clf.conformalize(PROBA, Y, sensitive_features=groups)
    page = page_of(audit(None, MASK, sensitive_features=GROUPS), estimator=clf)
    appendix = page.text[page.text.index("How the audit is made") :]
    assert all(f"{value:.6g}" in appendix for value in clf.partition_.thresholds_.flat)


def test_an_estimator_that_cannot_have_made_the_sets_is_refused(table, tmp_path):
    result = audit(Y, MASK, sensitive_features=GROUPS)
    clf = FairConformalClassifier(GaussianNB())
    with pytest.raises(NotFittedError):
        result.to_html(tmp_path / "audit.html", estimator=clf)
    with pytest.raises(ValueError, match="estimator that made the sets"):
        result.to_html(tmp_path / "audit.html", estimator=clf.fit(*table[:2]))
    assert not list(tmp_path.iterdir())
