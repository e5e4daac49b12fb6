"""Try a score on a few rows, before any threshold rests on it."""

import numpy as np

from fair_mapie._inputs import check_row_by_row
from fair_mapie._typing import Floats
from fair_mapie.conformity_scores._base import BaseScore

# A fast path may add in another order than `score_labels` does.
_ROUNDING = 1e-9


def check_score(score: BaseScore, proba: Floats) -> None:
    """Refuse a score that depends on the batch, or whose fast paths disagree."""
    scores = score.checked_scores(proba)
    check_row_by_row(
        lambda rows: score.score_labels(proba[rows]), len(proba), "conformity_score"
    )

    rows = np.arange(len(proba))
    y = rows % proba.shape[1]
    own = scores[rows, y]
    same = np.isclose(score.score_true_labels(proba, y), own, rtol=_ROUNDING)
    if not same.all():
        raise ValueError(_disagrees(score, "score_true_labels"))

    thresholds = own[:, None]
    selected = np.empty((1, *proba.shape), dtype=bool)
    score.select(proba, thresholds[None], selected)
    differs = selected[0] != (scores <= thresholds)
    if (differs & ~np.isclose(scores, thresholds, rtol=_ROUNDING)).any():
        raise ValueError(_disagrees(score, "select"))


def _disagrees(score: BaseScore, fast_path: str) -> str:
    return (
        f"conformity_score {score!r} has a {fast_path} that disagrees with its "
        "score_labels, which voids the coverage guarantee. State the score in "
        f"score_labels, and delete {fast_path} or make it give the same result."
    )
