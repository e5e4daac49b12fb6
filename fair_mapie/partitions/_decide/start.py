"""Guess where the tests should start. A bad guess loses decisions, never the cap."""

import numpy as np
from scipy.special import log_ndtr, ndtri

from fair_mapie._models.recalibration import learn_recalibration
from fair_mapie._typing import Floats, Ints
from fair_mapie.partitions._decide.cases import Cases

# The belief that a group errs as the others do weighs as much as this many errors.
_PRIOR_ERRORS = 4
# More rows would take longer, and hardly change a curve with a few coefficients.
_MAX_TEACHING = 5000


def log_chances(
    cases: Cases, thresholds: Floats, cap: float, certainty: float, scale: float
) -> Floats:
    """Return the log of the chance that each group passes its test at each threshold.

    High thresholds decide too few rows to show anything, and low ones err too often.
    The tests will get `scale` times as many rows as `cases` has.
    """
    tally = cases.tally(thresholds, cap, certainty)
    decided, wrong = tally.decided, tally.wrong
    forecast = decided * _forecast_rates(cases, thresholds)
    # Scale the forecast by each group's observed over forecast errors, shrunk to 1.
    n_errors = wrong[:, -1:] + _PRIOR_ERRORS
    multiple = n_errors / (forecast[:, -1:] + _PRIOR_ERRORS)
    # The forecast can't see a model that errs on its surest cases, but the count can.
    error = np.maximum(multiple * forecast, wrong - 1) / np.maximum(decided, 1)

    n_tested = scale * np.maximum(decided, 0.5)
    # Half an error more allows for the counts being whole numbers.
    room = _angle(cap) - _angle(error + 0.5 / n_tested)
    margin = ndtri(certainty) / np.sqrt(n_tested)
    # The test's own noise, and that of the multiple.
    spread = np.sqrt(1 / n_tested + error / n_errors)
    return log_ndtr((room - margin) / spread)


def choose_starts(chances: Floats, blind: bool) -> Ints:
    """Return the position of each group's likeliest threshold, or of all together."""
    if blind:
        return np.full(len(chances), chances.sum(axis=0).argmax())
    return chances.argmax(axis=1)


def _forecast_rates(cases: Cases, thresholds: Floats) -> Floats:
    """Return each group's forecast share of errors, at each threshold."""
    trials = cases.trials(thresholds)
    forecasts = cases.in_each_group(_forecast_errors(cases))
    weights = cases.in_each_group(cases.weightings[0])
    if weights is not None:
        forecasts *= weights
    totals = trials.add_up(weights)
    return trials.add_up(forecasts) / np.where(totals > 0, totals, 1)


def _forecast_errors(cases: Cases) -> Floats:
    """Return each row's chance of being wrong, also if the model is far too sure."""
    confidence = np.minimum(cases.confidence, 1)
    proba = np.column_stack([confidence, 1 - confidence])
    if not len(proba):
        return confidence
    sample = slice(None, None, 1 + len(proba) // _MAX_TEACHING)
    outcomes = cases.is_wrong[sample].astype(np.intp)
    return learn_recalibration(proba[sample], outcomes).apply(proba)[:, 1]


def _angle(share: Floats | float) -> Floats:
    """Put a share of n rows on the scale where its variance is 1 / n."""
    return 2 * np.arcsin(np.sqrt(np.minimum(share, 1)))
