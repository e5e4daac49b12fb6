"""Every use of another library's private name."""

from collections.abc import Iterable
from inspect import signature
from typing import Any

from mapie.classification import SplitConformalClassifier
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils.validation import _check_method_params as take_param_rows
from sklearn.utils.validation import _num_samples as count_rows

__all__ = [
    "MapieStateMixin",
    "WeightedScorerMixin",
    "count_rows",
    "safe_indexing",
    "take_param_rows",
]


class MapieStateMixin(SplitConformalClassifier):
    """MAPIE's classifier, with read access to the model that its `fit` keeps."""

    def _fitted_model(self) -> Any | None:
        return self._mapie_classifier.estimator if self._is_fitted else None


class WeightedScorerMixin:
    """Answers the question that searches put to scorers when routing is off."""

    metrics: dict[str, Any]

    def _accept_sample_weight(self) -> bool:
        metrics: Iterable[Any] = self.metrics.values()
        return all("sample_weight" in signature(m).parameters for m in metrics)
