"""Dask collections, one partition at a time. Dask is imported only when given one.

The inputs' graphs are joined as they are. Dask's optimizer would give each selection
of a frame's columns its own reading and its own shuffle, and so its own partitions and
order of rows. Without it they share those tasks, which run once.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd

from fair_mapie._inputs import is_lazy
from fair_mapie._typing import Bools, Data

__all__ = ["compute_partitions", "is_lazy", "map_masks"]

T = TypeVar("T")
Graph: TypeAlias = dict[Any, Any]


def map_masks(
    predict: Callable[..., Bools], row_shape: tuple[int, ...], **inputs: Data
) -> Data:
    """Return the sets as a lazy Dask array, with a chunk for each partition."""
    import dask.array

    # A copy, so that refitting before `compute` doesn't change the sets.
    function = partial(_predict_partition, deepcopy(predict), row_shape)
    graph, tasks = _tasks(function, inputs)
    name = f"predict-mask-{uuid4().hex}"
    graph |= {(name, i, *[0] * len(row_shape)): task for i, task in enumerate(tasks)}
    chunks = ((np.nan,) * len(tasks), *((size,) for size in row_shape))
    return dask.array.Array(graph, name, chunks, dtype=bool)


def compute_partitions(function: Callable[..., T], **inputs: Data) -> list[T]:
    """Call `function` on each partition of the inputs."""
    from dask.delayed import Delayed

    graph, tasks = _tasks(function, inputs)
    name = f"partition-result-{uuid4().hex}"
    results = {(name, i): task for i, task in enumerate(tasks)}
    return Delayed(name, graph | results | {name: (list, list(results))}).compute()


def _predict_partition(
    predict: Callable[..., Bools], row_shape: tuple[int, ...], X: Data, **params: Data
) -> Bools:
    # A filter can leave a partition without rows, which models refuse.
    return predict(X, **params) if len(X) else np.empty((0, *row_shape), dtype=bool)


def _tasks(
    function: Callable[..., Any], inputs: dict[str, Data]
) -> tuple[Graph, list[Any]]:
    """Return the inputs' graph, and a task that calls `function` for each partition."""
    from dask.core import flatten

    graph: Graph = {}
    given = {name: data for name, data in inputs.items() if data is not None}
    keys: dict[str, list[Any]] = {name: [] for name in given}
    for name, data in given.items():
        if is_lazy(data):
            data = _whole_rows(data)
            graph.update(data.__dask_graph__())
            keys[name] = list(flatten(data.__dask_keys__()))
    counts = {name: len(keys[name]) for name in keys}
    if len(set(counts.values())) > 1:
        raise ValueError(
            "With Dask, every input must be a Dask collection with the same "
            f"partitions; got these numbers of partitions: {counts}. Take them from "
            "one DataFrame."
        )
    _check_same_shuffles(graph, keys)
    # Under a key of its own, a fitted model travels to each worker once.
    shared = f"function-{uuid4().hex}"
    graph[shared] = function
    call = partial(_call, list(keys))
    return graph, [(call, shared, *parts) for parts in zip(*keys.values(), strict=True)]


def _whole_rows(data: Data) -> Data:
    if not hasattr(data, "chunks"):
        return data
    return data.rechunk(dict.fromkeys(range(1, data.ndim), -1), method="tasks")


def _call(names: list[str], function: Callable[..., T], *parts: Data) -> T:
    partition = dict(zip(names, parts, strict=True))
    for (name_a, a), (name_b, b) in combinations(partition.items(), 2):
        # Stricter than in memory: a key that one lacks may be in another partition.
        indexed = all(isinstance(part, pd.Series | pd.DataFrame) for part in (a, b))
        if len(a) != len(b) or (indexed and len(a) and not a.index.equals(b.index)):
            raise ValueError(
                f"The partitions of {name_a} and {name_b} hold different rows, or "
                "the same rows in different orders, so matching rows by position "
                "would pair the wrong people. Take them from one DataFrame."
            )
    return function(**partition)


def _check_same_shuffles(graph: Graph, keys: dict[str, list[Any]]) -> None:
    """Refuse inputs that were shuffled apart: each run gives another order."""
    from dask.optimization import cull

    shuffles = {
        name: set(filter(_is_barrier, cull(graph, keys[name])[0])) for name in keys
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
