"""Which steps may see the calibration rows without voiding the guarantee."""

from collections.abc import Iterator
from typing import Any

from sklearn import feature_extraction, impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import text
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

# These tame the outliers of the calibration rows, but not those of new rows.
SPREAD_SCALERS = {
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.StandardScaler,
}
# A calibration row's own rare words count in its norm, and a new row's are dropped.
_VOCABULARIES = {
    feature_extraction.DictVectorizer,
    preprocessing.OneHotEncoder,
    text.CountVectorizer,
    text.TfidfVectorizer,
}
_NORMS = {preprocessing.Normalizer, text.TfidfTransformer, text.TfidfVectorizer}
# In simulation, either kind loses up to a tenth of this share in coverage.
MAX_DOMINANT_SHARE = 0.05
# Each learns at most a few numbers for each column, and none reads the labels. The
# tests simulate them all on wide data. A subclass may do anything, so types must match.
SAFE_STEPS = SPREAD_SCALERS | {
    preprocessing.Binarizer,
    preprocessing.FunctionTransformer,
    preprocessing.Normalizer,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
    preprocessing.RobustScaler,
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
    """Return the name of the first step that isn't known to be safe."""
    return next(
        (kind.__name__ for kind in _kinds(steps) if kind not in SAFE_STEPS), None
    )


def check_no_leakage(steps: list[Any], model: Any, dominant_share: float) -> None:
    """Refuse steps that were fitted on the calibration rows, unless they are safe."""
    name, cause = find_unsafe_step(steps), ""
    kinds = list(_kinds(steps))
    if name is None and kinds and dominant_share > MAX_DOMINANT_SHARE:
        normalizes = not _NORMS.isdisjoint(
            [*kinds, *map(type, model.get_params().values())]
        )
        risky = SPREAD_SCALERS | (_VOCABULARIES if normalizes else set())
        name = next((kind.__name__ for kind in kinds if kind in risky), None)
        cause = (
            f" and {dominant_share:.0%} of the rows have a column nearly to themselves,"
        )
    if name is not None:
        raise ValueError(
            f"The Pipeline's {name} was fitted on all rows of X, the calibration rows "
            f"too,{cause} so the sets may cover far less than they claim. Put the "
            "Pipeline inside the estimator: "
            f"FairConformalClassifier(make_pipeline({name}(...), model)). Or call "
            "fair_mapie.conformalize(pipeline, X_new, y_new) on rows that it hasn't "
            "seen."
        )


def check_people_arrived(searches: list[Any]) -> None:
    """Refuse a search that splits by people, around an estimator that didn't."""
    for search in searches:
        if get_routing_for_object(getattr(search, "cv", None)).consumes(
            "split", ["groups"]
        ):
            raise ValueError(
                f"The search splits by groups, with {type(search.cv).__name__}, but "
                "the estimator never got them. It calibrated on people whom its model "
                "knew, and would cover new people too little. Call "
                "sklearn.set_config(enable_metadata_routing=True), and fit again."
            )


def _kinds(steps: list[Any]) -> Iterator[type]:
    """Yield the types of the steps that were fitted, at any depth."""
    for step in steps:
        if (kind := type(step)) in _PARTS:
            yield from _kinds([part[1] for part in getattr(step, _PARTS[kind])])
        elif not isinstance(step, FrozenEstimator | str | None):
            yield kind
