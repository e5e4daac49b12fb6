"""Scorers that judge sets, where scikit-learn's judge labels."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest

from fair_mapie._compat import WeightedScorerMixin, count_rows
from fair_mapie._inputs.columns import check_aligned
from fair_mapie._inputs.encoding import choose_groups, encode_groups
from fair_mapie._inputs.groups import Groups, check_answered, warn_of_missing
from fair_mapie._inputs.labels import encode_truth, warn_of_new_labels
from fair_mapie._inputs.parameters import check_option
from fair_mapie._inputs.sets import count_labels
from fair_mapie._inputs.weights import read_weights
from fair_mapie._typing import Bools, Data, Floats, Ints
from fair_mapie.model_selection._pipelines import predict_to_judge
from fair_mapie.model_selection._summary import METRICS, SCORE_NAMES, call_metric

# Without one-label sets, their error is undefined. The worst value keeps a candidate
# from winning by deciding nothing, or by deciding for one group alone.
_WORST_ERROR = 1.0
_HOW_TO_PASS_GROUPS = """Either turn routing on, and pass the groups to fit:
    sklearn.set_config(enable_metadata_routing=True)
    search.fit(X, y, sensitive_features=groups)
or give the scorer the columns of X that hold them:
    fairness_scorers(sensitive_columns=["sex"])
    make_set_scorer(metric, sensitive_columns=["sex"])"""


class SetScorer(WeightedScorerMixin):
    """A scorer of prediction sets.

    Build one with :func:`make_set_scorer` or :func:`fairness_scorers`. It is called as
    ``scorer(estimator, X, y_true, sensitive_features=None, sample_weight=None)``, with
    `y_true` of shape (n_samples,), and predicts once. Missing attributes, weights
    and new labels count as in the metrics, and a call warns of each at most once.

    Parameters
    ----------
    metrics : dict of str to callable
        One metric gives a float, and several give a dict.
    negated : collection of str
        The metrics for which less is better.
    sensitive_columns : str, int, list of them, or None
        Columns of X that hold the groups.
    intersect : bool, default=True
        Whether several columns of groups mean their intersection. If False, each column
        is judged apart, and a gap is the largest of theirs.

    Examples
    --------
    >>> from fair_mapie.metrics import coverage_score
    >>> from fair_mapie.model_selection import make_set_scorer
    >>> make_set_scorer(coverage_score)
    SetScorer(coverage_score)
    """

    def __init__(
        self,
        metrics: dict[str, Callable[..., float]],
        negated: Collection[str],
        sensitive_columns: Data,
        intersect: bool = True,
    ) -> None:
        self.metrics = metrics
        self.negated = negated
        self.sensitive_columns = sensitive_columns
        self.intersect = intersect
        self._requests: dict[str, bool | str | None] = {"sensitive_features": True}
        self.takes_weights = all(_takes(m, "sample_weight") for m in metrics.values())
        if self.takes_weights:
            self._requests["sample_weight"] = None
        group_metrics = [m for m in metrics.values() if _takes(m, "sensitive_features")]
        self._needs_groups = bool(group_metrics)
        check_option(intersect, "intersect", [True, False])
        if not intersect and not all(_takes(m, "intersect") for m in group_metrics):
            raise ValueError(
                "intersect=False needs a metric with an `intersect` parameter, which "
                "this one lacks. Add it, or make a scorer for each column."
            )
        routed = get_config()["enable_metadata_routing"]
        if self._needs_groups and sensitive_columns is None and not routed:
            raise ValueError(
                "This scorer needs the groups, but with metadata routing off a search "
                "never passes them, and every score would be NaN. "
                f"{_HOW_TO_PASS_GROUPS}"
            )

    def __call__(
        self,
        estimator: Any,
        X: Data,
        y_true: Data,
        *,
        sensitive_features: Data = None,
        sample_weight: Data = None,
    ) -> float | dict[str, float]:
        scored = score_sets(
            self, estimator, X, y_true, sensitive_features, sample_weight
        )
        if len(scored.scores) > 1:
            return scored.scores
        (score,) = scored.scores.values()
        return score

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Say which metadata to route here, as for scikit-learn's scorers.

        Parameters
        ----------
        **requests : bool, str or None
            For `sample_weight` or `sensitive_features`: True, False or an alias.

        Returns
        -------
        self : object
            The scorer.
        """
        for name in requests:
            check_option(name, "A request", self._requests)
        self._requests.update(requests)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Get the metadata routing of this object.

        Returns
        -------
        routing : MetadataRequest
            The requests. `sensitive_features` is requested by default, since the
            partition may need it even where the metric doesn't.
        """
        request = MetadataRequest(owner=repr(self))
        for param, alias in self._requests.items():
            request.score.add_request(param=param, alias=alias)
        return request

    def __repr__(self) -> str:
        return f"SetScorer({', '.join(self.metrics)})"


def _takes(metric: Callable[..., float], parameter: str) -> bool:
    return parameter in signature(metric).parameters


@dataclass(frozen=True)
class ScoredSets:
    """A scorer's scores, and the true labels' columns, sets and groups behind them.

    `groups` is None unless a built-in metric compared them.
    """

    scores: dict[str, float]
    y: Ints
    mask: Bools
    labels: list[Any]
    groups: Groups | None
    weights: Floats


def score_sets(
    scorer: SetScorer,
    estimator: Any,
    X: Data,
    y_true: Data,
    sensitive_features: Data,
    sample_weight: Data,
) -> ScoredSets:
    """Predict once, and apply each of the scorer's metrics."""
    judged_groups, predicted_groups = _read_groups(scorer, X, sensitive_features)
    check_aligned(
        X=X, y=y_true, sensitive_features=judged_groups, sample_weight=sample_weight
    )
    model_mask, model_labels = predict_to_judge(estimator, X, predicted_groups)
    weights: Floats = np.ones(len(model_mask))
    if sample_weight is not None:
        weights = read_weights(sample_weight, len(model_mask))
    y, mask, labels = _read_truth(y_true, model_mask, model_labels, weights)

    # A user's metric gets labels and groups as they were given. Our own take codes,
    # so that text is read once for all of them.
    as_given = {"labels": labels, "sensitive_features": judged_groups}
    as_codes: dict[str, Data] = {"labels": range(len(labels))}
    has_built_in = any(map(_is_built_in, scorer.metrics.values()))
    groups = None
    if scorer._needs_groups and has_built_in:
        groups = _encode_groups(judged_groups, scorer.intersect, weights)
        as_codes["sensitive_features"] = groups
    # Offered only if False, so that a metric's own setting of it stands.
    if not scorer.intersect:
        as_given["intersect"] = as_codes["intersect"] = False
    # Not offered but passed, so that a metric without weights fails loudly.
    passed = {} if sample_weight is None else {"sample_weight": sample_weight}

    scores = {}
    for name, metric in scorer.metrics.items():
        weighted = partial(metric, **passed)
        if metric in (METRICS["full_set_rate"], METRICS["typical_set_size"]):
            # A set is full if it holds every label that the model knows.
            score = call_metric(weighted, None, model_mask)
        elif _is_built_in(metric):
            score = call_metric(weighted, y, mask, **as_codes)
            if np.isnan(score):
                score = _WORST_ERROR
        else:
            score = call_metric(weighted, y_true, mask, **as_given)
        if metric is METRICS["singleton_error_difference"]:
            compared = as_codes["sensitive_features"]
            if _decides_for_one_group(mask, compared, weights, scorer.intersect):
                score = _WORST_ERROR
        scores[name] = -score if name in scorer.negated else score
    return ScoredSets(scores, y, mask, labels, groups, weights)


