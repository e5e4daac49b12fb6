"""Choose a conformal method by its fairness."""

from fair_mapie.model_selection._compare import compare_partitions
from fair_mapie.model_selection._refit import SelectFairest
from fair_mapie.model_selection._scorers import (
    SetScorer,
    fairness_scorers,
    make_set_scorer,
)

__all__ = [
    "SelectFairest",
    "SetScorer",
    "compare_partitions",
    "fairness_scorers",
    "make_set_scorer",
]
