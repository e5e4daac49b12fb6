"""The conformal settings of an estimator or a comparison, checked."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fair_mapie._inputs import check_levels, check_option
from fair_mapie._typing import Data, Floats
from fair_mapie.conformity_scores import BaseScore
from fair_mapie.conformity_scores._resolve import resolve_score
from fair_mapie.partitions import BasePartition, DecideOrDefer
from fair_mapie.partitions._resolve import resolve_partition


@dataclass(frozen=True)
class Settings:
    """The partition and the score are private copies, and are never fitted."""

    partition: BasePartition
    score: BaseScore
    levels: Floats
    # Whether the user gave a list of levels, and so expects an axis for them.
    has_level_axis: bool
    allow_empty: bool
    handle_unknown: Literal["error", "full_set"]
    n_jobs: int | None
    recalibrate: bool | Literal["auto"]
    sensitive_columns: Data
    min_label_coverage: float | Mapping[Any, float] | None


def read_settings(
    partition: str | BasePartition,
    confidence_level: float | Iterable[float],
    conformity_score: Any,
    allow_empty: bool = True,
    handle_unknown: Literal["error", "full_set"] = "error",
    n_jobs: int | None = None,
    recalibrate: bool | Literal["auto"] = False,
    sensitive_columns: Data = None,
    min_label_coverage: float | Mapping[Any, float] | None = None,
) -> Settings:
    """Check what the user passed, and turn names into objects."""
    check_option(allow_empty, "allow_empty", [True, False])
    check_option(handle_unknown, "handle_unknown", ["error", "full_set"])
    check_option(recalibrate, "recalibrate", ["auto", True, False])
    resolved = resolve_partition(partition)
    if isinstance(resolved, DecideOrDefer) and recalibrate == "auto":
        # Zeros harm no decision, and a random third would tie it to the seed.
        recalibrate = False
    return Settings(
        levels=check_levels(confidence_level),
        has_level_axis=np.iterable(confidence_level),
        score=resolve_score(conformity_score),
        partition=resolved,
        allow_empty=allow_empty,
        handle_unknown=handle_unknown,
        n_jobs=n_jobs,
        recalibrate=recalibrate,
        sensitive_columns=sensitive_columns,
        min_label_coverage=copy(min_label_coverage),
    )
