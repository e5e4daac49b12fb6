"""Warn of a model whose probabilities are too coarse for useful sets."""

import warnings

import numpy as np

from fair_mapie._core.calibration import Calibration
from fair_mapie._core.ranks import rows_for_steady_threshold
from fair_mapie._inputs.blocks import read_rows
from fair_mapie._inputs.columns import describe_key
from fair_mapie._typing import Bools
from fair_mapie.conformity_scores._base import TOLERANCE
from fair_mapie.conformity_scores._places import top_two
from fair_mapie.exceptions import CoarseProbabilitiesWarning

# Above this chance that two rows share a random term, a few draws decide for everyone.
_MAX_SHARING = 0.01
_SMOOTHER = (
    "use a model with finer probabilities: more trees or neighbours, or larger leaves "
    "(min_samples_leaf)"
)


def warn_of_coarse_probabilities(calibration: Calibration) -> None:
    """Give one warning, with the cause and a remedy."""
    y = calibration.y
    is_zero = calibration.proba[np.arange(len(y)), y] <= TOLERANCE
    if calibration.is_new is not None:
        is_zero &= ~calibration.is_new
    # A row of zeros stands for a uniform one.
    is_zero[is_zero] = calibration.proba[is_zero].any(axis=1)
    message = _too_many_zeros(calibration, is_zero) if is_zero.any() else None
    if message is None and getattr(calibration.score, "randomized", False):
        message = _too_few_outputs(calibration)
    if message is not None:
        warnings.warn(message, CoarseProbabilitiesWarning, stacklevel=2)


def _too_many_zeros(calibration: Calibration, is_zero: Bools) -> str | None:
    level = calibration.levels.max()
    # All rows come first, and then each group.
    groups = calibration.group_columns
    n_groups = len(calibration.group_keys)
    counts = np.append(len(groups), np.bincount(groups.ravel(), minlength=n_groups))
    zeros_by_group = np.bincount(groups[is_zero].ravel(), minlength=n_groups)
    zeros = np.append(is_zero.sum(), zeros_by_group)
    too_many = zeros > (1 - level) * counts
    # A tiny group's sets may be full anyway, and have a warning of their own.
    too_many &= counts >= rows_for_steady_threshold(level)
    if not too_many.any():
        return None
    first = too_many.argmax()
    rows = "the calibration rows"
    if first > 0:
        group = describe_key(calibration.group_keys[first - 1])
        rows = f"the rows of the group {group}"
    return (
        "The model gave the true label a probability of 0 in "
        f"{zeros[first] / counts[first]:.0%} of {rows}, and level {level} may miss "
        f"only {100 * (1 - level):.3g}%. So sets must hold labels that the model rules "
        f"out, often all of them. Use "
        f"FairConformalClassifier with recalibrate=True. Or {_SMOOTHER}."
    )


def _too_few_outputs(calibration: Calibration) -> str | None:
    n_rows = len(calibration.y)
    if n_rows < 100:
        return None
    sample = read_rows(calibration.proba[:: 1 + n_rows // 300])
    # Rows share a random term if they hold the same values, in any order.
    squares = (sample**2).sum(axis=1).round(12)
    outputs = np.column_stack([top_two(sample), squares])
    _, counts = np.unique(outputs, axis=0, return_counts=True)
    n_pairs = len(sample) * (len(sample) - 1)
    sharing = counts @ (counts - 1) / n_pairs
    if sharing <= _MAX_SHARING:
        return None
    return (
        f"The model has few distinct outputs (in effect, about {1 / sharing:.0f}), and "
        f"{calibration.score!r} gives rows with the same output one random term. The "
        "seed then decides who gets larger sets. Use conformity_score='lac' or "
        f"randomized=False, or {_SMOOTHER}."
    )
