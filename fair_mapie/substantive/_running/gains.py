"""The scores of one method, from who was right without its sets and with them."""

import numpy as np

from fair_mapie._inputs import Groups
from fair_mapie._typing import Bools, Floats

GAIN_SCORES = ("gain", "gain_group_min", "neg_gain_difference", "neg_max_ror")


def gain_scores(
    correct: Bools, attributes: list[Groups], weights: Floats
) -> dict[str, float]:
    """Score `correct`, of shape (n_samples, 2): unaided, then aided.

    With several attributes, a gap is the largest of theirs.
    """
    lowest, gaps, ratios = [], [], []
    for groups in attributes:
        total = np.bincount(groups.codes, weights)
        right = np.array([np.bincount(groups.codes, weights * c) for c in correct.T])
        wrong = np.array([np.bincount(groups.codes, weights * ~c) for c in correct.T])
        right, wrong, total = (sums[..., total > 0] for sums in (right, wrong, total))
        gains = (right[1] - right[0]) / total
        # Haldane's half a row, only for a group whose odds would be 0 or infinite.
        half = weights.mean() / 2 * (np.minimum(right, wrong) == 0).any(axis=0)
        unaided, aided = (right + half) / (wrong + half)
        lowest.append(gains.min())
        gaps.append(np.ptp(gains))
        ratios.append((aided / unaided).max() / (aided / unaided).min() - 1)
    before, after = np.average(correct, axis=0, weights=weights)
    scores = after - before, min(lowest), -max(gaps), -max(ratios)
    return dict(zip(GAIN_SCORES, map(float, scores), strict=True))
