"""Conformity scores: how implausible the model finds each label of a row."""

from fair_mapie.conformity_scores._base import BaseScore
from fair_mapie.conformity_scores._lac import LAC
from fair_mapie.conformity_scores._ordinal import Ordinal
from fair_mapie.conformity_scores._ranked import APS, RAPS, SAPS, TopK
from fair_mapie.conformity_scores._singleton import SingletonOptimized

__all__ = [
    "APS",
    "LAC",
    "RAPS",
    "SAPS",
    "BaseScore",
    "Ordinal",
    "SingletonOptimized",
    "TopK",
]