def _read_groups(
    scorer: SetScorer, X: Data, sensitive_features: Data
) -> tuple[Data, Data]:
    """Return the groups that the metrics compare, and those that the partition gets.

    The scorer's columns are for the first, and routed groups for the second. Each
    stands in where the other is missing.
    """
    from_columns = choose_groups(X, None, scorer.sensitive_columns)
    judged = sensitive_features if from_columns is None else from_columns
    predicted = from_columns if sensitive_features is None else sensitive_features
    if scorer._needs_groups and judged is None:
        raise ValueError(f"This scorer got no groups. {_HOW_TO_PASS_GROUPS}")
    return judged, predicted


def _is_built_in(metric: Callable[..., float]) -> bool:
    return metric in METRICS.values()


def _decides_for_one_group(
    mask: Bools, groups: Groups, weights: Floats, intersect: bool
) -> bool:
    """Tell whether, of an attribute's several groups, only one has one-label sets."""
    is_decided = count_labels(mask) == 1
    attributes = [groups] if intersect else groups.apart()
    for attribute in attributes:
        is_group = attribute.is_complete
        n_keys = len(attribute.keys)
        totals = np.bincount(attribute.codes, weights, n_keys)[is_group]
        decided = np.bincount(attribute.codes, weights * is_decided, n_keys)[is_group]
        if np.count_nonzero(decided) == 1 and np.count_nonzero(totals) > 1:
            return True
    return False


def _encode_groups(features: Data, intersect: bool, weights: Floats) -> Groups:
    """Read the groups for all metrics, which then don't warn of missing values."""
    groups = encode_groups(features, len(weights), allow_missing=True)
    counted = groups.take(np.flatnonzero(weights))
    check_answered(counted, intersect)
    warn_of_missing(counted, intersect)
    return groups


