"""On the default scheduler and on two worker processes, Dask gives pandas's results."""

from functools import partial
from inspect import signature

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.utils import get_default_shuffle_method
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fair_mapie import FairConformalClassifier, metrics, predict_mask
from fair_mapie.inspection import audit
from fair_mapie.model_selection import SelectFairest, fairness_scorers
from tests.helpers import calibrate, covered, draw

CLF = FairConformalClassifier(
    GaussianNB(), "equal_set_size", conformity_score="aps", random_state=0
)


@pytest.fixture(scope="module")
def workers():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(workers):
    with workers.as_current():
        yield workers


@pytest.fixture
def frames(table):
    """The rows, sorted so that partitions lack groups and labels; one is empty."""
    X, y, groups = table
    local = X.assign(label=y, group=groups, weight=1.0 + X.index % 3)
    local = local.sort_values(["group", "label"], ignore_index=True).reset_index()
    lazy = dd.from_pandas(local, npartitions=5)
    return local[300:], lazy[lazy["index"] >= 300], list(X)


def test_a_search_routes_groups_to_the_workers(table, routing, client):
    X, y, groups = table
    search = GridSearchCV(
        CLF,
        {"partition": ["marginal", "by_group", "equal_set_size"]},
        scoring=fairness_scorers(),
        refit=SelectFairest(0.85),
        error_score="raise",
        cv=3,
    )
    local = pd.DataFrame(search.fit(X, y, sensitive_features=groups).cv_results_)
    with joblib.parallel_config("dask"), get_task_stream(client) as tasks:
        search.set_params(n_jobs=2).fit(X, y, sensitive_features=groups)
    assert tasks.data
    remote = pd.DataFrame(search.cv_results_)
    pd.testing.assert_frame_equal(remote.filter(like="test"), local.filter(like="test"))


@pytest.mark.parametrize("level", [0.9, [0.5, 0.9]])
def test_predict_mask_maps_over_partitions(frames, routing, client, level):
    local, lazy, features = frames
    clf = clone(CLF).set_params(confidence_level=level)
    pipe = make_pipeline(StandardScaler(), clone(clf))
    for estimator in (clf, pipe):
        estimator.fit(local[features], local.label, sensitive_features=local.group)
    for predict in (
        clf.predict_mask,
        clf.conformalizer_.predict_mask,
        partial(predict_mask, pipe),
    ):
        mask = predict(lazy[features], sensitive_features=lazy.group)
        assert isinstance(mask, da.Array)
        assert_array_equal(
            mask.compute(), predict(local[features], sensitive_features=local.group)
        )


@pytest.mark.parametrize("groups", ["group", ["group", "label"]])
def test_metrics_add_up_over_partitions(frames, client, groups):
    local, lazy, features = frames
    clf = (
        clone(CLF)
        .set_params(sensitive_columns="site")
        .fit(local[features], local.label)
    )
    masks = [clf.predict_mask(frame[features]) for frame in (local, lazy)]
    for name in set(metrics.__all__) - {"set_metrics", "decisions_to_sets"}:
        metric, values = getattr(metrics, name), []
        for frame, mask in zip((local, lazy), masks, strict=True):
            params = {"labels": clf.classes_, "sample_weight": frame.weight}
            if "sensitive_features" in signature(metric).parameters:
                params["sensitive_features"] = frame[groups]
            values.append(metric(frame.label, mask, **params))
        assert values[1] == pytest.approx(values[0])


def test_lazy_sets_ignore_a_later_refit(frames):
    local, lazy, features = frames
    clf = FairConformalClassifier(GaussianNB()).fit(local[features], local.label)
    mask, expected = (clf.predict_mask(frame[features]) for frame in (lazy, local))
    clf.set_params(confidence_level=0.3).fit(local[features], local.label)
    assert_array_equal(mask.compute(), expected)


def test_inputs_that_cannot_be_paired_are_refused():
    mask = da.from_array(np.eye(4, dtype=bool), chunks=2)
    spellings = dd.from_pandas(pd.Series(["a", "a", "A", "A"]), npartitions=2)
    with pytest.raises(ValueError, match="same partitions"):
        metrics.set_size_difference(None, mask, sensitive_features=list("aabb"))
    with pytest.raises(ValueError, match="'A' and 'a'"):
        metrics.set_size_difference(None, mask, sensitive_features=spellings)
    with pytest.raises(ValueError, match="pass labels"):
        metrics.coverage_score(spellings, mask)


@pytest.fixture(params=["default", "cluster"])
def scheduler(request):
    """Dask picks its way to shuffle by the scheduler: on disk, or between workers."""
    if request.param == "cluster":
        request.getfixturevalue("client")
    method = {"default": "disk", "cluster": "p2p"}[request.param]
    assert get_default_shuffle_method() == method


