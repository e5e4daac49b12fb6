"""Audit, explain and plot the gaps between groups."""

from fair_mapie.inspection._audit import Audit, audit
from fair_mapie.inspection._decomposition import (
    GapDecomposition,
    decompose_set_size_gap,
)
from fair_mapie.inspection._monitor import MonitorDisplay, monitor
from fair_mapie.inspection._plots.changes import ChangeDisplay
from fair_mapie.inspection._plots.decomposition import GapDecompositionDisplay
from fair_mapie.inspection._plots.deferral import DeferralDisplay
from fair_mapie.inspection._plots.tables import (
    GroupMetricsDisplay,
    LabelMetricsDisplay,
    SetSizeDistributionDisplay,
)
from fair_mapie.inspection._plots.trade_off import TradeOffDisplay

__all__ = [
    "Audit",
    "ChangeDisplay",
    "DeferralDisplay",
    "GapDecomposition",
    "GapDecompositionDisplay",
    "GroupMetricsDisplay",
    "LabelMetricsDisplay",
    "MonitorDisplay",
    "SetSizeDistributionDisplay",
    "TradeOffDisplay",
    "audit",
    "decompose_set_size_gap",
    "monitor",
]
