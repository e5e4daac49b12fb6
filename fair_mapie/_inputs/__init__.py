"""Turn what users hold into arrays, or say why it can't be done."""

from fair_mapie._inputs.blocks import check_row_by_row as check_row_by_row
from fair_mapie._inputs.blocks import row_blocks as row_blocks
from fair_mapie._inputs.blocks import top_columns as top_columns
from fair_mapie._inputs.columns import check_aligned as check_aligned
from fair_mapie._inputs.columns import check_spellings as check_spellings
from fair_mapie._inputs.columns import describe_key as describe_key
from fair_mapie._inputs.columns import factorize as factorize
from fair_mapie._inputs.columns import preview as preview
from fair_mapie._inputs.columns import read_column as read_column
from fair_mapie._inputs.columns import to_list as to_list
from fair_mapie._inputs.containers import as_array as as_array
from fair_mapie._inputs.containers import category_order as category_order
from fair_mapie._inputs.containers import column_names as column_names
from fair_mapie._inputs.containers import frame_columns as frame_columns
from fair_mapie._inputs.containers import is_lazy as is_lazy
from fair_mapie._inputs.containers import list_values as list_values
from fair_mapie._inputs.containers import take_columns as take_columns
from fair_mapie._inputs.containers import take_rows as take_rows
from fair_mapie._inputs.encoding import choose_groups as choose_groups
from fair_mapie._inputs.encoding import encode_groups as encode_groups
from fair_mapie._inputs.groups import Groups as Groups
from fair_mapie._inputs.labels import check_classes as check_classes
from fair_mapie._inputs.labels import encode_labels as encode_labels
from fair_mapie._inputs.labels import read_labels as read_labels
from fair_mapie._inputs.parameters import check_levels as check_levels
from fair_mapie._inputs.parameters import check_option as check_option
from fair_mapie._inputs.parameters import check_real as check_real
from fair_mapie._inputs.parameters import make_generator as make_generator
from fair_mapie._inputs.probabilities import (
    read_class_probabilities as read_class_probabilities,
)
from fair_mapie._inputs.sets import count_labels as count_labels
from fair_mapie._inputs.sets import read_sets as read_sets
