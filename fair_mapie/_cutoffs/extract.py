"""Find the cut-offs that an estimator's rule comes to, by asking the rule itself."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

import fair_mapie.partitions as partitions
from fair_mapie._core.floors import FlooredScore
from fair_mapie._estimators.predictor import Predictor
from fair_mapie._inputs.groups import Groups
from fair_mapie._typing import Bools, Floats, Ints
from fair_mapie.conformity_scores import LAC
from fair_mapie.partitions._equal_size.offsets import SizeOffsets

# No probability reaches this.
NEVER = 2.0
MAX_GROUPS = 100_000
_TABLES = (
    partitions.ByGroup,
    partitions.ByGroupAndLabel,
    partitions.ByLabel,
    partitions.DecideOrDefer,
    partitions.EqualSetSize,
    partitions.GroupClustered,
    partitions.LabelClustered,
    partitions.Marginal,
)


def check_is_table(predictor: Predictor) -> None:
    """Refuse a rule in which a label's place depends on more than its probability."""
    scorer = predictor.rule.scorer
    score = scorer.score
    if isinstance(score, FlooredScore):
        score = score.score
    if type(predictor.partition) not in _TABLES:
        cause = f"the sets of {scorer.name} may depend on a row's other probabilities"
    elif isinstance(scorer.transform, SizeOffsets):
        cause = "this form of EqualSetSize learns an offset for each row"
    elif type(score) is not LAC or score.temperature != 1:
        cause = f"the score {score!r} is random or reads the whole row. Use 'lac'"
    elif predictor.rule.has_folds:
        cause = "each fold's model has a say. Leave cv out, or conformalize on new rows"
    elif predictor.recalibrations:
        cause = "the probabilities are recalibrated. Fit with recalibrate=False"
    elif len(predictor.rule.levels) > 1:
        cause = "it has several confidence levels. Fit with one"
    else:
        return
    raise ValueError(f"The estimator's rule is no table of cut-offs: {cause}.")


def list_groups(predictor: Predictor) -> Groups | None:
    """Return a row for every answer that the rule takes, with any parts missing."""
    if predictor.group_index is None or not predictor.reads_groups:
        return None
    known = predictor.group_index.known
    values = [list(dict.fromkeys([*own.keys, None])) for own in known.apart()]
    if prod(map(len, values)) > MAX_GROUPS:
        raise ValueError(
            f"The attributes' values make over {MAX_GROUPS:,} combinations, each of "
            "which needs its cut-offs. Use fewer or coarser attributes, or blind=True."
        )
    keys: list[Any] = list(product(*values))
    if predictor.partition.intersect:
        seen = set(known.key_tuples)
        keys = [key for key in keys if None in key or key in seen]
    if len(values) == 1:
        keys = [value for (value,) in keys]
    return replace(known, codes=np.arange(len(keys)), keys=keys)


def find_cutoffs(predictor: Predictor, groups: Groups | None, by_top: bool) -> Floats:
    """Return, by group and label, the lowest probability that is in the set.

    With `by_top`, it is the lowest at which a top label is decided.
    """
    n_labels = len(predictor.models.classes)
    n_groups = 1 if groups is None else len(groups.keys)
    # A top label needs a row of its own.
    rows = np.arange(n_groups).repeat(n_labels if by_top else 1)
    numbers: Ints = np.zeros_like(rows)
    candidates = None
    if groups is not None and predictor.group_index is not None:
        numbers, candidates = predictor.group_index.locate(groups.take(rows), False)

    def is_reached(values: Floats) -> Bools:
        proba = values
        if by_top:
            proba = (values[:, :, None] * np.eye(n_labels)).reshape(-1, n_labels)
        sets = np.empty((1, *proba.shape), dtype=bool)
        predictor.rule.write_sets([proba], numbers, candidates, sets)
        if by_top:
            return sets[0].sum(axis=1).reshape(values.shape) == 1
        return sets[0]

    return _bisect(is_reached, (n_groups, n_labels))


def _bisect(is_reached: Callable[[Floats], Bools], shape: tuple[int, int]) -> Floats:
    """Find the very float at which each entry turns True, so that ties agree too."""
    # Floats from 0 up are in the same order as their bits.
    low = np.zeros(shape, dtype=np.int64)
    high = np.full(shape, NEVER).view(np.int64)
    while np.any(low < high):
        middle = low + (high - low) // 2
        reached = is_reached(middle.view(np.float64))
        low = np.where(reached, low, np.minimum(middle + 1, high))
        high = np.where(reached, middle, high)
    return high.view(np.float64)
