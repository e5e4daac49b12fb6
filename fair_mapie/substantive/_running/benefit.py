"""A scorer that asks a decision maker, so that a search can tune on who gains."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from copy import copy
from dataclasses import InitVar, dataclass
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from filelock import FileLock
from joblib import parallel_config
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.utils import check_scalar

from fair_mapie._inputs.columns import check_aligned
from fair_mapie._inputs.groups import Groups
from fair_mapie._inputs.parameters import check_option
from fair_mapie._typing import Bools, Data, Floats
from fair_mapie.model_selection import SetScorer, fairness_scorers
from fair_mapie.model_selection._pipelines import unwrap
from fair_mapie.model_selection._scorers import score_sets
from fair_mapie.substantive._decision_makers.protocol import DecisionMaker
from fair_mapie.substantive._running.cache import CachePath, ReplyCache, locate
from fair_mapie.substantive._running.design import Design
from fair_mapie.substantive._running.items import read_items
from fair_mapie.substantive._running.matching import LabelMatcher, Parser
from fair_mapie.substantive._running.requests import Requests, check_decision_maker

GAIN_SCORES = ("gain", "gain_group_min", "neg_gain_difference", "neg_max_ror")


@dataclass(eq=False, repr=False)
class BenefitScorer(SetScorer):
    """A scorer of prediction sets by how much they help a decision maker.

    Build one with :func:`benefit_scorers`, which describes the parameters. It is called
    like a :class:`~fair_mapie.model_selection.SetScorer`, and predicts once.

    Examples
    --------
    >>> from fair_mapie.substantive import SimulatedDecisionMaker, benefit_scorers
    >>> benefit_scorers(SimulatedDecisionMaker(), cache=None, sensitive_columns="sex")
    BenefitScorer(SimulatedDecisionMaker)
    """

    sets: InitVar[SetScorer]
    decision_maker: DecisionMaker
    cache: CachePath
    items: Callable[[Data], Data] | None
    score: str | None
    parser: Parser
    max_concurrency: int
    progress: bool

    def __post_init__(self, sets: SetScorer) -> None:
        super().__init__(
            sets.metrics, sets.negated, sets.sensitive_columns, sets.intersect
        )
        # In a dry run, the keys that would be sent, for each candidate and fold.
        self._unsent: list[str] | None = None

    def __call__(
        self,
        estimator: Any,
        X: Data,
        y_true: Data,
        *,
        sensitive_features: Data = None,
        sample_weight: Data = None,
    ) -> float | dict[str, float]:
        sets = score_sets(self, estimator, X, y_true, sensitive_features, sample_weight)
        # This scorer always has built-in metrics that compare groups.
        groups = cast(Groups, sets.groups)
        shown = X if self.items is None else self.items(X)
        check_aligned(items=shown, y=y_true)
        items = read_items(shown, n_rows=len(sets.y))

        classifier = unwrap(estimator)[1]
        n_classes = len(classifier.classes_)
        # A class that the model never saw is no option, so its rows are wrong anyway.
        is_known = sets.y < n_classes
        asked_rows = np.flatnonzero(is_known & (sets.weights > 0))
        design = Design(
            items=[items[row] for row in asked_rows],
            y_true=[sets.labels[position] for position in sets.y[asked_rows]],
            sets={"sets": sets.mask[asked_rows, :n_classes]},
            sensitive_features=groups.take(asked_rows),
            labels=sets.labels[:n_classes],
            coverage=classifier.partition_.coverage_[0],
            difficulty="sets",
            repeats=1,
        )
        matcher = LabelMatcher(design.labels, self.parser)
        with closing(ReplyCache(self.cache)) as cache:
            requests = Requests(design, self.decision_maker, cache)
            if self._unsent is not None:
                self._unsent.extend(requests.pending)
                return 0.0
            replies = self._send(requests)
        answers = matcher.match_all(replies, design.arms)

        correct = np.zeros((len(sets.y), 2), dtype=bool)
        correct[asked_rows] = answers.reshape(-1, 2) == design.y[:, None]
        attributes = [groups] if self.intersect else groups.apart()
        scores = sets.scores | _gain_scores(correct, attributes, sets.weights)
        return scores if self.score is None else scores[self.score]

    def count_requests(self, search: Any, X: Data, y: Data, **params: Any) -> int:
        """Count the requests that a search with this scorer would send, and send none.

        It fits every candidate on every fold. The count is exact if the search, its
        folds, the model and the conformal classifier have a fixed `random_state`.

        Parameters
        ----------
        search : GridSearchCV or RandomizedSearchCV
            The search. It is left as it is.
        X : array-like of shape (n_samples, n_features)
            As for the search's `fit`.
        y : array-like of shape (n_samples,)
            As for the search's `fit`.
        **params : dict
            As for the search's `fit`, such as `sensitive_features`.

        Returns
        -------
        n_requests : int
            The distinct requests that have no reply in the cache.
        """
        if not isinstance(search, GridSearchCV | RandomizedSearchCV):
            raise TypeError(
                "search must be a GridSearchCV or a RandomizedSearchCV, whose "
                f"candidates don't depend on the scores; got {type(search).__name__}. "
                "For an upper bound, count a grid search over all the candidates."
            )
        counter = copy(self)
        counter._unsent = []
        dry_run = clone(search).set_params(scoring=counter, refit=False)
        # Threads, since other processes would each fill a list of their own.
        with parallel_config(backend="threading"):
            dry_run.fit(X, y, **params)
        # Only through a cache do the candidates share their replies.
        return len(counter._unsent if self.cache is None else set(counter._unsent))

    def _send(self, requests: Requests) -> list[str]:
        has_pending = bool(requests.pending)
        # Workers take turns, or they would pay twice for what they share.
        is_shared = has_pending and self.cache is not None
        with FileLock(f"{self.cache}.lock") if is_shared else nullcontext():
            return requests.send(self.max_concurrency, self.progress and has_pending)

    def __sklearn_clone__(self) -> Self:
        # A decision maker may hold a connection or a large model.
        return self

    def __repr__(self) -> str:
        return f"BenefitScorer({type(self.decision_maker).__name__})"


def _gain_scores(
    correct: Bools, attributes: list[Groups], weights: Floats
) -> dict[str, float]:
    """Score `correct`, of shape (n_samples, 2): unaided, then aided.

    With several attributes, each score is the worst of theirs.
    """
    by_attribute = [_compare_groups(correct, groups, weights) for groups in attributes]
    worst = pd.DataFrame(by_attribute).min()
    unaided, aided = np.average(correct, axis=0, weights=weights)
    return {"gain": float(aided - unaided), **worst.to_dict()}


def _compare_groups(
    correct: Bools, groups: Groups, weights: Floats
) -> dict[str, float]:
    counted = groups.is_complete[groups.codes] & (weights > 0)
    codes = groups.codes[counted]
    correct = correct[counted]
    weights = weights[counted, None]
    # A row for each group, and a column for each arm.
    right = pd.DataFrame(weights * correct).groupby(codes).sum().to_numpy()
    wrong = pd.DataFrame(weights * ~correct).groupby(codes).sum().to_numpy()
    gains = np.diff(right / (right + wrong))

    # Haldane's half a row, only for a group whose odds would be 0 or infinite.
    has_zero = ((right == 0) | (wrong == 0)).any(axis=1, keepdims=True)
    correction = has_zero * weights.mean() / 2
    odds = (right + correction) / (wrong + correction)
    odds_ratios = odds[:, 1] / odds[:, 0]
    return {
        "gain_group_min": gains.min(),
        "neg_gain_difference": gains.min() - gains.max(),
        "neg_max_ror": 1 - odds_ratios.max() / odds_ratios.min(),
    }


def benefit_scorers(
    decision_maker: DecisionMaker,
    *,
    cache: CachePath,
    items: Callable[[Data], Data] | None = None,
    sensitive_columns: Data = None,
    intersect: bool = True,
    score: str | None = None,
    parser: Parser = None,
    max_concurrency: int = 1,
    progress: bool = True,
) -> BenefitScorer:
    """Make one scorer for how much a candidate's sets help each group.

    The decision maker labels each validation row unaided, and with its set. Candidates
    mostly give a row the same few sets, and the cache answers those, so a large grid
    costs little more than a small one. :meth:`BenefitScorer.count_requests` gives the
    cost beforehand.

    Parameters
    ----------
    decision_maker : DecisionMaker
        Who answers. It is told the coverage that the candidate claims.
    cache : path or None
        As in :func:`run_study`. The workers of a search share it, and take turns to
        ask. With None, every candidate asks everything again.
    items : callable, optional
        From the validation rows of X to what the decision maker sees, one item for each
        row. By default it sees all of X, sensitive columns included.
    sensitive_columns : str, int or list of them, default=None
        As in :func:`~fair_mapie.model_selection.fairness_scorers`.
    intersect : bool, default=True
        As in :func:`~fair_mapie.model_selection.fairness_scorers`.
    score : str, optional
        The one score to return, for a search that takes no dict, such as a halving one.
    parser, max_concurrency
        As in :func:`run_study`.
    progress : bool, default=True
        Whether to show a progress bar for each candidate and fold with new requests.

    Returns
    -------
    scorer : BenefitScorer
        A scorer that returns the dict of
        :func:`~fair_mapie.model_selection.fairness_scorers`, and also:

        - ``gain``: the accuracy with the sets, less that without;
        - ``gain_group_min``: the gain of the group that gains least;
        - ``neg_gain_difference``: that, less the gain of the group that gains most;
        - ``neg_max_ror``: minus the maxROR of the observed accuracies.

        Sets that help nobody are best by the last two, so choose by the second.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fair_mapie import FairConformalClassifier
    >>> from fair_mapie.model_selection import SelectFairest
    >>> from fair_mapie.substantive import SimulatedDecisionMaker, benefit_scorers
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> X["site"] = [0, 1] * 75
    >>> scorer = benefit_scorers(
    ...     SimulatedDecisionMaker(random_state=0),
    ...     cache=None, sensitive_columns="site", progress=False,
    ... )
    >>> search = GridSearchCV(
    ...     FairConformalClassifier(GaussianNB(), random_state=0),
    ...     {"conformity_score": ["lac", "singleton"]},
    ...     scoring=scorer, refit=SelectFairest(0.8, gap="gain_group_min"),
    ... )
    >>> scorer.count_requests(search, X, y)
    600
    >>> search.fit(X, y).cv_results_["mean_test_gain_group_min"] > 0
    array([ True,  True])
    """
    check_decision_maker(decision_maker)
    check_scalar(max_concurrency, "max_concurrency", Integral, min_val=1)
    if items is not None and not callable(items):
        raise TypeError(
            "items must be a function from rows of X to what the decision maker sees, "
            f"such as lambda X: texts.loc[X.index]; got {type(items).__name__}."
        )
    sets = fairness_scorers(sensitive_columns=sensitive_columns, intersect=intersect)
    if score is not None:
        check_option(score, "score", [*GAIN_SCORES, *sets.metrics])
    # A search would turn a bad path into NaN scores, so it is tried now.
    ReplyCache(cache).close()
    # A search's workers may have started in another folder.
    cache = None if cache is None else locate(cache)
    return BenefitScorer(
        sets, decision_maker, cache, items, score, parser, max_concurrency, progress
    )
