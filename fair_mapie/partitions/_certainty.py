"""A promise for this calibration, and not only for the average one."""

from numbers import Real
from typing import Any

from fair_mapie._compat import Interval

CERTAINTY: list[Any] = [Interval(Real, 0, 1, closed="neither"), None]
CERTAINTY_REFUSALS = {
    name: f"certainty is proved only {condition}. Leave out certainty, or {name}."
    for name, condition in {
        "cv": "for one model",
        "groups": "for independent rows",
        "sample_weight": "for rows of equal weight",
        "min_label_coverage": "for a score that the rows didn't shape",
    }.items()
}
