"""What the benchmarks share."""

from time import perf_counter

import pandas as pd


def best_time(function, seconds=1.0):
    """Return the fastest call, of at least three unless they take 10 seconds."""
    times = []
    while sum(times) < (seconds if len(times) >= 3 else 10):
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def show(rows, transpose=False):
    table = pd.DataFrame(rows)
    table = table.set_index(table.columns[0])
    table = table.T if transpose else table
    print(
        table.to_string(float_format="{:.4g}".format, na_rep=""), end="\n\n", flush=True
    )
