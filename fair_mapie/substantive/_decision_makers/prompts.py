"""The words that a language model reads."""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from string import Formatter

from sklearn.utils import check_scalar

from fair_mapie._inputs.columns import preview
from fair_mapie.substantive._decision_makers.items import Attachment, render_item
from fair_mapie.substantive._decision_makers.protocol import Question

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
class PromptSettings:
    """The settings that all language models share, from which prompts are written."""

    task: str = "Choose the label that best fits this item."
    control_template: str = field(default=CONTROL_TEMPLATE, repr=False)
    set_template: str = field(default=SET_TEMPLATE, repr=False)
    shuffle: bool = True
    random_state: int = 0

    def __post_init__(self) -> None:
        check_scalar(self.random_state, "random_state", Integral)
        _check_template(self.control_template, "control_template", has_set=False)
        _check_template(self.set_template, "set_template", has_set=True)


def write_prompt(
    settings: PromptSettings, question: Question, separator: str
) -> tuple[str, list[Attachment], list[str]]:
    """Return the text, the attachments, and the labels as `separator` joins them."""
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
        # Rounded down, so that the prompt never claims more than the method does. The
        # inner rounding keeps a last-bit error from costing a tenth of a percent.
        per_mille = math.floor(round(question.coverage * 1000, 3))
        fields["coverage"] = f"{per_mille / 10:g}%"
    # Braces in the values stay text: `format` makes one pass.
    return template.format(**fields), attachments, labels


def _check_template(template: str, name: str, *, has_set: bool) -> None:
    """Refuse a template that hides the item or the set, or has an unknown field."""
    needed = {"item", "prediction_set"} if has_set else {"item"}
    optional = {"task", "labels", "coverage"} if has_set else {"task", "labels"}
    try:
        fields = {name for _, name, _, _ in Formatter().parse(template)} - {None}
    except ValueError:
        # A brace is unmatched.
        fields = set()
    if not needed <= fields <= needed | optional:
        raise ValueError(
            f"{name} must have the fields {preview(sorted(needed))} in braces, and may "
            f"have only {preview(sorted(optional))} besides. Double any brace that is "
            f"plain text. Got {template!r}."
        )


def _list_labels(labels: Iterable[object], seed: str | None) -> list[str]:
    """Return the labels as text, shuffled if there is a seed."""
    names = [str(label) for label in labels]
    if seed is not None:
        # Sorting by digest gives a set the order of the full list, and stays the same
        # in every version of Python and NumPy, as cached prompts need.
        names.sort(key=lambda name: hashlib.sha256((seed + name).encode()).digest())
    return names
