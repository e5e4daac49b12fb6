"""Refuse the Pipelines and searches around an estimator that void its guarantee."""

from collections.abc import Iterator
from typing import Any

from sklearn import feature_extraction, impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import text
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.splitting import follows_time

# A subclass may do anything, so a step's type must be on these lists itself.
STATELESS_STEPS = {
    preprocessing.Binarizer,
    preprocessing.FunctionTransformer,
    preprocessing.Normalizer,
    preprocessing.PolynomialFeatures,
    feature_extraction.FeatureHasher,
    text.HashingVectorizer,
}
# These learn a few numbers for each column, and none reads the labels. At worst, one
# row decides a column: its rare word makes it, or its outlier sets the scale. So the
# share of such rows is at most one over the rows for each column.
ROWS_PER_COLUMN = {
    # One row always sets their scale. On heavy tails, ten rows lost 0.016 of coverage.
    preprocessing.MaxAbsScaler: 20,
    preprocessing.MinMaxScaler: 20,
    preprocessing.OneHotEncoder: 10,
    preprocessing.OrdinalEncoder: 10,
    preprocessing.RobustScaler: 10,
    preprocessing.StandardScaler: 10,
    impute.MissingIndicator: 10,
    impute.SimpleImputer: 10,
    feature_extraction.DictVectorizer: 10,
    text.CountVectorizer: 10,
    text.TfidfTransformer: 10,
    text.TfidfVectorizer: 10,
}


def check_steps(steps: list[Any], n_rows: int) -> None:
    """Refuse steps that may have learned too much from the calibration rows."""
    unlisted = find_unlisted_step(steps)
    if unlisted is not None:
        raise _step_error(unlisted, "")
    for step in steps:
        needed = _count_rows_needed(step)
        if n_rows < needed:
            widest = max(_single_steps([step]), key=_count_rows_needed)
            raise _step_error(
                widest,
                f" With so many columns that is safe only from {needed:,} rows on, "
                f"and fit got {n_rows:,}.",
            )


def _step_error(step: Any, detail: str) -> ValueError:
    name = type(step).__name__
    return ValueError(
        f"The Pipeline's {name} was fitted on all rows of X, the calibration rows "
        f"too, so the sets may cover far less than they claim.{detail} Put the "
        "Pipeline inside the estimator: "
        f"FairConformalClassifier(make_pipeline({name}(...), model)). Or call "
        "fair_mapie.conformalize(pipeline, X_new, y_new) on rows that it hasn't seen."
    )


def find_unlisted_step(steps: list[Any]) -> Any | None:
    """Return the first step, at any depth, that is on neither list."""
    for step in _single_steps(steps):
        if type(step) not in STATELESS_STEPS and type(step) not in ROWS_PER_COLUMN:
            return step
    return None


def _single_steps(steps: list[Any]) -> Iterator[Any]:
    """Yield the steps that were fitted, with every composite taken apart."""
    for step in steps:
        parts = _parts(step)
        if parts is None:
            yield step
        else:
            yield from _single_steps(parts)


def _count_rows_needed(step: Any) -> int:
    """Return the rows that a listed step needs, or a composite of listed steps."""
    parts = _parts(step)
    if parts is not None:
        needs = [_count_rows_needed(part) for part in parts]
        # A Pipeline's steps hand on the same columns. Other parts put out their own.
        return max(needs, default=0) if type(step) is Pipeline else sum(needs)
    if _learns_nothing(step):
        return 0
    return ROWS_PER_COLUMN[type(step)] * _count_columns(step)


def _parts(step: Any) -> list[Any] | None:
    """Return the parts of a step that were fitted, or None if it is a single step."""
    if isinstance(step, FrozenEstimator | str | None):
        return []
    if type(step) is Pipeline:
        return [part for _, part in step.steps]
    if type(step) is FeatureUnion:
        return [part for _, part in step.transformer_list]
    if type(step) is ColumnTransformer:
        # A part that was given no columns stays unfitted, and puts out none.
        outputs = step.output_indices_
        return [
            part
            for name, part, _ in step.transformers_
            if outputs[name].stop > outputs[name].start
        ]
    return None


def _learns_nothing(step: Any) -> bool:
    """Tell whether the step's settings alone say what it does to a row."""
    match step:
        case text.TfidfVectorizer():
            return step.vocabulary is not None and not step.use_idf
        case text.CountVectorizer():
            return step.vocabulary is not None
        case text.TfidfTransformer():
            return not step.use_idf
        case preprocessing.OneHotEncoder() | preprocessing.OrdinalEncoder():
            is_given = not isinstance(step.categories, str)
            pools = step.min_frequency is not None or step.max_categories is not None
            return is_given and not pools
        case preprocessing.StandardScaler():
            return not step.with_mean and not step.with_std
        case preprocessing.RobustScaler():
            return not step.with_centering and not step.with_scaling
        case impute.MissingIndicator():
            return step.features == "all"
        case impute.SimpleImputer():
            keeps_columns = step.keep_empty_features and not step.add_indicator
            return step.strategy == "constant" and keeps_columns
    return type(step) in STATELESS_STEPS


def _count_columns(step: Any) -> int:
    """Return the number of columns that a fitted step puts out."""
    # Every prediction asks, and naming the columns of a vocabulary would sort it.
    if hasattr(step, "vocabulary_"):
        return len(step.vocabulary_)
    if type(step) is preprocessing.OneHotEncoder and step.handle_unknown == "ignore":
        # Pooling rare categories saves nothing: calibration rows would be marked in
        # the pooled column, and new rows with an unseen category would not.
        return sum(len(categories) for categories in step.categories_)
    return len(step.get_feature_names_out())


def check_search(search: Any, fingerprint: Fingerprint) -> None:
    """Refuse a search that splits by people or time, around a fit that didn't."""
    cv = getattr(search, "cv", None)
    splits_by_people = get_routing_for_object(cv).consumes("split", ["groups"])
    if splits_by_people and not fingerprint.has_people:
        raise ValueError(
            f"The search splits by groups, with {type(cv).__name__}, but the "
            "estimator never got them. It calibrated on people whom its model "
            "knew, and would cover new people too little. Call "
            "sklearn.set_config(enable_metadata_routing=True), and fit again."
        )
    if not fingerprint.in_time_order and follows_time(cv):
        raise ValueError(
            "The search splits by time, but the estimator didn't. It calibrated on "
            "rows whose neighbours in time its model knew, and would cover later rows "
            "too little. Give the estimator a splitter too, and fit again: "
            "FairConformalClassifier(model, cv=TimeSeriesSplit())."
        )
