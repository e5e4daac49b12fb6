"""A watch on each group's errors, which may be consulted any number of times."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from fair_mapie._inputs.columns import check_aligned, describe_key
from fair_mapie._inputs.encoding import encode_groups
from fair_mapie._inputs.groups import Groups, check_answered, warn_of_missing
from fair_mapie._inputs.labels import warn_of_new_labels
from fair_mapie._inputs.parameters import check_option, check_real, read_caps
from fair_mapie._plotting import get_axes, plain_text, series_style
from fair_mapie._typing import Axes, Bools, Data, Floats, Ints
from fair_mapie.inspection._rows import read_outcomes

# The sizes of a rise, as log odds ratios to the cap. One between two of them gathers
# evidence about nine tenths as fast as if its size were known.
_RISES = np.array([[0.1], [0.2], [0.4], [0.8], [1.6]])
_BLOCK_ROWS = 2**13
_ALL = "(all)"
_N_NAMED = 5


def monitor(
    y_true: Data,
    y_pred: Data,
    *,
    sensitive_features: Data,
    labels: Data = None,
    intersect: bool = True,
    confidence_level: float | None = None,
    max_error: float | Mapping[Any, float] | None = None,
    false_alarm: float = 0.05,
) -> pd.DataFrame:
    """Raise an alarm where a group's misses or wrong decisions have passed their cap.

    Pass all rows so far, in time order, as often as you like. Nothing is stored. The
    chance that any target and group that keeps to its cap ever gets an alarm is at most
    `false_alarm`, however many groups appear. No alarm doesn't show that a target is
    met: :func:`audit` does that.

    The promise needs independent rows, so keep one row for each person. It also needs
    a table that grows at its end, with the same arguments at each call. If outcomes
    are filled in among earlier ones, it is proved for each call alone. Whether an
    outcome is known must not depend on what it is: if defaults show before repayments,
    leave both blank until the loan is a fixed age.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels. A row whose label is missing is skipped. A label that the sets
        have no column for is a miss, with a warning.
    y_pred : array-like of shape (n_samples, n_classes)
        The sets, as in :func:`audit`. :func:`~fair_mapie.metrics.decisions_to_sets`
        makes them from a column of decisions.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        The groups. A row with a missing value counts among all rows, and for the
        attributes that it has.
    labels : array-like of shape (n_classes,), default=None
        The label of each column: the estimator's `classes_`.
    intersect : bool, default=True
        Whether several columns mean their intersection. If False, each column is
        watched apart.
    confidence_level : float, default=None
        The coverage that all rows and each group should have. One calibration's
        coverage varies about its level, so set this a little below the estimator's.
    max_error : float or dict of label to float, default=None
        The accepted share of wrong decisions, for each label, in all rows and in each
        group. A set of just one label decides for that label. A dict caps only the
        labels that it names. Under a cap of 0, the first such decision raises an alarm.
    false_alarm : float, default=0.05
        The accepted chance of any false alarm, over all calls, targets and groups.

    Returns
    -------
    result : DataFrame
        A row for each ``target``, such as ``confidence_level`` or ``max_error[yes]``,
        ``attribute`` and ``group``; the last two are ``"(all)"`` for all rows.
        ``count`` is the number of its cases with an outcome, ``error_rate`` the share
        of those that were missed or wrong, and ``cap`` the accepted share. ``alarm``
        says whether the evidence has ever been enough, and ``first_row`` at which
        position of the table, counted from 0; it is missing without an alarm.

    See Also
    --------
    MonitorDisplay : The evidence over time.

    Examples
    --------
    From row 2,000 on, the sets miss every second woman.

    >>> from fair_mapie.inspection import monitor
    >>> y = ["no"] * 2000 + ["yes", "no", "no", "no"] * 50
    >>> sets, sex = [{"no"}] * 2200, ["F", "M"] * 1100
    >>> result = monitor(y, sets, sensitive_features=sex, confidence_level=0.8)
    >>> result[["group", "alarm", "first_row"]]
       group  alarm  first_row
    0  (all)  False       <NA>
    1      F   True       2116
    2      M  False       <NA>
    """
    watched = _watch(
        y_true,
        y_pred,
        sensitive_features,
        labels,
        intersect,
        confidence_level,
        max_error,
        false_alarm,
    )
    # One group at a time, so that its evidence is freed before the next.
    return _tabulate([summary for summary, _ in watched])


def _tabulate(summaries: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(summaries).astype({"first_row": "Int64"})


def _watch(
    y_true: Data,
    y_pred: Data,
    sensitive_features: Data,
    labels: Data = None,
    intersect: bool = True,
    confidence_level: float | None = None,
    max_error: float | Mapping[Any, float] | None = None,
    false_alarm: float = 0.05,
) -> Iterator[tuple[dict[str, Any], pd.Series]]:
    """Yield each row of the result, with its log evidence after each of its cases."""
    check_option(intersect, "intersect", [True, False])
    check_real(false_alarm, "false_alarm", 0, 1)
    check_aligned(y_true=y_true, y_pred=y_pred, sensitive_features=sensitive_features)
    is_error, targets = _read_targets(
        y_true, y_pred, labels, confidence_level, max_error
    )
    groups = encode_groups(sensitive_features, len(is_error), allow_missing=True)
    check_answered(groups, intersect)
    warn_of_missing(groups, intersect)
    attributes = [groups] if intersect else groups.apart()

    # A row has one group of an attribute, and at most one decision, so these share the
    # prior of `_log_prior`. Only what sees the same row again must split `false_alarm`.
    # That leaves a count which new groups and labels can't change.
    n_arguments = (confidence_level is not None) + (max_error is not None)
    log_needed = np.log(n_arguments * (1 + len(attributes)) / false_alarm)
    for target, cap, is_case in targets:
        for attribute, group, rows in _split(np.flatnonzero(is_case), attributes):
            errors = is_error[rows] | (cap == 0)
            evidence = _log_evidence(errors, rows, cap)
            evidence -= log_needed
            is_enough = evidence >= 0
            summary = {
                "target": target,
                "attribute": attribute,
                "group": group,
                "count": len(rows),
                "error_rate": errors.mean() if len(rows) else np.nan,
                "cap": cap,
                "alarm": is_enough.any(),
                "first_row": rows[is_enough.argmax()] if is_enough.any() else None,
            }
            yield summary, pd.Series(evidence, pd.Index(rows, copy=False), copy=False)


def _read_targets(
    y_true: Data, y_pred: Data, labels: Data, level: float | None, max_error: Any
) -> tuple[Bools, list[tuple[str, float, Bools]]]:
    """Return which sets miss, and each target's name, cap and cases among the rows."""
    if level is None and max_error is None:
        raise ValueError(
            "There is nothing to watch: pass confidence_level or max_error."
        )
    if y_true is None:
        raise ValueError("y_true must hold each row's true label, or a missing value.")
    outcomes, has_outcome = read_outcomes(y_true, y_pred, labels)
    warn_of_new_labels(outcomes.new_labels, outcomes.share_of_new(None), "y_true")
    if has_outcome is None:
        has_outcome = np.ones(len(outcomes.mask), dtype=bool)

    targets = []
    if level is not None:
        check_real(level, "confidence_level", 0, 1)
        targets.append(("confidence_level", 1 - level, has_outcome))
    if max_error is not None:
        known = outcomes.labels or []
        caps = read_caps(max_error, known)
        for i in np.flatnonzero(~np.isnan(caps)):
            is_decided = outcomes.mask[:, i] & (outcomes.sizes == 1)
            # A cap of 0 forbids the decision, whatever its outcome.
            is_case = is_decided & (has_outcome | (caps[i] == 0))
            name = f"max_error[{describe_key(known[i])}]"
            targets.append((name, caps[i], is_case))
    return ~outcomes.covered, targets


