"""Dask collections, one partition at a time. Dask is imported only when given one.

The inputs' graphs are joined as they are. Dask's optimizer would give each selection
of a frame's columns its own reading and its own shuffle, and so its own partitions and
order of rows. Without it they share those tasks, which run once.

A graph is a dict from keys to tasks. A task is a tuple of a function and its arguments,
in which a key stands for that task's result.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd

from fair_mapie._inputs.containers import is_lazy
from fair_mapie._typing import Bools, Data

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
    # A chunk's key has its position on each axis, and only the rows are split.
    other_axes = (0,) * len(row_shape)
    for i, task in enumerate(tasks):
        graph[(name, i, *other_axes)] = task

    # NaN is Dask's mark for a length that is known only once it is computed.
    row_chunks = (np.nan,) * len(tasks)
    other_chunks = [(size,) for size in row_shape]
    chunks = (row_chunks, *other_chunks)
    return dask.array.Array(graph, name, chunks, dtype=bool)


def compute_partitions(function: Callable[..., T], **inputs: Data) -> list[T]:
    """Call `function` on each partition of the inputs."""
    from dask.delayed import Delayed

    graph, tasks = _tasks(function, inputs)
    name = f"partition-result-{uuid4().hex}"
    result_keys = [(name, i) for i in range(len(tasks))]
    graph.update(zip(result_keys, tasks, strict=True))
    graph[name] = (list, result_keys)
    return Delayed(name, graph).compute()


def _predict_partition(
    predict: Callable[..., Bools], row_shape: tuple[int, ...], X: Data, **params: Data
) -> Bools:
    # A filter can leave a partition without rows, which models refuse.
    if len(X) == 0:
        return np.empty((0, *row_shape), dtype=bool)
    return predict(X, **params)


def _tasks(
    function: Callable[..., Any], inputs: dict[str, Data]
) -> tuple[Graph, list[Any]]:
    """Return the inputs' graph, and a task that calls `function` for each partition."""
    from dask.core import flatten

    graph: Graph = {}
    keys: dict[str, list[Any]] = {}
    for name, data in inputs.items():
        if is_lazy(data):
            if hasattr(data, "chunks"):
                # An array's chunks must hold whole rows, as a frame's partitions do.
                one_chunk = dict.fromkeys(range(1, data.ndim), -1)
                data = data.rechunk(one_chunk, method="tasks")
            graph.update(data.__dask_graph__())
            keys[name] = list(flatten(data.__dask_keys__()))
        elif data is not None:
            keys[name] = []  # It has no partitions, and is refused below.
    counts = {name: len(keys[name]) for name in keys}
    if len(set(counts.values())) > 1:
        raise ValueError(
            "With Dask, every input must be a Dask collection with the same "
            f"partitions; got these numbers of partitions: {counts}. Take them from "
            "one DataFrame."
        )
    _check_same_shuffles(graph, keys)

    # Under a key of its own, a fitted model travels to each worker once.
    function_key = f"function-{uuid4().hex}"
    graph[function_key] = function
    call = partial(_call, list(keys))
    keys_by_partition = zip(*keys.values(), strict=True)
    tasks = [(call, function_key, *part_keys) for part_keys in keys_by_partition]
    return graph, tasks


def _call(names: list[str], function: Callable[..., T], *parts: Data) -> T:
    """Call `function` on one partition of each input, once they are computed."""
    partition = dict(zip(names, parts, strict=True))
    for (name_a, a), (name_b, b) in combinations(partition.items(), 2):
        are_pandas = all(isinstance(part, pd.Series | pd.DataFrame) for part in (a, b))
        # Stricter than in memory: a key that one lacks may be in another partition.
        keys_differ = are_pandas and len(a) > 0 and not a.index.equals(b.index)
        if len(a) != len(b) or keys_differ:
            raise ValueError(
                f"The partitions of {name_a} and {name_b} hold different rows, or "
                "the same rows in different orders, so matching rows by position "
                "would pair the wrong people. Take them from one DataFrame."
            )
    return function(**partition)


def _check_same_shuffles(graph: Graph, keys: dict[str, list[Any]]) -> None:
    """Refuse inputs that were shuffled apart: each run gives another order."""
    from dask.optimization import cull

    shuffles = {}
    for name in keys:
        needed_tasks, _ = cull(graph, keys[name])
        shuffles[name] = {key for key in needed_tasks if _is_barrier(key)}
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
