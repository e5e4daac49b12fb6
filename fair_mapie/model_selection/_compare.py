"""Many partitions on one model, over repeated splits."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar
from tqdm import tqdm

from fair_mapie._compat import count_rows
from fair_mapie._estimators.calibrate import calibrate
from fair_mapie._estimators.classifier import FairConformalClassifier
from fair_mapie._estimators.group_index import check_attributes
from fair_mapie._estimators.recalibrate import Recalibrated, apply_maps
from fair_mapie._estimators.recalibrate import recalibrate as recalibrate_rows
from fair_mapie._estimators.sample import Sample, keep, read_sample
from fair_mapie._estimators.settings import Settings
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.groups import warn_of_missing
from fair_mapie._inputs.parameters import check_real, make_generator
from fair_mapie._models.fitted import Models, default_fit_params, is_prefit
from fair_mapie._models.splitting import Splits, split_once
from fair_mapie._models.training import train
from fair_mapie._typing import Bools, Data, Floats, Ints, Seed
from fair_mapie.exceptions import NewLabelWarning
from fair_mapie.model_selection._summary import METRICS, call_metric, tabulate
from fair_mapie.partitions import BasePartition

Partition = str | BasePartition


def compare_partitions(
    estimator: Any,
    X: Data,
    y: Data,
    partitions: Iterable[Partition] | Mapping[str, Partition],
    *,
    sensitive_features: Data,
    intersect: bool = True,
    groups: Data = None,
    sample_weight: Data = None,
    confidence_level: float = 0.9,
    min_label_coverage: float | Mapping[Any, float] | None = None,
    conformity_score: Any = "lac",
    recalibrate: bool | Literal["auto"] = "auto",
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
        The groups; several columns give their intersection. A row with a missing value
        is in no group, and counts in no gap.
    intersect : bool, default=True
        If False, each column of groups is judged apart, and a gap is the largest of
        theirs. This is about the metrics: a partition has its own `intersect`.
    groups : array-like of shape (n_samples,), default=None
        The person behind each row, if some have several. Splits then keep people
        whole, and their sizes count people.
    sample_weight : array-like of shape (n_samples,), default=None
        How much of the population each row stands for. They train and calibrate as in
        :meth:`~fair_mapie.FairConformalClassifier.fit`, and weight the metrics.
    confidence_level : float, default=0.9
        The share of sets that should hold the true label.
    min_label_coverage : float or dict of label to float, default=None
        A floor for each true label's coverage, as in
        :class:`~fair_mapie.FairConformalClassifier`. Every partition gets it.
    conformity_score : str, BaseScore or MAPIE score, default="lac"
        As in :class:`~fair_mapie.FairConformalClassifier`.
    recalibrate : "auto" or bool, default="auto"
        As there too. In each split, the partitions that recalibrate share one map.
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
    table : DataFrame of shape (n_partitions, 25)
        ``method``, then the mean of each metric of :func:`fairness_scorers` (without
        ``neg_``), and its standard error (``_se``). The errors are those of the random
        splitting, for this model and these rows; new data would vary more.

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
    check_aligned(
        X=X,
        y=y,
        sensitive_features=sensitive_features,
        groups=groups,
        sample_weight=sample_weight,
    )
    if isinstance(estimator, FairConformalClassifier):
        raise TypeError(
            "estimator must be the model itself. Pass this classifier's `estimator`, "
            "and give its confidence level and score as arguments."
        )
    models = Models.of(estimator, X) if is_prefit(estimator) else None
    n_rows = count_rows(X)
    attributes = encode_groups(sensitive_features, n_rows, allow_missing=True)
    classes = None if models is None else models.classes
    sample = read_sample(n_rows, y, attributes, groups, sample_weight, classes)
    attributes = sample.attributes or attributes
    check_attributes(attributes, intersect)
    names, chosen = _name_partitions(partitions)
    candidates = [
        Settings(
            partition,
            confidence_level,
            conformity_score,
            allow_empty,
            recalibrate=recalibrate,
            min_label_coverage=min_label_coverage,
        )
        for partition in chosen
    ]
    for settings in candidates:
        # A partition may intersect the attributes where the metrics don't.
        if settings.partition.uses_groups:
            check_attributes(attributes, settings.partition.intersect)
    warn_of_missing(attributes, intersect)

    rng = make_generator(random_state)
    X, y, groups, weights = (
        keep(own, sample.kept) for own in (X, y, groups, sample_weight)
    )
    splits = None
    if models is None:
        training, rows = split_once(
            sample.people, len(sample.y), train_size, "train_size", rng
        )
        splits = Splits([training], [rows])
        params = default_fit_params(estimator, groups, weights)
        models, proba = train(estimator, X, y, params, splits)
        sample = sample.take(rows).with_classes(models.classes)
    else:
        proba = models.predict_each(X)[0]

    values = {name: np.empty((len(names), n_splits)) for name in METRICS}
    first_warnings: dict[tuple[int, type], Warning | str] = {}
    for split in tqdm(range(n_splits), "Splits", disable=not progress):
        halves = split_once(
            sample.people, len(proba), conformalize_size, "conformalize_size", rng
        )
        seed = int(rng.integers(2**31))
        new_sample = sample.take(halves[1])
        tried = _try_each(candidates, models, sample, proba, splits, halves, seed)
        for i, (mask, caught) in enumerate(tried):
            for warning in caught:
                first_warnings.setdefault((i, warning.category), warning.message)
            for name, value in _measure(new_sample, mask, intersect).items():
                values[name][i, split] = value

    # Once for each partition, not for each split.
    for message in first_warnings.values():
        warnings.warn(message, stacklevel=2)
    return tabulate(names, values)


def _try_each(
    candidates: list[Settings],
    models: Models,
    sample: Sample,
    proba: Floats,
    splits: Splits | None,
    halves: tuple[Ints, Ints],
    seed: int,
) -> Iterator[tuple[Bools, list[warnings.WarningMessage]]]:
    """Calibrate each on the first half. Yield the second's sets, and any warnings."""
    old, new = halves
    problem = models, sample.take(old), proba[old], seed, splits
    attributes = sample.take(new).attributes
    # The partitions that recalibrate share one map.
    by_setting: dict[object, tuple[Recalibrated, list[Floats]]] = {}
    for settings in candidates:
        if settings.recalibrate not in by_setting:
            improved = recalibrate_rows(settings, *problem)
            new_probas = apply_maps(improved.maps, [proba[new]])
            by_setting[settings.recalibrate] = improved, new_probas
        improved, new_probas = by_setting[settings.recalibrate]
        with warnings.catch_warnings(record=True, action="always") as caught:
            predictor = calibrate(settings, *problem, improved)
            located = predictor.locate(attributes, len(new))
            masks = predictor.rule.predict_masks(new_probas, *located)
        yield masks[:, :, 0], caught or []


def _measure(sample: Sample, mask: Bools, intersect: bool) -> dict[str, float]:
    offered = {
        "labels": range(len(sample.classes)),
        "sensitive_features": sample.attributes,
        "intersect": intersect,
        "sample_weight": sample.weights,
    }
    with warnings.catch_warnings():
        # It was given once, for all rows.
        warnings.simplefilter("ignore", NewLabelWarning)
        return {
            name: call_metric(metric, sample.y, mask, **offered)
            for name, metric in METRICS.items()
        }


def _name_partitions(
    partitions: Iterable[Partition] | Mapping[str, Partition],
) -> tuple[list[str], list[Partition]]:
    given = [partitions] if isinstance(partitions, Partition) else list(partitions)
    if not given:
        raise ValueError("partitions is empty: name at least one.")
    chosen = partitions.values() if isinstance(partitions, Mapping) else given
    return [str(name) for name in given], list(chosen)
