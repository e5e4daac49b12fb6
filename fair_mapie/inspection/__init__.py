"""Audit, explain and plot the gaps between groups."""

from fair_mapie.inspection._audit import Audit, audit
from fair_mapie.inspection._decomposition import (
    GapDecomposition,
    decompose_set_size_gap,
)
from fair_mapie.inspection._decomposition_display import GapDecompositionDisplay
from fair_mapie.inspection._group_displays import (
    GroupMetricsDisplay,
    SetSizeDistributionDisplay,
)
from fair_mapie.inspection._label_display import LabelMetricsDisplay
from fair_mapie.inspection._trade_off_display import TradeOffDisplay

__all__ = [
    "Audit",
    "GapDecomposition",
    "GapDecompositionDisplay",
    "GroupMetricsDisplay",
    "LabelMetricsDisplay",
    "SetSizeDistributionDisplay",
    "TradeOffDisplay",
    "audit",
    "decompose_set_size_gap",
]
