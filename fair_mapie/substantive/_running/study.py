"""From items and sets to a table of trials."""

from collections.abc import Mapping
from contextlib import closing
from numbers import Integral

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from fair_mapie._typing import Data, Ints
from fair_mapie.substantive._decision_makers.protocol import DecisionMaker
from fair_mapie.substantive._decision_makers.simulated import SimulatedDecisionMaker
from fair_mapie.substantive._running.cache import CachePath, ReplyCache
from fair_mapie.substantive._running.design import Design
from fair_mapie.substantive._running.matching import INVALID, LabelMatcher, Parser
from fair_mapie.substantive._running.requests import Requests


def run_study(
    items: Data,
    y_true: Data,
    sets: Mapping[str, Data],
    decision_maker: DecisionMaker,
    *,
    sensitive_features: Data,
    labels: Data,
    coverage: float | Mapping[str, Data],
    cache: CachePath,
    difficulty: Data = "marginal",
    repeats: int = 1,
    parser: Parser = None,
    max_concurrency: int = 1,
    progress: bool = True,
) -> pd.DataFrame:
    """Have a decision maker label each item unaided, and with each method's set.

    Within a repeat, identical requests are sent once, and share the reply. A request
    that fails stops the study with its error, after those under way have finished.

    Parameters
    ----------
    items : table or sequence of shape (n_items,)
        What the decision maker sees: the rows of a table, texts, images or
        recordings. A column that gives away the true label is refused.
    y_true : array-like of shape (n_items,)
        The true labels.
    sets : dict of array-like of shape (n_items, n_classes)
        Each method's sets under its name, in any form that the metrics accept.
    decision_maker : DecisionMaker
        Who answers.
    sensitive_features : array-like of shape (n_items,) or (n_items, n_features)
        Each item's group. Several columns give their intersections.
    labels : array-like of shape (n_classes,)
        Every label, in the order of the sets' columns: the estimator's ``classes_``.
    coverage : float or dict of float by method
        The coverage that each method claims, which the decision maker is told: a
        fitted estimator's ``partition_.coverage_``.
    cache : path or None
        The SQLite file that keeps each reply as it arrives, so that the same call
        resumes a stopped study. It holds the replies and a digest of each request,
        and no prompt or API key. There is no default, because with None a failure
        loses the replies.
    difficulty : str or array-like of shape (n_items,), default="marginal"
        The method whose set size measures an item's difficulty, or the difficulties.
    repeats : int, default=1
        How often each item is asked in each arm.
    parser : callable, optional
        Takes a finished reply, without its reasoning, and returns the label or None.
        By default a label counts only alone, or after a prefix such as "Answer:".
        The cache holds whole replies, so another parser needs no new request.
    max_concurrency : int, default=1
        The most requests under way at once. Above 1 they are sent from threads.
    progress : bool, default=True
        Whether to show a progress bar, which opens with the number of requests.

    Returns
    -------
    trials : DataFrame of shape (repeats * n_items * (1 + n_methods), 15)
        One row for each trial, with these columns:

        - ``item`` (its position), ``arm`` (``"control"`` or a method), ``repeat``;
        - ``group``, ``label``, ``difficulty``: facts of the item;
        - ``set_size``, ``covered``: facts of the set, missing for control;
        - ``reply``, and ``answer``: the label that it names, missing if invalid;
        - ``correct``, ``adopted`` (the answer is in the set), ``invalid``: 0 or 1;
        - ``simulated``: whether a :class:`SimulatedDecisionMaker` answered;
        - ``first_copy``: the first item with the same prompt, whose replies it shares.

    Warns
    -----
    UserWarning
        If replies give no label as their answer, with their number in each arm. They
        are invalid, and count as wrong.

    See Also
    --------
    count_requests : The number of requests that this would send.
    analyze_study : Who gained from the sets.

    Notes
    -----
    A cached request is asked anew after a change of the prompt, an attachment, the
    repeat, the server, the model, its options, or headers and query parameters other
    than keys and tokens. For a local model, its `dtype`, its weights and the revision
    behind its name count too. The order and number of the items, the time-out and the
    `device` don't. A server doesn't tell which weights it serves, so start a new file
    if those behind a model's name change. A damaged or read-only file is refused before
    any request.

    Examples
    --------
    >>> from fair_mapie.substantive import run_study
    >>> class FirstOption:
    ...     def prepare(self, question):
    ...         return question.prediction_set or question.labels
    ...     def answer(self, options):
    ...         return f"Answer: {options[0].upper()}."
    >>> trials = run_study(
    ...     ["It purrs.", "It barks."], ["cat", "dog"],
    ...     {"marginal": [{"cat", "dog"}, {"dog"}]}, FirstOption(),
    ...     sensitive_features=["a", "b"], labels=["cat", "dog"], coverage=0.9,
    ...     cache=None, progress=False,
    ... )
    >>> trials[["item", "arm", "label", "reply", "answer", "correct", "adopted"]]
       item       arm label         reply answer  correct  adopted
    0     0   control   cat  Answer: CAT.    cat        1        0
    1     0  marginal   cat  Answer: CAT.    cat        1        1
    2     1   control   dog  Answer: CAT.    cat        0        0
    3     1  marginal   dog  Answer: DOG.    dog        1        1
    """
    check_scalar(max_concurrency, "max_concurrency", Integral, min_val=1)
    design = Design(
        items, y_true, sets, sensitive_features, labels, coverage, difficulty, repeats
    )
    # Built first, so that it refuses labels before a request is paid for.
    matcher = LabelMatcher(design.labels, parser)
    with closing(ReplyCache(cache)) as store:
        requests = Requests(design, decision_maker, store)
        replies = requests.send(max_concurrency, progress)
    trials = _tabulate(design, replies, matcher.match_all(replies, design.arms))
    trials["simulated"] = isinstance(decision_maker, SimulatedDecisionMaker)
    # Copies of an item share the key of its first trial, which is in control.
    first_keys = requests.keys[:: len(design.arms)][: len(design.items)]
    _, first_rows, codes = np.unique(first_keys, return_index=True, return_inverse=True)
    trials["first_copy"] = first_rows[codes][trials["item"]]
    return trials


