"""What a decision maker is asked, and what it must be able to do."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

# These end replies that are no answers. Caches hold them, so their spelling is fixed.
CUT_OFF = " [cut off]"
REFUSED = " [refused]"
# This ends one that may be an answer next time, and so stays out of the cache.
NOT_KEPT = " [not kept]"


@dataclass(frozen=True)
class Question:
    """One decision to make.

    It names neither the true label, nor the group, nor the method behind the set,
    so a decision maker can't pass them on.

    Attributes
    ----------
    item : object
        What to decide on. A row of a table comes as a dict.
    labels : tuple of shape (n_classes,)
        Every label, in the same order for all questions.
    prediction_set : tuple or None
        The labels in the set, in the order of `labels`. It is None in the control
        arm, and an empty tuple for an empty set.
    coverage : float or None
        The coverage that the set's method claims, or None in the control arm.
    repeat : int
        The number of the repeat, from 0.

    Examples
    --------
    >>> from fair_mapie.substantive import Question
    >>> Question("It purrs.", labels=("cat", "dog")).prediction_set is None
    True
    """

    item: Any
    labels: tuple[Any, ...]
    prediction_set: tuple[Any, ...] | None = None
    coverage: float | None = None
    repeat: int = 0


@runtime_checkable
class DecisionMaker(Protocol):
    """Whoever answers the questions of a study: any object with these two methods.

    The work is split in two so that a study can count, merge and look up its
    requests before it sends one.

    Examples
    --------
    >>> from fair_mapie.substantive import DecisionMaker, Question
    >>> class FirstOption:
    ...     def prepare(self, question):
    ...         return {"options": question.prediction_set or question.labels}
    ...     def answer(self, request):
    ...         return request["options"][0]
    >>> maker = FirstOption()
    >>> isinstance(maker, DecisionMaker)
    True
    >>> maker.answer(maker.prepare(Question("It barks.", ("cat", "dog"), ("dog",))))
    'dog'
    """

    def prepare(self, question: Question) -> Any:
        """Describe a request, without sending it.

        Parameters
        ----------
        question : Question
            The decision to make.

        Returns
        -------
        request : object that JSON can hold
            All that affects the answer, the decision maker's own settings included,
            and the same on every call. Equal requests share one answer within a
            repeat.
        """

    def answer(self, request: Any) -> str | float:
        """Send a request, and raise if it fails.

        Parameters
        ----------
        request : object
            What `prepare` returned.

        Returns
        -------
        reply : str or number
            A label, alone or after a prefix such as "Answer:".
        """


def to_plain(value: object) -> Any:
    """Convert NumPy's values for `json.dumps`."""
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return value.tolist()
    raise TypeError(
        "A decision maker's request may hold only what JSON can: text, numbers, lists "
        f"and dicts. Convert its {type(value).__name__} to one of those."
    )
