"""Turn what users hold into arrays, or say why it can't be done."""

from fair_mapie._inputs.columns import check_aligned, describe_key, preview, read_column
from fair_mapie._inputs.groups import Groups, encode_groups, select_columns
from fair_mapie._inputs.labels import check_classes, encode_labels
from fair_mapie._inputs.parameters import (
    check_levels,
    check_option,
    check_real,
    make_generator,
)
from fair_mapie._inputs.probabilities import read_probabilities, row_blocks
from fair_mapie._inputs.sets import count_labels, read_sets, read_truth_and_sets

__all__ = [
    "Groups",
    "check_aligned",
    "check_classes",
    "check_levels",
    "check_option",
    "check_real",
    "count_labels",
    "describe_key",
    "encode_groups",
    "encode_labels",
    "make_generator",
    "preview",
    "read_column",
    "read_probabilities",
    "read_sets",
    "read_truth_and_sets",
    "row_blocks",
    "select_columns",
]
