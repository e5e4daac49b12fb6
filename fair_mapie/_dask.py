"""Dask collections, one partition at a time. Dask is imported only when given one."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np

from fair_mapie._typing import Bools, Data

T = TypeVar("T")


def is_lazy(data: Data) -> bool:
    """Tell whether `data` is a Dask collection."""
    return hasattr(data, "__dask_graph__")


def map_masks(
    predict: Callable[..., Bools], row_shape: tuple[int, ...], **inputs: Data
) -> Data:
    """Return the sets as a lazy Dask array, with a chunk for each partition."""
    import dask.array

    return dask.array.concatenate(
        [
            dask.array.from_delayed(task, (np.nan, *row_shape), dtype=bool)
            for task in _tasks(_MaskOfPartition(predict, row_shape), inputs)
        ]
    )


def compute_partitions(function: Callable[..., T], **inputs: Data) -> list[T]:
    """Call `function` on each partition of the inputs."""
    import dask

    return list(dask.compute(*_tasks(function, inputs)))


class _MaskOfPartition:
    def __init__(
        self, predict: Callable[..., Bools], row_shape: tuple[int, ...]
    ) -> None:
        # A copy, so that refitting before `compute` doesn't change the sets.
        self.predict, self.row_shape = deepcopy(predict), row_shape

    def __call__(self, X: Data, **params: Data) -> Bools:
        # A filter can leave a partition without rows, which models refuse.
        if not len(X):
            return np.empty((0, *self.row_shape), dtype=bool)
        return self.predict(X, **params)


def _tasks(function: Callable[..., Any], inputs: dict[str, Data]) -> list[Any]:
    import dask

    given = {name: data for name, data in inputs.items() if data is not None}
    parts = {name: _partitions(data) for name, data in given.items() if is_lazy(data)}
    counts = {name: len(parts.get(name, ())) for name in given}
    if len(set(counts.values())) > 1:
        raise ValueError(
            "With Dask, every input must be a Dask collection with the same "
            f"partitions; got these numbers of partitions: {counts}. Take them from "
            "one DataFrame."
        )
    # Wrapped once, so that a fitted model travels to each worker once.
    shared = dask.delayed(function, traverse=False)
    return [
        dask.delayed(_call)(shared, **dict(zip(parts, partition, strict=True)))
        for partition in zip(*parts.values(), strict=True)
    ]


def _call(function: Callable[..., T], **partition: Data) -> T:
    return function(**partition)


def _partitions(data: Data) -> list[Any]:
    if hasattr(data, "chunks"):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        return list(data.to_delayed().ravel())
    return data.to_delayed()
