"""The words that a language model reads."""

import hashlib
import math
from collections.abc import Iterable
from string import Formatter

from fair_mapie._inputs import preview
from fair_mapie.substantive._protocol import Question

TASK = "Choose the label that best fits this item."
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


def check_template(template: str, name: str, *, treated: bool) -> None:
    """Refuse a template that hides the item or the set, or has an unknown field."""
    needed = {"item", "prediction_set"} if treated else {"item"}
    optional = {"task", "labels", "coverage"} if treated else {"task", "labels"}
    try:
        fields = {field for _, field, _, _ in Formatter().parse(template)} - {None}
    except ValueError:
        fields = set()
    if not needed <= fields <= needed | optional:
        raise ValueError(
            f"{name} must have the fields {preview(sorted(needed))} in braces, and may "
            f"have only {preview(sorted(optional))} besides. Double any brace that is "
            f"plain text. Got {template!r}."
        )


def fill_template(
    template: str, task: str, item: str, question: Question, shuffle_seed: str | None
) -> str:
    """Write the prompt. Braces in the values stay text: `format` makes one pass."""
    fields = {"labels": _list_labels(question.labels, shuffle_seed)}
    if question.prediction_set is not None:
        fields["prediction_set"] = _list_labels(question.prediction_set, shuffle_seed)
    if question.coverage is not None:
        fields["coverage"] = _percent(question.coverage)
    return template.format(task=task, item=item, **fields)


def _list_labels(labels: Iterable[object], seed: str | None) -> str:
    names = [str(label) for label in labels]
    if seed is not None:
        # Sorting by digest gives a set the order of the full list, and stays the same
        # in every version of Python and NumPy, as cached prompts need.
        names.sort(key=lambda name: hashlib.sha256((seed + name).encode()).digest())
    return "\n".join(names) or "(empty)"


def _percent(coverage: float) -> str:
    """Round down, so that the prompt never claims more than the method does."""
    return f"{math.floor(round(coverage * 1000, 3)) / 10:g}%"