def count_requests(
    items: Data,
    y_true: Data,
    sets: Mapping[str, Data],
    decision_maker: DecisionMaker,
    *,
    sensitive_features: Data,
    labels: Data,
    coverage: float | Mapping[str, Data],
    cache: CachePath,
    difficulty: Data = "marginal",
    repeats: int = 1,
) -> int:
    """Count the requests that :func:`run_study` would send, and send none.

    Parameters
    ----------
    items, y_true, sets, decision_maker
        As in :func:`run_study`.
    sensitive_features, labels, coverage, cache, difficulty, repeats
        As in :func:`run_study`.

    Returns
    -------
    n_requests : int
        The distinct requests that have no reply in the cache.

    Examples
    --------
    Two methods give the second item the same set, so six trials need five requests.

    >>> from fair_mapie.substantive import SimulatedDecisionMaker, count_requests
    >>> sets = {"marginal": [{0}, {0, 1}], "by_group": [{0, 2}, {0, 1}]}
    >>> count_requests(
    ...     range(2), [0, 1], sets, SimulatedDecisionMaker(),
    ...     sensitive_features=["a", "b"], labels=[0, 1, 2], coverage=0.9, cache=None,
    ... )
    5
    """
    design = Design(
        items, y_true, sets, sensitive_features, labels, coverage, difficulty, repeats
    )
    with closing(ReplyCache(cache)) as store:
        requests = Requests(design, decision_maker, store)
    return len(requests.pending)


def _tabulate(design: Design, replies: list[str], answers: Ints) -> pd.DataFrame:
    """Lay out the replies and their answers, which follow `design.trials()`."""
    shape = (design.repeats, len(design.items), len(design.arms))
    repeat, row, arm = np.indices(shape).reshape(3, -1)
    truth = design.y[row]
    in_control = arm == 0
    invalid = answers == INVALID

    # The shape is (n_arms, n_items, n_classes), and control's sets are empty.
    treated = list(design.masks.values())
    masks = np.stack([np.zeros_like(treated[0]), *treated])
    set_size = masks.sum(axis=2)[arm, row]
    covered = masks[arm, row, truth]
    # As an index, INVALID would stand for the last label.
    adopted = masks[arm, row, answers] & ~invalid

    groups = pd.Series(design.groups.keys)
    # An ordered attribute stays ordered, so that the analysis lists its groups so.
    if design.groups.orders and len(design.groups.names) == 1:
        groups = groups.astype(pd.CategoricalDtype(design.groups.keys, ordered=True))
    labels = pd.Series(design.labels)
    # Nullable types keep integer labels whole beside the gaps of invalid replies.
    # With `allow_fill`, pandas leaves a gap at -1, which is INVALID.
    answer_labels = labels.convert_dtypes().array.take(answers, allow_fill=True)
    return pd.DataFrame(
        {
            "item": row,
            "arm": pd.Series(design.arms).array[arm],
            "repeat": repeat,
            "group": groups.array[design.groups.codes[row]],
            "label": labels.array[truth],
            "difficulty": design.difficulty[row],
            "set_size": pd.arrays.IntegerArray(set_size, mask=in_control),
            "covered": pd.arrays.IntegerArray(covered.astype(int), mask=in_control),
            "reply": replies,
            "answer": answer_labels,
            "correct": (answers == truth).astype(int),
            "adopted": adopted.astype(int),
            "invalid": invalid.astype(int),
        }
    )
