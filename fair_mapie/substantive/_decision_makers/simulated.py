"""A decision maker that follows a formula."""

import random
from collections.abc import Mapping
from typing import Any

from fair_mapie._inputs.columns import preview
from fair_mapie._inputs.parameters import check_real, make_generator
from fair_mapie._typing import Seed
from fair_mapie.substantive._decision_makers.protocol import Question


class SimulatedDecisionMaker:
    """A stated model of choice, for planning a study's size and for tests.

    Of K labels, each wrong one has the weight 1 and the true one has the weight
    ``(K - 1) * skill / (1 - skill)``. A set multiplies the weights of its labels by
    `reliance`. The answer is drawn in proportion to the weights. So `skill` is the
    unaided accuracy, and a set of the true label alone has the odds ratio `reliance`.

    It never reads the items: :func:`run_study` tells it the true label and the group
    instead, and marks the trials as simulated. They show what follows from these
    assumptions, and nothing about people or language models.

    Parameters
    ----------
    skill : float or dict of float by group, default=0.5
        The chance of a right answer without a set, strictly between 0 and 1.
    reliance : float or dict of float by group, default=5.0
        How strongly a set attracts the answer. At 1 it is ignored.
    consistency : float, default=0.5
        The chance that an answer reuses the item's own random number instead of a
        new one, from 0 to below 1. It correlates the answers on one item, and leaves
        every accuracy as it is.
    random_state : int, RandomState or None, default=None
        Fixes the answers.

    Examples
    --------
    >>> from fair_mapie.substantive import SimulatedDecisionMaker, run_study
    >>> maker = SimulatedDecisionMaker({"a": 0.8, "b": 0.3}, random_state=0)
    >>> trials = run_study(
    ...     range(2000), [0] * 2000, {"marginal": [{0, 1}] * 2000}, maker,
    ...     sensitive_features=["a", "b"] * 1000, labels=[0, 1, 2], coverage=0.9,
    ...     cache=None, progress=False,
    ... )
    >>> trials.query("arm == 'control'").groupby("group")["correct"].mean().round(1)
    group
    a    0.8
    b    0.3
    Name: correct, dtype: float64
    """

    def __init__(
        self,
        skill: float | Mapping[Any, float] = 0.5,
        *,
        reliance: float | Mapping[Any, float] = 5.0,
        consistency: float = 0.5,
        random_state: Seed = None,
    ) -> None:
        for value in skill.values() if isinstance(skill, Mapping) else [skill]:
            check_real(value, "skill", 0, 1)
        for value in reliance.values() if isinstance(reliance, Mapping) else [reliance]:
            check_real(value, "reliance", 0)
        check_real(consistency, "consistency", 0, 1, closed="left")
        self.skill = skill
        self.reliance = reliance
        self.consistency = consistency
        self._seed = int(make_generator(random_state).integers(2**63))

    def prepare(self, question: Question) -> dict[str, Any]:
        """Weigh the labels.

        Parameters
        ----------
        question : Question
            The decision to make, from :func:`run_study`. Its item is the row's number,
            the position of its true label, and its group.

        Returns
        -------
        request : dict
            The labels, their weights and the seeds of the draw.
        """
        row, true_position, group = question.item
        skill = _for_group(self.skill, "skill", group)
        reliance = _for_group(self.reliance, "reliance", group)
        # With the true label first, one random number is right or wrong in most arms.
        labels = list(question.labels)
        labels.insert(0, labels.pop(true_position))

        shown = set(question.prediction_set or ())
        weights = [reliance if label in shown else 1.0 for label in labels]
        weights[0] *= (len(labels) - 1) * skill / (1 - skill)

        # Each draw has its own seed, so no answer depends on the order of asking.
        item_seed = f"{self._seed} {row}"
        # Keys hold this text, in which control is "None" and an empty set is "()".
        set_seed = question.prediction_set and list(map(str, question.prediction_set))
        return {
            "labels": [str(label) for label in labels],
            "weights": weights,
            "consistency": self.consistency,
            "item_seed": item_seed,
            "trial_seed": f"{item_seed} {question.repeat} {set_seed}",
        }

    def answer(self, request: Mapping[str, Any]) -> str:
        """Draw a label.

        Parameters
        ----------
        request : dict
            What `prepare` returned.

        Returns
        -------
        reply : str
            The label, as text.
        """
        generator = random.Random(request["trial_seed"])
        if generator.random() < request["consistency"]:
            generator.seed(request["item_seed"])
        return generator.choices(request["labels"], request["weights"])[0]


def _for_group(setting: float | Mapping[Any, float], name: str, group: Any) -> float:
    if not isinstance(setting, Mapping):
        return setting
    if group not in setting:
        raise ValueError(
            f"{name} has values for {preview(setting)}, but none for the group "
            f"{group!r}. Give one for each group."
        )
    return setting[group]