def _read_truth(
    y_true: Data, mask: Bools, labels: list[Any], weights: Floats
) -> tuple[Ints, Bools, list[Any]]:
    """Return each true label's column, and the sets with a column for every label.

    So a user's metric can look up any true label, and no metric warns again.
    """
    if count_rows(y_true) != len(mask):
        raise ValueError(f"X has {len(mask)} rows, but y has {count_rows(y_true)}.")
    y, new = encode_truth(y_true, labels, is_needed=weights > 0)
    if not new:
        return y, mask, labels
    # A rare class may be in this fold alone. That caps every candidate's coverage,
    # which whoever reads the search should know.
    new_weights = np.bincount(y, weights)[len(labels) :]
    counted = [new[i] for i in np.flatnonzero(new_weights)]
    warn_of_new_labels(counted, new_weights.sum() / weights.sum(), "y")
    return y, np.pad(mask, [(0, 0), (0, len(new))]), [*labels, *new]


def make_set_scorer(
    metric: Callable[..., float],
    *,
    greater_is_better: bool = True,
    sensitive_columns: Data = None,
    intersect: bool = True,
) -> SetScorer:
    """Make a scorer from a metric of sets.

    Parameters
    ----------
    metric : callable
        Called with `y_true` of shape (n_samples,) and sets of shape
        (n_samples, n_classes), plus `labels` and `sensitive_features` if it names them.
        A true label that the model doesn't know gets a last column, which no set holds.
    greater_is_better : bool, default=True
        If False, the scorer returns the negative of the metric.
    sensitive_columns : str, int or list of them, default=None
        Columns of X that hold the groups. Without them, a metric that compares groups
        needs metadata routing to be on.
    intersect : bool, default=True
        Whether several columns of groups mean their intersection. If False, each column
        is judged apart, and a gap is the largest of theirs.

    Returns
    -------
    scorer : SetScorer
        A scorer that returns a float.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.metrics import mean_set_size
    >>> from fair_mapie.model_selection import make_set_scorer
    >>> scorer = make_set_scorer(mean_set_size, greater_is_better=False)
    >>> clf = FairConformalClassifier(GaussianNB(), random_state=0)
    >>> cross_val_score(clf, *load_iris(return_X_y=True), scoring=scorer).shape
    (5,)
    """
    name = getattr(metric, "__name__", repr(metric))
    negated = [] if greater_is_better else [name]
    return SetScorer({name: metric}, negated, sensitive_columns, intersect)


def fairness_scorers(
    *,
    sensitive_columns: Data = None,
    intersect: bool = True,
    extra: Mapping[str, Callable[..., float]] | None = None,
) -> SetScorer:
    """Make one scorer for coverage, set size, and their gaps between groups.

    Parameters
    ----------
    sensitive_columns : str, int or list of them, default=None
        Columns of X that hold the groups. Without them, metadata routing must be on,
        and `sensitive_features` of shape (n_samples,) or (n_samples, n_columns) must
        be passed to the search's `fit`.
    intersect : bool, default=True
        Whether several columns of groups mean their intersection. If False, each column
        is judged apart, and a gap is the largest of theirs.
    extra : dict of str to callable, default=None
        More metrics of the same sets, each as :func:`make_set_scorer` takes it, under
        the name of its score. Where less is better, start the name with ``neg_``, as
        in ``{"neg_empty_set_rate": empty_set_rate}``: the scorer then negates it.

    Returns
    -------
    scorer : SetScorer
        A scorer that returns a dict with ``coverage``, ``coverage_group_min``,
        ``coverage_label_min``, ``neg_mean_set_size``, ``neg_typical_set_size``,
        ``neg_set_size_difference``, ``neg_coverage_difference``, ``singleton_rate``,
        ``neg_full_set_rate``, ``neg_label_coverage_difference``,
        ``neg_singleton_error`` and ``neg_singleton_error_difference``. The last two
        take their worst value, -1, where no set has exactly one label; the last also
        where only one of several groups has such sets.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.model_selection import fairness_scorers
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> X["site"] = [0, 1] * 75
    >>> clf = FairConformalClassifier(GaussianNB(), random_state=0).fit(X, y)
    >>> list(fairness_scorers(sensitive_columns="site")(clf, X, y))[:3]
    ['coverage', 'coverage_group_min', 'neg_mean_set_size']
    """
    metrics = {SCORE_NAMES[name]: metric for name, metric in METRICS.items()}
    if not isinstance(extra, Mapping | None):
        raise TypeError(f"extra must be a dict from names to metrics; got {extra!r}.")
    for name, metric in (extra or {}).items():
        if not isinstance(name, str) or not callable(metric):
            raise TypeError(
                f"extra must map names to functions of sets; got {name!r}: {metric!r}."
            )
        if name in metrics:
            raise ValueError(f"extra names {name!r}, a built-in score. Rename it.")
        metrics[name] = metric
    negated = {name for name in metrics if name.startswith("neg_")}
    return SetScorer(metrics, negated, sensitive_columns, intersect)
