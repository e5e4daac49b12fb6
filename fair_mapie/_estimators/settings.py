"""The conformal settings of an estimator or a comparison, checked."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, Literal

import numpy as np

from fair_mapie._inputs.parameters import check_levels, check_option
from fair_mapie._typing import Data
from fair_mapie.conformity_scores._resolve import resolve_score
from fair_mapie.partitions import BasePartition, DecideOrDefer
from fair_mapie.partitions._resolve import resolve_partition


class Settings:
    """What the user passed, with names turned into objects.

    The partition and the score are private copies, and are never fitted.
    """

    def __init__(
        self,
        partition: str | BasePartition,
        confidence_level: float | Iterable[float],
        conformity_score: Any,
        allow_empty: bool = True,
        handle_unknown: Literal["error", "full_set"] = "error",
        n_jobs: int | None = None,
        recalibrate: bool | Literal["auto"] = False,
        sensitive_columns: Data = None,
        min_label_coverage: float | Mapping[Any, float] | None = None,
    ) -> None:
        check_option(allow_empty, "allow_empty", [True, False])
        check_option(handle_unknown, "handle_unknown", ["error", "full_set"])
        check_option(recalibrate, "recalibrate", ["auto", True, False])
        self.partition = resolve_partition(partition)
        if isinstance(self.partition, DecideOrDefer) and recalibrate == "auto":
            # Zeros harm no decision, and a random third would tie it to the seed.
            recalibrate = False
        self.levels = check_levels(confidence_level)
        # Whether the user gave a list of levels, and so expects an axis for them.
        self.has_level_axis = np.iterable(confidence_level)
        self.score = resolve_score(conformity_score)
        self.allow_empty = allow_empty
        self.handle_unknown = handle_unknown
        self.n_jobs = n_jobs
        self.recalibrate = recalibrate
        self.sensitive_columns = sensitive_columns
        self.min_label_coverage = copy(min_label_coverage)