@pytest.fixture(scope="module")
def stored(table, tmp_path_factory):
    """A fitted classifier, its features, and the rows in memory and on disk."""
    X, y, groups = table
    local = X.assign(label=y, group=groups, key=X.index * 7 % 40, weight=X.index % 3)
    path = tmp_path_factory.mktemp("rows")
    dd.from_pandas(local, npartitions=6).to_parquet(path)
    clf = clone(CLF).set_params(partition="by_group")
    return clf.fit(X, y, sensitive_features=groups), list(X), local, path


KEYS = pd.DataFrame({"key": range(40), "other": range(40)})
STEPS = {
    "read_parquet": lambda rows: rows,
    "merge": lambda rows: rows.merge(dd.from_pandas(KEYS, 4), on="key"),
    "shuffle": lambda rows: rows.shuffle("key"),
    "set_index": lambda rows: rows.set_index("key"),
    "sort_values": lambda rows: rows.sort_values("key"),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_columns_of_one_frame_stay_together(stored, scheduler, step):
    clf, features, local, path = stored
    results = []
    for rows in (local, step(dd.read_parquet(path))):
        mask = clf.predict_mask(rows[features], sensitive_features=rows.group)
        gap = metrics.coverage_difference(
            rows.label,
            mask[:, ::-1],
            sensitive_features=rows[["group", "site"]],
            sample_weight=rows.weight,
            labels=clf.classes_[::-1],
        )
        results.append((gap, sorted(np.asarray(mask).tolist())))
    assert results[1][0] == pytest.approx(results[0][0])
    assert results[1][1] == results[0][1]


def test_inputs_from_two_runs_of_a_shuffle_are_refused(stored, scheduler):
    clf, features, local, _ = stored
    rows = dd.from_pandas(local, npartitions=3).shuffle("key")
    score = partial(metrics.coverage_score, labels=clf.classes_)
    mask = clf.predict_mask(rows[features], sensitive_features=rows.group)
    with pytest.raises(ValueError, match="persist that frame first"):
        score(rows.label, mask.persist())
    with pytest.raises(ValueError, match="persist that frame first"):
        clf.predict_mask(rows[features].values, sensitive_features=rows.group)

    rows = rows.persist()
    mask = clf.predict_mask(rows[features], sensitive_features=rows.group).persist()
    expected = clf.predict_mask(local[features], sensitive_features=local.group)
    assert score(rows.label, mask) == pytest.approx(score(local.label, expected))


def test_the_same_index_in_another_order_is_refused(stored):
    clf, features, local, _ = stored
    rows = dd.from_pandas(local, npartitions=2)
    backwards = dd.from_pandas(local[::-1], npartitions=2, sort=False)
    sets = (rows[features[:4]] > 0).rename(
        columns=dict(zip("uvwx", clf.classes_, strict=True))
    )
    with pytest.raises(ValueError, match="different orders"):
        clf.predict_mask(rows[features], sensitive_features=backwards.group).compute()
    with pytest.raises(ValueError, match="different orders"):
        metrics.coverage_score(backwards.label, sets, labels=clf.classes_)


def test_calls_that_would_compute_each_input_apart_are_refused(stored):
    clf, features, local, _ = stored
    rows = dd.from_pandas(local, npartitions=2).shuffle("key")
    X, y, groups = rows[features], rows.label, rows.group
    mask = clf.predict_mask(local[features], sensitive_features=local.group)
    for call in (
        lambda: clone(clf).fit(X, y, sensitive_features=groups),
        lambda: clf.conformalize(X, y, sensitive_features=groups),
        lambda: clf.predict_mask(local[features], sensitive_features=groups),
        lambda: metrics.coverage_score(y, mask),
        lambda: audit(local.label, mask, sensitive_features=[groups, rows.site]),
    ):
        with pytest.raises(TypeError, match="once, on the whole frame"):
            call()


def test_arrays_are_read_by_whole_rows():
    proba, y, groups = draw(np.random.default_rng(0), 300)
    clf = calibrate(proba, y, groups, partition="by_group")
    lazy = clf.predict_mask(
        da.from_array(proba, (100, 2)), sensitive_features=da.from_array(groups, 100)
    )
    mask = clf.predict_mask(proba, sensitive_features=groups)
    assert_array_equal(lazy.compute(), mask)
    score = partial(metrics.coverage_score, y_pred=lazy, labels=clf.classes_)
    assert score(da.from_array(y, 100)) == covered(mask, y).mean()
    with pytest.raises(ValueError, match="hold different rows"):
        score(da.from_array(y, 101))


@pytest.mark.parametrize("columns", ["dose", ["dose", "site"]])
def test_many_float_categories_are_groups_as_in_pandas(columns):
    rows = np.arange(300)
    frame = pd.DataFrame({"a": True, "b": rows % 7 == 0, "site": rows % 4 == 0})
    frame["dose"] = pd.Categorical(rows % 30 / 10)
    local, lazy = (
        metrics.set_size_difference(None, f[["a", "b"]], sensitive_features=f[columns])
        for f in (frame, dd.from_pandas(frame, npartitions=3))
    )
    assert lazy == pytest.approx(local)
