"""Many partitions on one model, over repeated splits."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar
from tqdm import tqdm

from fair_mapie._classifier import FairConformalClassifier
from fair_mapie._compat import count_rows
from fair_mapie._inputs import (
    check_aligned,
    check_real,
    check_target,
    encode_groups,
    make_generator,
    predict_proba,
    read_column,
)
from fair_mapie._precomputed import PrecomputedProbabilities
from fair_mapie._split_conformal import FairSplitConformalClassifier
from fair_mapie._training import count_rows_of, is_prefit, train_and_hold_out
from fair_mapie._typing import Data, Floats, Ints, Seed
from fair_mapie.model_selection._summary import METRICS, call_metric, tabulate
from fair_mapie.partitions import BasePartition
from fair_mapie.partitions._resolve import resolve_partition

Partition = str | BasePartition


def compare_partitions(
    estimator: Any,
    X: Data,
    y: Data,
    partitions: Iterable[Partition] | Mapping[str, Partition],
    *,
    sensitive_features: Data,
    confidence_level: float = 0.9,
    conformity_score: Any = "lac",
    allow_empty: bool = True,
    train_size: float = 0.4,
    conformalize_size: float = 0.5,
    n_splits: int = 20,
    progress: bool = True,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Train a model once, then evaluate partitions on repeated splits of the rest.

    Parameters
    ----------
    estimator : classifier
        A model with `predict_proba`. A ``FrozenEstimator`` or
        :class:`~fair_mapie.PrecomputedProbabilities` is not trained.
    X : array-like of shape (n_samples, n_features)
        Anything that the model takes.
    y : array-like of shape (n_samples,)
        The true labels.
    partitions : list or dict of str or BasePartition
        The partitions; a dict also names them. All see the same splits.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups; several columns give their intersection.
    confidence_level : float, default=0.9
        The share of sets that should hold the true label.
    conformity_score : str, BaseScore or MAPIE score, default="lac"
        As in :class:`~fair_mapie.FairConformalClassifier`.
    allow_empty : bool, default=True
        If False, the top label is added to an empty set.
    train_size : float or int, default=0.4
        The share, or the number, of rows that train the model.
    conformalize_size : float or int, default=0.5
        The share, or the number, of the other rows that calibrate in each split. The
        rest are tested.
    n_splits : int, default=20
        The number of splits.
    progress : bool, default=True
        Whether to show a progress bar.
    random_state : int, RandomState instance or None, default=None
        Seeds the splits, the score and the partitions, but not the model.

    Returns
    -------
    table : DataFrame of shape (n_partitions, 13)
        ``method``, then the means of ``coverage``, ``coverage_group_min``,
        ``mean_set_size``, ``set_size_difference``, ``coverage_difference`` and
        ``singleton_rate``, each with its standard error (``_se``). The errors are
        those of the random splitting, for this model and these rows; new data would
        vary more.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from fair_mapie.model_selection import compare_partitions
    >>> X, y = load_digits(return_X_y=True)
    >>> table = compare_partitions(
    ...     MultinomialNB(), X, y, ["marginal", "by_group"],
    ...     sensitive_features=X[:, 20] > 8, progress=False, random_state=0,
    ... )
    >>> table[["method", "coverage"]].round(1)
         method  coverage
    0  marginal       0.9
    1  by_group       0.9
    """
    check_real(confidence_level, "confidence_level", 0, 1)
    check_scalar(n_splits, "n_splits", int, min_val=2)
    check_target(X, y)
    check_aligned(X=X, y=y, sensitive_features=sensitive_features)
    groups = encode_groups(sensitive_features, count_rows(X))
    groups.check_not_identifier()
    names, resolved = _name_partitions(partitions)
    rng = make_generator(random_state)
    model, rows, proba = _hold_out(
        estimator, X, y, train_size, int(rng.integers(2**31))
    )
    y, groups = read_column(y, "y")[rows], groups.take(rows)
    n_calibration = count_rows_of(conformalize_size, "conformalize_size", len(rows))

    values = {name: np.empty((len(names), n_splits)) for name in METRICS}
    first_warnings: dict[tuple[int, type], Warning | str] = {}
    for split in tqdm(range(n_splits), "Splits", disable=not progress):
        calibration, test = np.split(rng.permutation(len(rows)), [n_calibration])
        (proba_cal, y_cal, groups_cal), (proba_test, y_test, groups_test) = (
            (proba[part], y[part], groups.take(part)) for part in (calibration, test)
        )
        seed = int(rng.integers(2**31))
        for i, partition in enumerate(resolved):
            clf = FairSplitConformalClassifier(
                PrecomputedProbabilities(model.classes_),
                confidence_level,
                conformity_score,
                random_state=seed,
                partition=partition,
                allow_empty=allow_empty,
            )
            with warnings.catch_warnings(record=True, action="always") as caught:
                clf.conformalize(proba_cal, y_cal, sensitive_features=groups_cal)
            for warning in caught or ():
                first_warnings.setdefault((i, warning.category), warning.message)
            mask = clf.predict_mask(proba_test, sensitive_features=groups_test)
            for name, metric in METRICS.items():
                values[name][i, split] = call_metric(
                    metric,
                    y_test,
                    mask,
                    labels=clf.classes_,
                    sensitive_features=groups_test.codes,
                )
    # Once for each partition, not for each split.
    for message in first_warnings.values():
        warnings.warn(message, stacklevel=2)
    return tabulate(names, values)


def _name_partitions(
    partitions: Iterable[Partition] | Mapping[str, Partition],
) -> tuple[list[str], list[BasePartition]]:
    given = [partitions] if isinstance(partitions, Partition) else list(partitions)
    if not given:
        raise ValueError("partitions is empty: name at least one.")
    chosen = partitions.values() if isinstance(partitions, Mapping) else given
    return [str(name) for name in given], [resolve_partition(p) for p in chosen]


def _hold_out(
    estimator: Any, X: Data, y: Data, train_size: float, seed: int
) -> tuple[Any, Ints, Floats]:
    if isinstance(estimator, FairConformalClassifier):
        raise TypeError(
            "estimator must be the model itself. Pass this classifier's `estimator`, "
            "and give its confidence level and score as arguments."
        )
    n_rows = count_rows(X)
    if is_prefit(estimator):
        return estimator, np.arange(n_rows), predict_proba(estimator, X, {})
    n_held_out = n_rows - count_rows_of(train_size, "train_size", n_rows)
    return train_and_hold_out(estimator, X, y, {}, n_held_out, seed)
