"""From what users pass as `conformity_score`, MAPIE's objects included, to a score."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from mapie import conformity_scores as mapie_scores
from sklearn.base import clone

from fair_mapie._inputs import check_option
from fair_mapie._typing import Data, Floats, Seed
from fair_mapie.conformity_scores._base import BaseScore
from fair_mapie.conformity_scores._lac import LAC
from fair_mapie.conformity_scores._ranked import APS, RAPS, SAPS, TopK

_ALIASES = {"lac": LAC, "aps": APS, "raps": RAPS, "saps": SAPS, "top_k": TopK}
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

    def fit(self, classes: Data = None, random_state: Seed = None) -> Self:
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