def _split(rows: Ints, attributes: list[Groups]) -> Iterator[tuple[Any, Any, Ints]]:
    """Yield all the rows, and then each group's, after its attribute and its key."""
    yield _ALL, _ALL, rows
    for groups in attributes:
        name = groups.names if len(groups.names) > 1 else groups.index.name
        for code in np.flatnonzero(groups.is_complete):
            yield name, groups.keys[code], rows[(groups.codes == code)[rows]]


def _log_prior(rows: Ints) -> Floats:
    """Return the log of the prior chance that a rise starts at each row of the table.

    The chance of a start at row t or later is (1 + t / 100) ** -0.15, so the chances
    sum to 1. A table's final length is unknown, so the tail is heavy: each tenfold
    growth uses up three tenths of what is left.
    """
    return np.log((1 + rows / 100) ** -0.15 - (1 + (rows + 1) / 100) ** -0.15)


def _log_evidence(errors: Bools, rows: Ints, cap: float) -> Floats:
    """Return the log of the likelihood ratio of a rise to the cap, after each case.

    It is mixed over the rise's size and start. For one size, it follows the recursion
    of Shiryaev and Roberts: E[t] = (E[t - 1] + prior[t]) * ratio[t].
    """
    if cap == 0:
        return np.full(len(rows), np.inf)
    evidence = np.empty(len(rows))
    previous = np.full_like(_RISES, -np.inf)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        log_ratios = _RISES * errors[block] - np.log1p(cap * np.expm1(_RISES))
        # A start at case s gets the product of the ratios up to t, over that before s.
        products = log_ratios.cumsum(axis=1)
        starts = _log_prior(rows[block]) - (products - log_ratios)
        starts[:, :1] = np.logaddexp(starts[:, :1], previous)
        by_size = products + np.logaddexp.accumulate(starts, axis=1)
        evidence[block] = np.logaddexp.reduce(by_size) - np.log(len(_RISES))
        previous = by_size[:, -1:]
    return evidence


