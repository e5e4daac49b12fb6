"""Which steps may see the calibration rows without voiding the guarantee."""

from typing import Any

from sklearn import feature_extraction, impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import text
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

# Each learns at most a few numbers for each column, and none reads the labels. The
# tests simulate them all on wide data. A subclass may do anything, so types must match.
SAFE_STEPS = {
    preprocessing.Binarizer,
    preprocessing.FunctionTransformer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.Normalizer,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    impute.MissingIndicator,
    impute.SimpleImputer,
    feature_extraction.DictVectorizer,
    feature_extraction.FeatureHasher,
    text.CountVectorizer,
    text.HashingVectorizer,
    text.TfidfTransformer,
    text.TfidfVectorizer,
}
_PARTS = {
    Pipeline: "steps",
    FeatureUnion: "transformer_list",
    ColumnTransformer: "transformers_",
}


def find_unsafe_step(steps: list[Any]) -> str | None:
    """Return the name of the first step, at any depth, that isn't known to be safe."""
    for step in steps:
        if (kind := type(step)) in _PARTS:
            if name := find_unsafe_step(
                [part[1] for part in getattr(step, _PARTS[kind])]
            ):
                return name
        elif kind not in SAFE_STEPS and not isinstance(
            step, FrozenEstimator | str | None
        ):
            return kind.__name__
    return None


def check_no_leakage(steps: list[Any]) -> None:
    """Refuse steps that were fitted on the calibration rows, unless they are safe."""
    if name := find_unsafe_step(steps):
        raise ValueError(
            f"The Pipeline's {name} was fitted on all rows of X, the calibration "
            "rows too, so the sets may cover far less than they claim. Put the "
            "Pipeline inside the estimator: "
            f"FairConformalClassifier(make_pipeline({name}(...), model)). Or call "
            "fair_mapie.conformalize(pipeline, X_new, y_new) on rows that it hasn't "
            "seen."
        )
