"""Dask collections, one partition at a time. Dask is imported only when given one."""

from collections.abc import Callable
from copy import deepcopy
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fair_mapie._inputs import is_lazy
from fair_mapie._typing import Bools, Data

__all__ = ["compute_partitions", "is_lazy", "map_masks"]

T = TypeVar("T")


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
    _check_same_shuffles(parts)
    # Wrapped once, so that a fitted model travels to each worker once.
    shared = dask.delayed(function, traverse=False)
    return [
        dask.delayed(_call)(shared, **dict(zip(parts, partition, strict=True)))
        for partition in zip(*parts.values(), strict=True)
    ]


def _call(function: Callable[..., T], **partition: Data) -> T:
    for (name_a, a), (name_b, b) in combinations(partition.items(), 2):
        # Stricter than in memory: a key that one lacks may be in another partition.
        indexed = all(isinstance(part, pd.Series | pd.DataFrame) for part in (a, b))
        if len(a) != len(b) or (indexed and len(a) and not a.index.equals(b.index)):
            raise ValueError(
                f"A partition of {name_a} and of {name_b} holds different rows, or "
                "the same rows in different orders, so matching rows by position "
                "would pair the wrong people. Take them from one DataFrame."
            )
    return function(**partition)


def _partitions(data: Data) -> list[Any]:
    """Return a task for each block of rows, with the keys that its frame gave it.

    The optimizer would give each selection of columns its own reading and shuffling,
    with its own partitions and order of rows. Without it they share those tasks.
    """
    if hasattr(data, "chunks"):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1), method="tasks")
        return list(data.to_delayed(optimize_graph=False).ravel())
    return data.to_delayed(optimize_graph=False)


def _check_same_shuffles(parts: dict[str, list[Any]]) -> None:
    """Refuse inputs that were shuffled apart: each run gives another order."""
    from dask.optimization import cull

    if len(parts) < 2:
        return
    graph: dict[Any, Any] = {}
    for tasks in parts.values():
        graph.update(tasks[0].dask)
    shuffles = {
        name: set(filter(_is_barrier, cull(graph, [task.key for task in tasks])[0]))
        for name, tasks in parts.items()
    }
    for a, b in combinations(shuffles, 2):
        if shuffles[a] != shuffles[b]:
            raise ValueError(
                f"{a} and {b} don't come from one run of a merge, shuffle or sort, so "
                "their rows may be in different orders. Take them from one DataFrame. "
                "To use `persist` or arrays, persist that frame first."
            )


def _is_barrier(key: Any) -> bool:
    """Recognize the task that ends a shuffle on disk, or between workers."""
    name = key[0] if isinstance(key, tuple) else key
    return str(name).startswith(("barrier-", "shuffle-barrier-"))
