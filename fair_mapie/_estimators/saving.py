"""Pickles record our version, and warn under another as scikit-learn's do."""

import warnings
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sklearn.exceptions import InconsistentVersionWarning

_KEY = "_fair_mapie_version"


class VersionedPickleMixin:
    """Adds our version to an estimator's saved state."""

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        # First, so that the warning comes before any error in loading the rest.
        return {_KEY: _VersionCheck(type(self).__name__)} | state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name: value for name, value in state.items() if name != _KEY}
        restore = getattr(super(), "__setstate__", vars(self).update)
        restore(state)


@dataclass(frozen=True)
class _VersionCheck:
    """Loading this from a pickle compares the versions."""

    estimator_name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _check_version, (self.estimator_name, _version())


def _check_version(estimator_name: str, saved_version: str) -> None:
    if saved_version != _version():
        warning = InconsistentVersionWarning(
            estimator_name=estimator_name,
            current_sklearn_version=f"{_version()} of fair_mapie",
            original_sklearn_version=f"{saved_version} of fair_mapie",
        )
        warnings.warn(warning, stacklevel=2)


def _version() -> str:
    return import_module("fair_mapie").__version__
