"""From what users pass as `conformity_score`, MAPIE's objects included, to a score."""

from copy import deepcopy
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from mapie import conformity_scores as mapie_scores
from sklearn.base import clone

from fair_mapie._inputs.parameters import check_option
from fair_mapie._typing import Data, Floats, Seed
from fair_mapie.conformity_scores._adaptive import APS, RAPS, SAPS, TopK
from fair_mapie.conformity_scores._base import BaseScore
from fair_mapie.conformity_scores._lac import LAC
from fair_mapie.conformity_scores._ordinal import Ordinal
from fair_mapie.conformity_scores._singleton import SingletonOptimized

_ALIASES: dict[str, type[BaseScore]] = {
    "lac": LAC,
    "aps": APS,
    "raps": RAPS,
    "saps": SAPS,
    "top_k": TopK,
    "ordinal": Ordinal,
    "singleton": SingletonOptimized,
}
# Keyed by the method, so that a subclass with scores of its own is not translated.
_MAPIE_NAMES = {
    mapie_scores.LACConformityScore.get_conformity_scores: "lac",
    mapie_scores.APSConformityScore.get_conformity_scores: "aps",
    mapie_scores.RAPSConformityScore.get_conformity_scores: "raps",
    mapie_scores.TopKConformityScore.get_conformity_scores: "top_k",
    mapie_scores.NaiveConformityScore.get_conformity_scores: "naive",
}


class MapieScore(BaseScore):
    """A user's MAPIE score, asked once for each label."""

    def __init__(self, mapie_score: Any) -> None:
        self.mapie_score = mapie_score

    def fit(self, *, classes: Data = None, random_state: Seed = None) -> Self:
        self.classes_ = np.asarray(classes)
        self.mapie_score_ = deepcopy(self.mapie_score)
        self.mapie_score_.set_external_attributes(
            classes=self.classes_, random_state=random_state
        )
        return self

    def score_labels(self, proba: Floats) -> Floats:
        scores = np.empty(proba.shape)
        for column in range(proba.shape[1]):
            y = np.full(len(proba), column)
            scores[:, column] = np.ravel(
                self.mapie_score_.get_conformity_scores(
                    self.classes_[y], proba.copy(), y_enc=y
                )
            )
        return scores


def resolve_score(score: object) -> BaseScore:
    """Return an unfitted score that shares no state with the argument."""
    if isinstance(score, BaseScore):
        return clone(score)
    if isinstance(score, mapie_scores.BaseClassificationScore):
        method = type(score).get_conformity_scores
        if method not in _MAPIE_NAMES:
            return MapieScore(score)
        _check_builds_no_sets(type(score))
        score = _MAPIE_NAMES[method]
    if not isinstance(score, str):
        raise TypeError(
            "conformity_score must be a name such as 'lac', an instance of BaseScore, "
            f"or an instance of MAPIE's BaseClassificationScore; got {score!r}."
        )
    if score == "naive":
        raise ValueError(
            "conformity_score can't be MAPIE's NaiveConformityScore: it has no scores "
            "to calibrate, and so no coverage guarantee. Use 'aps'."
        )
    check_option(score, "conformity_score", _ALIASES)
    return _ALIASES[score]()


def fit_score(
    score: BaseScore, classes: Data, order: list[Any] | None, seed: int
) -> BaseScore:
    """Return a fitted copy, or refuse a `fit` that expects the calibration rows."""
    if order is not None and set(classes) <= set(order):
        classes = pd.Categorical(classes, categories=order, ordered=True)
    try:
        signature(score.fit).bind(classes=classes, random_state=seed)
    except TypeError as error:
        raise TypeError(
            f"conformity_score {type(score).__name__} must define fit(self, *, "
            "classes=None, random_state=None). A score gets no rows: to learn from "
            "them, return a Transform from a partition's learn."
        ) from error
    return clone(score).fit(classes=classes, random_state=seed)


def _check_builds_no_sets(kind: type) -> None:
    """Refuse a subclass whose only changes are to methods that we never call."""
    changed: list[str] = []
    for cls in kind.__mro__:
        if not cls.__module__.startswith("mapie."):
            changed += [n for n in vars(cls) if n.startswith(("get_", "predict_"))]
    if changed:
        raise ValueError(
            f"conformity_score {kind.__name__} overrides {', '.join(changed)}, but not "
            "get_conformity_scores. Here the partition builds the sets, so that change "
            "would be ignored. Express it in get_conformity_scores, or in a BaseScore."
        )


def to_mapie_score(score: BaseScore) -> Any:
    """Return MAPIE's counterpart of a score, or its default if it has none."""
    if isinstance(score, MapieScore):
        return score.mapie_score
    names = {_ALIASES.get(name): name for name in _MAPIE_NAMES.values()}
    return names.get(type(score), "lac")


def includes_last_label(score: BaseScore, params: dict[str, Any]) -> bool:
    """Read MAPIE's `conformity_score_params`."""
    for name in params:
        check_option(name, "A key of conformity_score_params", ["include_last_label"])
    include = params.get("include_last_label", "randomized")
    # MAPIE ignores the setting for these two, so programs pass it with any score.
    if include is False and isinstance(score, LAC | TopK):
        return False
    if include not in (True, "randomized"):
        raise ValueError(
            f"include_last_label must be 'randomized' or True; got {include!r}. "
            "Leaving the last label out would cover less than the confidence level."
        )
    return include != "randomized"
