"""From users' sensitive features, or those columns of X, to `Groups`."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fair_mapie._compat import count_rows, safe_indexing
from fair_mapie._inputs import columns, containers
from fair_mapie._inputs.groups import Groups, order_keys
from fair_mapie._inputs.labels import describe_missing_texts
from fair_mapie._typing import Data

# The types of pandas columns that can hold a record in each row.
_MAY_NEST = (np.dtypes.ObjectDType, pd.ArrowDtype)
MAX_FLOAT_CODES = 20
# Fewer rows can't show whether their floats are codes.
MIN_ROWS_TO_JUDGE = 10
_NO_ESTIMATES = (
    "Estimated probabilities of each group, as from BISG, aren't supported: rounding "
    "them to a group biases the gaps. Use rows whose group is known."
)
_ADVICE_ON_LISTS = (
    "If a person can be in several groups, such as races, pass a Boolean column for "
    f"each group, with intersect=False. {_NO_ESTIMATES}"
)


def encode_groups(
    features: Data,
    n_rows: int,
    name: str = "sensitive_features",
    *,
    allow_missing: bool = False,
) -> Groups:
    """Encode one column of groups, or the intersection of several.

    Only code that keeps incomplete keys out of its groups may set `allow_missing`.
    """
    if isinstance(features, Groups):
        return features
    if features is None or isinstance(features, str):
        raise ValueError(
            f"{name} must hold each row's group; got {features!r}. To name columns of "
            "X, use sensitive_columns."
        )
    # One typed column, the usual case, can't hold records or be misaligned.
    if isinstance(features, pd.Series) and not isinstance(features.dtype, _MAY_NEST):
        return _encode_column(features, features.name, name, n_rows, allow_missing)

    columns.check_aligned(**{name: features})
    attributes = []
    n_with_fractions = 0
    for heading, column in split_columns(features, name):
        attribute = _encode_column(column, heading, name, n_rows, allow_missing)
        attributes.append(attribute)
        if _has_fractions(attribute.keys) and not containers.is_categorical(column):
            n_with_fractions += 1
    if not attributes:
        raise ValueError(f"{name} has no columns: pass each row's group.")
    if n_with_fractions > 1:
        raise ValueError(
            f"Several columns of {name} hold fractions, like probabilities. "
            f"{_NO_ESTIMATES} If these are codes, cast them to text or categories."
        )
    return attributes[0] if len(attributes) == 1 else _intersect(attributes)


def split_columns(features: Data, name: str) -> list[tuple[Hashable, Data]]:
    """Return the heading and the values of each column."""
    if isinstance(features, Mapping):
        return list(features.items())
    if containers.is_list_of_columns(features):
        # polars names an unnamed column "".
        names = [getattr(column, "name", None) for column in features]
        names = [None if name == "" else name for name in names]
        are_distinct = None not in names and len(set(names)) == len(names)
        if len(features) == 1 or are_distinct:
            return list(zip(names, features, strict=True))
        return list(enumerate(features))
    if containers.is_record(containers.first_value(features)):
        features = containers.read_records(features, name)
    if (named := containers.frame_columns(features)) is not None:
        return named
    if containers.is_column(features):
        return split_columns([features], name)
    table = containers.as_array(features, name)
    if table.ndim == 2 and table.shape[1] != 1:
        return list(enumerate(table.T))
    return [(None, table)]


def _encode_column(
    column: Data, heading: Hashable, name: str, n_rows: int, allow_missing: bool
) -> Groups:
    """Encode one attribute."""
    where = name if heading is None else f"{name} column {heading!r}"
    codes, keys = columns.factorize(
        column, where, allow_missing=True, advice=_ADVICE_ON_LISTS
    )
    if len(codes) != n_rows:
        raise ValueError(
            f"{where} has {len(codes)} rows, but the data has {n_rows}. Pass one "
            "group for each row. (In a search, pass several columns as a DataFrame: "
            "scikit-learn doesn't split a dict into folds.)"
        )
    missing_texts = list(filter(columns.is_missing_text, keys))
    if missing_texts:
        codes, keys = columns.drop_values(codes, keys, missing_texts)
    n_missing = int(np.count_nonzero(codes < 0))
    if n_missing and not allow_missing:
        raise ValueError(
            f"{where} has {n_missing} missing value(s), and here every row needs one. "
            f"Keep the rows that have it.{describe_missing_texts(missing_texts)}"
        )
    if n_missing:
        keys = columns.restore_integers(keys)
    if float in map(type, keys) and not containers.is_categorical(column):
        _check_discrete(keys, n_rows - n_missing, where)
    columns.check_spellings(keys, where, fold_case=True)

    order = containers.category_order(column)
    if order or n_missing:
        codes, keys = order_keys(codes, keys, order)
    orders = {heading: order} if order else {}
    return Groups(codes, keys, (heading,), orders, tuple(missing_texts))


def _has_fractions(keys: list[Any]) -> bool:
    return any(isinstance(key, float) and key % 1 != 0 for key in keys)


def _check_discrete(keys: list[Any], n_rows: int, where: str) -> None:
    """Refuse measurements, but not codes, which files often hold as floats too."""
    never_repeat = len(keys) == n_rows >= MIN_ROWS_TO_JUDGE and _has_fractions(keys)
    if len(keys) > MAX_FLOAT_CODES or never_repeat:
        raise ValueError(
            f"{where} looks continuous: it has {len(keys)} distinct floats. Bin it, "
            "for example with pandas.cut, or cast it to integers if these are codes. "
            f"{_NO_ESTIMATES}"
        )


def _intersect(attributes: list[Groups]) -> Groups:
    """Return the combinations of the attributes' groups that occur."""
    codes, keys = attributes[0].codes, attributes[0].key_tuples
    # Renumbered after each column, the codes stay below the number of rows. The
    # product of all the columns' numbers of values could overflow.
    for other in attributes[1:]:
        n_keys = len(other.keys)
        codes, pairs = columns.factorize(codes * n_keys + other.codes, "The groups")
        keys = [(*keys[pair // n_keys], other.keys[pair % n_keys]) for pair in pairs]
    names = tuple(each.names[0] for each in attributes)
    orders = {name: order for each in attributes for name, order in each.orders.items()}
    texts = dict.fromkeys(text for each in attributes for text in each.missing_texts)
    return Groups(codes, keys, names, orders, tuple(texts))


def choose_groups(X: Data, sensitive_features: Data, sensitive_columns: Data) -> Data:
    """Return the groups from whichever source is given. Two sources must agree."""
    if sensitive_columns is None:
        return sensitive_features
    selected = _select_columns(X, sensitive_columns)
    if sensitive_features is None:
        return selected

    columns.check_aligned(X=X, sensitive_features=sensitive_features)
    own = encode_groups(selected, count_rows(X), allow_missing=True)
    given = encode_groups(sensitive_features, count_rows(X), allow_missing=True)
    is_as_wide = len(given.names) == len(own.names)
    if is_as_wide and not given.has_columns_of(own):
        given = replace(given, names=own.names)  # Only the rows' groups must agree.
    if not is_as_wide or not np.array_equal(given.codes_in(own), own.codes):
        raise ValueError(
            f"sensitive_features differs from the column(s) {columns.preview(selected)}"
            " that sensitive_columns names. Give the groups in one way only."
        )
    return selected


def _select_columns(X: Data, wanted: Data) -> dict[Hashable, Data]:
    """Take the columns of X that `sensitive_columns` gives by name or position."""
    containers.check_in_memory(X, "X")
    names = containers.column_names(X) or []
    # A tuple may be the name of one column in a frame with several levels.
    is_name = isinstance(wanted, str) or (isinstance(wanted, tuple) and wanted in names)
    wanted = columns.to_list([wanted] if is_name or not np.iterable(wanted) else wanted)
    try:
        return {column: _select_column(X, names, column) for column in wanted}
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"sensitive_columns names {columns.preview(wanted)}, which this "
            f"{type(X).__name__} doesn't hold. Give names for a frame and positions "
            "for an array. After a Pipeline's transformers the names may be gone: "
            "put the Pipeline inside the estimator, or pass sensitive_features."
        ) from error


def _select_column(X: Data, names: list[Any], column: Any) -> Data:
    if isinstance(X, list | tuple):
        if any(isinstance(row, str) for row in X):
            raise TypeError("A text has no columns.")
        return [row[column] for row in X]
    if sparse.issparse(X):
        return X.tocsc()[:, [column]]
    # In a frame, a number is a position only if no column has it as its name.
    if isinstance(X, Mapping) or (isinstance(X, pd.DataFrame) and column in names):
        return X[column]
    if isinstance(X, pd.DataFrame) or not names:
        return safe_indexing(X, column, axis=1)
    name = column if column in names else names[column]
    return containers.take_columns(X, [names.index(name)])
