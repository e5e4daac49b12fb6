"""Partitions: which calibration rows set the threshold of which label and row."""

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.table import ScoreTable
from fair_mapie._core.targets import Quantiles, Target
from fair_mapie._core.transform import Transform
from fair_mapie.partitions._backward import Backward
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._by_group import ByGroup
from fair_mapie.partitions._by_label import ByGroupAndLabel, ByLabel
from fair_mapie.partitions._clustered import GroupClustered, LabelClustered
from fair_mapie.partitions._decide.partition import DecideOrDefer
from fair_mapie.partitions._equal_size.partition import EqualSetSize
from fair_mapie.partitions._marginal import Marginal

__all__ = [
    "Backward",
    "BasePartition",
    "ByGroup",
    "ByGroupAndLabel",
    "ByLabel",
    "Calibration",
    "DecideOrDefer",
    "EqualSetSize",
    "GroupClustered",
    "LabelClustered",
    "Marginal",
    "Quantiles",
    "ScoreTable",
    "Target",
    "Transform",
]
