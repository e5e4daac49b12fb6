"""From what users pass as `partition` to a partition."""

from sklearn.base import clone

from fair_mapie._inputs.parameters import check_option
from fair_mapie.partitions._backward import Backward
from fair_mapie.partitions._base import BasePartition
from fair_mapie.partitions._by_group import ByGroup
from fair_mapie.partitions._by_label import ByGroupAndLabel, ByLabel
from fair_mapie.partitions._clustered import GroupClustered, LabelClustered
from fair_mapie.partitions._decide.partition import DecideOrDefer
from fair_mapie.partitions._equal_size.partition import EqualSetSize
from fair_mapie.partitions._marginal import Marginal

_ALIASES: dict[str, type[BasePartition]] = {
    "marginal": Marginal,
    "by_group": ByGroup,
    "by_label": ByLabel,
    "by_group_and_label": ByGroupAndLabel,
    "label_clustered": LabelClustered,
    "group_clustered": GroupClustered,
    "backward": Backward,
    "equal_set_size": EqualSetSize,
    "decide_or_defer": DecideOrDefer,
}


def resolve_partition(partition: object) -> BasePartition:
    """Return an unfitted partition that shares no state with the argument."""
    if isinstance(partition, BasePartition):
        return clone(partition)
    if not isinstance(partition, str):
        raise TypeError(
            "partition must be a name such as 'by_group', or an instance of "
            f"BasePartition such as ByGroup(); got {partition!r}."
        )
    check_option(partition, "partition", _ALIASES)
    return _ALIASES[partition]()
