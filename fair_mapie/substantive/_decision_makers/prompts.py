"""The words that a language model reads."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from string import Formatter
from typing import TYPE_CHECKING, NamedTuple

from sklearn.utils import check_scalar

from fair_mapie._inputs import preview
from fair_mapie.substantive._decision_makers.items import render_item
from fair_mapie.substantive._decision_makers.protocol import Question

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionContentPartParam as Part

CONTROL_TEMPLATE = """\
{task}

{item}

The possible labels are:
{labels}

Reply with exactly one label and nothing else."""
SET_TEMPLATE = """\
{task}

{item}

The possible labels are:
{labels}

A classifier offers a shortlist. On average, its shortlists hold the right label \
at least {coverage} of the time. You may choose a label that is not on it. \
The shortlist is:
{prediction_set}

Reply with exactly one label and nothing else."""


@dataclass(frozen=True, kw_only=True)
class Prompter:
    """The settings and the prompts of a decision maker that reads."""

    task: str = "Choose the label that best fits this item."
    control_template: str = field(default=CONTROL_TEMPLATE, repr=False)
    set_template: str = field(default=SET_TEMPLATE, repr=False)
    shuffle: bool = True
    random_state: int = 0

    def __post_init__(self) -> None:
        check_scalar(self.random_state, "random_state", Integral)
        _check_template(self.control_template, "control_template", treated=False)
        _check_template(self.set_template, "set_template", treated=True)


class Prompt(NamedTuple):
    """A prompt's text, the item's images and recordings, and the labels as listed."""

    text: str
    attachments: list[Part]
    labels: list[str]


def write_prompt(settings: Prompter, question: Question, separator: str) -> Prompt:
    """Fill the question's template, with `separator` between labels."""
    item, attachments = render_item(question.item)
    seed = None
    if settings.shuffle:
        # By content, not position: adding or dropping items keeps the rest cached.
        source = [int(settings.random_state), question.repeat, item, attachments]
        seed = hashlib.sha256(json.dumps(source).encode()).hexdigest()
    template, labels = settings.control_template, _order(question.labels, seed)
    fields = {"task": settings.task, "item": item, "labels": separator.join(labels)}
    if question.prediction_set is not None:
        template, shown = settings.set_template, _order(question.prediction_set, seed)
        fields["prediction_set"] = separator.join(shown) or "(empty)"
    if question.coverage is not None:
        fields["coverage"] = _percent(question.coverage)
    # Braces in the values stay text: `format` makes one pass.
    return Prompt(template.format(**fields), attachments, labels)


def _check_template(template: str, name: str, *, treated: bool) -> None:
    """Refuse a template that hides the item or the set, or has an unknown field."""
    needed = {"item", "prediction_set"} if treated else {"item"}
    optional = {"task", "labels", "coverage"} if treated else {"task", "labels"}
    try:
        fields = {found for _, found, _, _ in Formatter().parse(template)} - {None}
    except ValueError:
        fields = set()
    if not needed <= fields <= needed | optional:
        raise ValueError(
            f"{name} must have the fields {preview(sorted(needed))} in braces, and may "
            f"have only {preview(sorted(optional))} besides. Double any brace that is "
            f"plain text. Got {template!r}."
        )


def _order(labels: Iterable[object], seed: str | None) -> list[str]:
    names = [str(label) for label in labels]
    if seed is not None:
        # Sorting by digest gives a set the order of the full list, and stays the same
        # in every version of Python and NumPy, as cached prompts need.
        names.sort(key=lambda name: hashlib.sha256((seed + name).encode()).digest())
    return names


def _percent(coverage: float) -> str:
    """Round down, so that the prompt never claims more than the method does."""
    return f"{math.floor(round(coverage * 1000, 3)) / 10:g}%"
