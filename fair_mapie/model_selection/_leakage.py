"""Refuse the Pipelines and searches around an estimator that void its guarantee."""

from typing import Any

from sklearn.utils.metadata_routing import get_routing_for_object

from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.splitting import follows_time
from fair_mapie.model_selection._steps import (
    count_rows_needed,
    find_unlisted_step,
    single_steps,
)


def check_steps(steps: list[Any], n_rows: int) -> None:
    """Refuse steps that may have learned too much from the calibration rows."""
    unlisted = find_unlisted_step(steps)
    if unlisted is not None:
        raise _step_error(unlisted, "")
    for step in steps:
        needed = count_rows_needed(step)
        if n_rows < needed:
            widest = max(single_steps([step]), key=count_rows_needed)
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
