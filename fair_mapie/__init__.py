"""Conformal prediction sets that are fair in their effects."""

from fair_mapie._cutoffs.table import Cutoffs
from fair_mapie._estimators.classifier import FairConformalClassifier
from fair_mapie._estimators.split_conformal import FairSplitConformalClassifier
from fair_mapie._models.precomputed import PrecomputedProbabilities
from fair_mapie.model_selection._pipelines import (
    conformalize,
    predict_label_lists,
    predict_mask,
)

__version__ = "0.4.0"

__all__ = [
    "Cutoffs",
    "FairConformalClassifier",
    "FairSplitConformalClassifier",
    "PrecomputedProbabilities",
    "conformalize",
    "predict_label_lists",
    "predict_mask",
]
