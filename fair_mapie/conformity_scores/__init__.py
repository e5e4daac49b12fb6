"""Conformity scores: how implausible the model finds each label of a row.

The score decides which rows get the larger sets. Any score works with any partition,
except that ``Backward`` always takes the most probable labels, and so refuses
``"ordinal"``, and ``DecideOrDefer`` reads the probabilities alone. With two classes,
keep the default, ``"lac"``: a randomized score can leave a small risk undecided and
accept a larger one.
"""

from fair_mapie.conformity_scores._adaptive import APS, RAPS, SAPS, TopK
from fair_mapie.conformity_scores._base import BaseScore
from fair_mapie.conformity_scores._lac import LAC
from fair_mapie.conformity_scores._ordinal import Ordinal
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
