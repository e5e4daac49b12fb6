import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import (
    RFE,
    SelectFromModel,
    SelectKBest,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier

from fair_mapie import (
    FairConformalClassifier,
    conformalize,
    predict_label_lists,
    predict_mask,
)
from fair_mapie.metrics import coverage_score
from fair_mapie.model_selection import make_set_scorer
from tests.helpers import coverage_margin

CLF = FairConformalClassifier(
    GaussianNB(), "by_group", conformity_score="aps", random_state=0
)
TREE = DecisionTreeClassifier(random_state=0)


def scaled(last):
    return make_pipeline(StandardScaler(), last)


def searched(estimator):
    return GridSearchCV(estimator, {}, scoring=make_set_scorer(coverage_score), cv=2)


WRAPPERS = {
    "pipeline": lambda: scaled(CLF),
    "nested last": lambda: make_pipeline(scaled(make_pipeline(CLF))),
    "nested first": lambda: make_pipeline(make_pipeline(StandardScaler()), CLF),
    "passthrough": lambda: Pipeline(
        [("a", "passthrough"), ("b", None), ("c", scaled(CLF))]
    ),
    "search outside": lambda: searched(scaled(CLF)),
    "search inside": lambda: scaled(searched(CLF)),
}


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("build", WRAPPERS.values(), ids=WRAPPERS)
def test_the_helpers_reach_through(table, routing, build, frozen):
    X, y, groups = table
    estimator = clone(build()).fit(X[99:], y[99:], sensitive_features=groups[99:])
    estimator = FrozenEstimator(estimator) if frozen else estimator
    Z = StandardScaler().fit(X[99:]).transform(X)
    plain = clone(CLF).fit(Z[99:], y[99:], sensitive_features=groups[99:])
    for _ in range(2):
        assert_array_equal(
            predict_mask(estimator, X, sensitive_features=groups),
            plain.predict_mask(Z, sensitive_features=groups),
        )
        assert predict_label_lists(
            estimator, X, sensitive_features=groups
        ) == plain.predict_label_lists(Z, sensitive_features=groups)
        plain.conformalize(Z[:99], y[:99], sensitive_features=groups[:99])
        assert (
            conformalize(estimator, X[:99], y[:99], sensitive_features=groups[:99])
            is estimator
        )


class ShiftByGroup(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.shift_ = 5
        return self

    def fit_transform(self, X, y=None, group=None):
        return self.fit(X).transform(X, group)

    def transform(self, X, group=None):
        return np.asarray(X) + self.shift_ * np.asarray(group == "b")[:, None]


@pytest.mark.parametrize("nest", [lambda step: step, make_pipeline])
def test_a_transformer_gets_the_groups_that_it_requests(table, routing, nest):
    X, y, groups = table
    step = ShiftByGroup().set_transform_request(group="sensitive_features")
    pipe = make_pipeline(nest(step), clone(CLF))
    pipe.fit(X[:700], y[:700], sensitive_features=groups[:700])
    conformalize(pipe, X[700:], y[700:], sensitive_features=groups[700:])
    assert_array_equal(
        predict_mask(pipe, X, sensitive_features=groups),
        pipe[-1].predict_mask(step.transform(X, groups), sensitive_features=groups),
    )


def assert_refused_until_conformalized(pipe, table, name):
    X, y, _ = table
    pipe.fit(X[:500], y[:500])
    with pytest.raises(ValueError, match="rows that fit didn't get"):
        conformalize(pipe, X[:500], y[:500])
    with pytest.raises(ValueError, match=f"{name}.*inside the estimator"):
        predict_mask(pipe, X)
    with pytest.raises(ValueError, match=name):
        make_set_scorer(coverage_score)(pipe, X, y)
    mask = predict_mask(conformalize(pipe, X[500:1000], y[500:1000]), X[1000:])
    assert coverage_score(y[1000:], mask) > 0.9 - coverage_margin(0.9, 500, 500)
    with pytest.raises(ValueError, match=name):
        predict_mask(pipe.fit(X, y), X)


class ClassMeans(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.means_ = X.groupby(y).mean()
        return self

    def transform(self, X):
        return X @ self.means_.T


class LearnsInFitTransform(TransformerMixin, BaseEstimator):
    def transform(self, X):
        return X @ self.means_.T

    def fit(self, X, y=None):
        return self

    def fit_transform(self, *args):
        self.means_ = args[0].groupby(args[1]).mean()
        return self.transform(args[0])


class ForwardingScaler(StandardScaler):
    pass


class DecoratedSelector(SelectKBest):
    def fit(*args):
        return SelectKBest.fit(*args)


class PLSSVDOnCodes(PLSSVD):
    def fit_transform(self, X, y):
        return self.fit(X, y.str.get_dummies()).transform(X)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (LearnsInFitTransform(), "LearnsInFitTransform"),
        (ClassMeans(), "ClassMeans"),
        (SelectKBest(k=3), "SelectKBest"),
        (RFE(TREE), "RFE"),
        (SelectFromModel(TREE), "SelectFromModel"),
        (PCA(3), "PCA"),
        (PLSSVDOnCodes(), "PLSSVDOnCodes"),
        (ForwardingScaler(), "ForwardingScaler"),
        (DecoratedSelector(k=3), "DecoratedSelector"),
        (make_column_transformer(("drop", [0]), remainder=PCA(3)), "PCA"),
        (LinearDiscriminantAnalysis(), "LinearDiscriminantAnalysis"),
        (make_column_transformer((TargetEncoder(), ["site"])), "TargetEncoder"),
        (make_union(Normalizer(), make_pipeline(SelectKBest(k=2))), "SelectKBest"),
    ],
)
def test_other_steps_are_refused(table, step, name):
    pipe = make_pipeline(step, FairConformalClassifier(GaussianNB(), random_state=0))
    assert_refused_until_conformalized(pipe, table, name)


def test_samplers_are_refused(table):
    from imblearn import over_sampling, pipeline

    pipe = pipeline.make_pipeline(
        over_sampling.RandomOverSampler(random_state=0),
        FairConformalClassifier(GaussianNB(), random_state=0),
    )
    assert_refused_until_conformalized(pipe, table, "RandomOverSampler")


def test_listed_and_frozen_steps_pass(table):
    X, y, _ = table
    pipe = make_pipeline(
        FrozenEstimator(SelectKBest(k=5).fit(X[:500], y[:500])),
        make_column_transformer((SimpleImputer(), [0]), remainder=StandardScaler()),
        make_union(Normalizer(), FunctionTransformer()),
        FairConformalClassifier(GaussianNB()),
    )
    assert predict_mask(pipe.fit(X[500:], y[500:]), X).shape == (1500, 4)


def test_other_estimators_and_shuffled_groups_are_refused(table, routing):
    X, y, groups = table
    with pytest.raises(TypeError, match="found GaussianNB"):
        predict_mask(scaled(GaussianNB()).fit(X, y), X)
    pipe = scaled(clone(CLF)).fit(X, y, sensitive_features=groups)
    with pytest.raises(ValueError, match="different orders"):
        predict_mask(pipe, X, sensitive_features=groups[::-1])
