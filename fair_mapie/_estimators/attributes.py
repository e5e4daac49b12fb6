"""Read the protected attributes that a partition needs."""

from fair_mapie._inputs import Groups, choose_groups, encode_groups
from fair_mapie._inputs.groups import check_answered, warn_of_missing
from fair_mapie._typing import Data
from fair_mapie.partitions import BasePartition
from fair_mapie.partitions._base import intersects, is_blind


def read_attributes(
    partition: BasePartition,
    n_rows: int,
    sensitive_features: Data,
    X: Data = None,
    sensitive_columns: Data = None,
) -> Groups | None:
    """Encode the groups for calibration, if the partition uses them."""
    if not partition.uses_groups:
        return None
    features = choose_groups(X, sensitive_features, sensitive_columns)
    groups = encode_attributes(partition, n_rows, features)
    check_attributes(groups, intersects(partition))
    warn_of_missing(groups, intersects(partition))
    return groups


def check_attributes(groups: Groups, intersect: bool) -> None:
    """Refuse attributes that make no groups, or one for nearly every row."""
    check_answered(groups, intersect)
    for attribute in [groups] if intersect else groups.apart():
        attribute.check_not_identifier()


def encode_attributes(partition: BasePartition, n_rows: int, features: Data) -> Groups:
    """Encode the groups that a partition needs, or say how to pass them."""
    if features is not None:
        return encode_groups(features, n_rows, allow_missing=True)
    when = "" if is_blind(partition) else ", and at prediction"
    message = (
        f"The partition {partition!r} needs each row's group in fit or "
        f"conformalize{when}. Pass sensitive_features, or give "
        "FairConformalClassifier its sensitive_columns and fit again."
    )
    if partition.get_params().get("blind") is False:
        message += " With blind=True, prediction needs no groups."
    raise ValueError(message)