class MonitorDisplay:
    """The evidence of :func:`monitor` over time, with a line for each target and group.

    Five lines are named, in colour: the first alarms, and then those now nearest to
    one. The others are grey. Lines level off at 1,000 times what an alarm needs.

    Parameters
    ----------
    table : DataFrame
        The result of :func:`monitor`.
    log_evidence : list of Series
        For each row of `table`, the natural log of the evidence over what an alarm
        needs, indexed by the positions of its cases.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fair_mapie.inspection import MonitorDisplay
    >>> y = ["no"] * 2000 + ["yes", "no", "no", "no"] * 50
    >>> sets, sex = [{"no"}] * 2200, ["F", "M"] * 1100
    >>> display = MonitorDisplay.from_predictions(
    ...     y, sets, sensitive_features=sex, confidence_level=0.8
    ... )
    >>> display.table["alarm"].tolist()
    [False, True, False]
    """

    def __init__(self, table: pd.DataFrame, log_evidence: list[pd.Series]) -> None:
        self.table = table
        self.log_evidence = log_evidence

    @classmethod
    def from_predictions(
        cls, y_true: Data, y_pred: Data, *, ax: Axes | None = None, **params: Any
    ) -> Self:
        """Run :func:`monitor`, and plot its evidence.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels so far, in time order.
        y_pred : array-like of shape (n_samples, n_classes)
            Their sets.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **params
            The other arguments of :func:`monitor`: `sensitive_features`, a target, and
            any more.

        Returns
        -------
        display : MonitorDisplay
            The Display, with its numbers.
        """
        summaries, log_evidence = zip(*_watch(y_true, y_pred, **params), strict=True)
        return cls(_tabulate(list(summaries)), list(log_evidence)).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the lines, and mark each named one at its alarm, or else at its end.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : MonitorDisplay
            This Display.
        """
        self.ax_ = ax = get_axes(ax, figsize=(9, 4.2))
        self.figure_ = ax.figure
        paths = [np.exp(path.clip(upper=np.log(1000))) for path in self.log_evidence]
        table = self.table.reset_index(drop=True).query("count > 0")
        table = table.assign(latest=[paths[i].iloc[-1] for i in table.index])
        table = table.sort_values(["first_row", "latest"], ascending=[True, False])

        ax.axhline(1, color="black", linestyle="--", linewidth=1, label="Alarm")
        for place, i in enumerate(table.index[:_N_NAMED]):
            color, marker = series_style(place)
            target, attribute, group = map(plain_text, table.iloc[place, :3])
            name = "All rows" if attribute == _ALL else f"{attribute}: {group}"
            marked = int(np.argmax(paths[i] >= 1)) if table["alarm"][i] else -1
            (line,) = ax.plot(paths[i], color=color, linewidth=1, zorder=3)
            line.set(marker=marker, markevery=[marked], label=f"{name}\n{target}")
        for alarm, others in table.iloc[_N_NAMED:].groupby("alarm"):
            color, name = ("0.45", "an alarm") if alarm else ("0.8", "no alarm")
            for i in others.index:
                (line,) = ax.plot(paths[i], color=color, linewidth=0.6)
            line.set_label(f"{len(others)} more with {name}")
        ax.set(yscale="log", xlabel="Row, in time order")
        ax.set_ylabel("Evidence, over what an alarm needs")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return self
