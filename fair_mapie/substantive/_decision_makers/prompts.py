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
        _check_template(
            self.control_template,
            "control_template",
            needed={"item"},
            optional={"task", "labels"},
        )
        _check_template(
            self.set_template,
            "set_template",
            needed={"item", "prediction_set"},
            optional={"task", "labels", "coverage"},
        )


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
    labels = _list_labels(question.labels, seed)

    fields = {"task": settings.task, "item": item, "labels": separator.join(labels)}
    if question.prediction_set is None:
        template = settings.control_template
    else:
        template = settings.set_template
        in_set = _list_labels(question.prediction_set, seed)
        fields["prediction_set"] = separator.join(in_set) or "(empty)"
    if question.coverage is not None:
        fields["coverage"] = _as_percentage(question.coverage)
    # Braces in the values stay text: `format` makes one pass.
    return Prompt(template.format(**fields), attachments, labels)


def _check_template(
    template: str, name: str, *, needed: set[str], optional: set[str]
) -> None:
    """Refuse a template that hides the item or the set, or has an unknown field."""
    fields = _find_fields(template)
    missing = needed - fields
    unknown = fields - needed - optional
    if missing or unknown:
        raise ValueError(
            f"{name} must have the fields {preview(sorted(needed))} in braces, and may "
            f"have only {preview(sorted(optional))} besides. Double any brace that is "
            f"plain text. Got {template!r}."
        )


def _find_fields(template: str) -> set[str]:
    """Return the names in braces. With unmatched braces, a template has none."""
    try:
        pieces = list(Formatter().parse(template))
    except ValueError:
        return set()
    return {name for _, name, _, _ in pieces if name is not None}


def _list_labels(labels: Iterable[object], seed: str | None) -> list[str]:
    """Return the labels as text, shuffled if there is a seed."""
    names = [str(label) for label in labels]
    if seed is not None:
        # Sorting by digest gives a set the order of the full list, and stays the same
        # in every version of Python and NumPy, as cached prompts need.
        names.sort(key=lambda name: hashlib.sha256((seed + name).encode()).digest())
    return names


def _as_percentage(coverage: float) -> str:
    """Round down, so that the prompt never claims more than the method does."""
    # Rounding first keeps a float's last-bit error from costing a tenth of a percent.
    per_mille = round(coverage * 1000, 3)
    return f"{math.floor(per_mille) / 10:g}%"
