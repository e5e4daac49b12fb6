"""Type aliases shared by the package."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Matplotlib is optional, and is imported only when something is drawn.
if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.RandomState | None
# Whatever container the user holds: a list, array, frame, sparse matrix, ...
Data: TypeAlias = Any
