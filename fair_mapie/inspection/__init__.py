"""Audit, explain and plot the gaps between groups."""

# Each of these uses only those before it: _statistics, _plots, _report, _audit.
from fair_mapie.inspection._audit import Audit, audit
from fair_mapie.inspection._plots.decomposition import GapDecompositionDisplay
from fair_mapie.inspection._plots.deferral import DeferralDisplay
from fair_mapie.inspection._plots.groups import GroupMetricsDisplay
from fair_mapie.inspection._plots.labels import LabelMetricsDisplay
from fair_mapie.inspection._plots.set_sizes import SetSizeDistributionDisplay
from fair_mapie.inspection._plots.trade_off import TradeOffDisplay
from fair_mapie.inspection._statistics.decomposition import (
    GapDecomposition,
    decompose_set_size_gap,
)

__all__ = [
    "Audit",
    "DeferralDisplay",
    "GapDecomposition",
    "GapDecompositionDisplay",
    "GroupMetricsDisplay",
    "LabelMetricsDisplay",
    "SetSizeDistributionDisplay",
    "TradeOffDisplay",
    "audit",
    "decompose_set_size_gap",
]
