"""Keys for the cache, which must change with anything that could change a result."""

import hashlib
import io
import pickle
import sys
from types import SimpleNamespace
from typing import Any

import joblib
from sklearn import get_config
from sklearn.base import clone

# Code that changes only with its version. Any other may have been edited, and so may
# whatever it calls or reads, which no inspection can list.
LIBRARIES = {
    *sys.stdlib_module_names,
    "catboost",
    "fairlearn",
    "imblearn",
    "lightgbm",
    "numpy",
    "pandas",
    "polars",
    "pyarrow",
    "scipy",
    "sklearn",
    "xgboost",
}


def digest(*data: object) -> str:
    """Hash the pickle. On columns of text, this is far faster than `joblib.hash`."""
    sha = hashlib.sha256()
    # The pickle goes straight into the hash, so that a large table isn't copied.
    pickle.dump(data, SimpleNamespace(write=sha.update), protocol=4)
    return sha.hexdigest()


def hash_settings(model: Any, fit_params: dict[str, Any]) -> str | None:
    """Hash all that decides a fit besides the data, or return None if nothing can."""
    unfitted = clone(model)
    packages = _find_packages([unfitted, fit_params])
    if packages is None or not packages <= LIBRARIES or _reads_files(model):
        return None
    versions = {
        name: getattr(sys.modules[name], "__version__", sys.version)
        for name in packages
    }
    return joblib.hash([unfitted, get_config(), versions])


def _reads_files(model: Any) -> bool:
    """Tell whether a vectorizer takes X for the names of files, which may change."""
    return any(
        name.endswith("__input") and value != "content"
        for name, value in model.get_params().items()
    )


def _find_packages(value: object) -> set[str] | None:
    """Return the packages of all the code in a value, or None if some has no name."""
    finder = _PackageFinder()
    try:
        finder.dump(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        # It holds a lambda, a local function or class, or an open resource.
        return None
    return finder.packages


class _PackageFinder(pickle.Pickler):
    """A pickler that notes where each function and class that it meets comes from."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.packages: set[str] = set()

    def persistent_id(self, value: object) -> None:
        # Pickle shows this hook every object at any depth, and goes on if it gets None.
        if callable(value):
            module = getattr(value, "__module__", None) or type(value).__module__
            self.packages.add(module.partition(".")[0])
