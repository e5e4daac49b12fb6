"""What the user accepts, read from the arguments of `audit`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from fair_mapie._inputs import check_option, check_real, describe_key
from fair_mapie._inputs.parameters import find_label, read_caps
from fair_mapie.inspection._statistics.gaps import GAP_KINDS
from fair_mapie.inspection._statistics.rows import AuditRows

Argument: TypeAlias = Literal["confidence_level", "max_gap", "max_error", "min_ratio"]
LEVEL: Argument = "confidence_level"
_SHARES = [name for name, kind in GAP_KINDS.items() if not kind.is_size]


@dataclass(frozen=True)
class Target:
    """A limit on a figure, which is named as its gap is.

    `label` is the one label that the user named with it, as a position. Without one,
    the limit is for all labels but the `exempt`, which have limits of their own.
    """

    argument: Argument
    figure: str
    limit: float
    label: int | None = None
    exempt: tuple[int, ...] = ()

    def applies_to(self, n_labels: int) -> list[int]:
        """Return the positions of the labels that the limit is for."""
        if self.label is not None:
            return [self.label]
        return [label for label in range(n_labels) if label not in self.exempt]

    def name(self, labels: list[Any]) -> str:
        """Return the target's key in the table of targets."""
        name: str = self.argument
        if self.argument == "max_gap":
            name = self.figure
        elif self.argument == "min_ratio":
            name = f"{self.figure}_ratio"
        if self.label is None:
            return name
        return f"{name}[{describe_key(labels[self.label])}]"


def read_targets(
    rows: AuditRows,
    confidence_level: float | None,
    max_gap: float | Mapping[str, float] | None,
    max_error: float | Mapping[Any, float] | None,
    min_ratio: Mapping[Any, float] | None,
) -> list[Target]:
    """Check the targets, and return one for each number among them."""
    targets = []
    if confidence_level is not None:
        check_real(confidence_level, LEVEL, 0, 1)
        targets.append(Target(LEVEL, "coverage", confidence_level))
    if max_gap is not None:
        targets += _read_max_gap(max_gap)
    if max_error is not None:
        _check_has_truth("max_error", "decision_error", rows)
        targets += _read_max_error(max_error, rows.labels)
    if min_ratio is not None:
        targets += _read_min_ratio(min_ratio, rows)

    for target in targets:
        _check_has_truth(target.argument, target.figure, rows)
    return targets


def _check_has_truth(argument: Argument, figure: str, rows: AuditRows) -> None:
    if GAP_KINDS[figure].needs_truth and not rows.has_truth:
        raise ValueError(
            f"{argument} for {figure} can't be checked without the true labels. Pass "
            "y_true, or leave this target out until they are known."
        )


def _read_max_error(
    max_error: float | Mapping[Any, float], labels: list[Any]
) -> list[Target]:
    """Return one cap for all labels, or a cap for each named one, in their order."""
    caps = read_caps(max_error, labels)
    if not isinstance(max_error, Mapping):
        return [Target("max_error", "decision_error", max_error)]
    named = np.flatnonzero(~np.isnan(caps)).tolist()
    return [Target("max_error", "decision_error", caps[i], label=i) for i in named]


def _read_max_gap(max_gap: float | Mapping[str, float]) -> list[Target]:
    limits = max_gap if isinstance(max_gap, Mapping) else {"set_size": max_gap}
    for name, limit in limits.items():
        check_option(name, "A key of max_gap", GAP_KINDS)
        # A share of 5 would be meant as 5%, and would accept any gap.
        largest = np.inf if GAP_KINDS[name].is_size else 1
        check_real(limit, f"max_gap for {name}", 0, largest, closed="both")
    return [Target("max_gap", name, limit) for name, limit in limits.items()]


def _read_min_ratio(min_ratio: Mapping[Any, float], rows: AuditRows) -> list[Target]:
    if not isinstance(min_ratio, Mapping):
        raise TypeError(
            "min_ratio must be a dict that says which share to compare, such as "
            f"{{'decision_rate': 0.8}}; got {min_ratio!r}."
        )
    given = [_read_ratio(key, limit, rows) for key, limit in min_ratio.items()]

    # A limit for one label replaces, for that label, the limit for all.
    targets = []
    for target in given:
        if target.label is not None:
            targets.append(target)
            continue
        of_figure = [other.label for other in given if other.figure == target.figure]
        exempt = tuple(label for label in of_figure if label is not None)
        if len(exempt) < len(rows.labels):
            targets.append(replace(target, exempt=exempt))
    return targets


def _read_ratio(key: Any, limit: float, rows: AuditRows) -> Target:
    names_a_label = isinstance(key, tuple) and len(key) == 2
    name = key[0] if names_a_label else key
    check_option(name, "A key of min_ratio", _SHARES)
    check_real(limit, f"min_ratio for {name}", 0, 1)
    if not names_a_label:
        return Target("min_ratio", name, limit)

    if GAP_KINDS[name].within is None:
        raise ValueError(
            f"min_ratio has the key {key!r}, but {name} is not taken by label. Use the "
            f"key {name!r}."
        )
    if rows.outcomes.labels is None:
        raise ValueError(
            f"min_ratio names the label {key[1]!r}, but nothing says which column of "
            "the sets that is. Pass labels=estimator.classes_."
        )
    label = find_label(key[1], rows.labels, "min_ratio")
    return Target("min_ratio", name, limit, label)
