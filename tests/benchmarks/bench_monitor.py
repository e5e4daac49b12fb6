"""The monitor's false alarms, delay, time and memory, beside MAPIE's RiskMonitoring.

Run with `python -m tests.benchmarks.bench_monitor`.

Ten groups have a cap of 0.12 on their misses, and both tools a chance of 0.05 of any
false alarm. MAPIE gets a monitor for each group, which is told the cap. It halves
`test_level` for a reference set that it then doesn't need, and again for a second side
that it doesn't test. So each monitor gets four times its tenth of 0.05.

MAPIE uses less of that chance than we do. So the delays also have a "loosened" MAPIE,
whose level is raised until its measured false alarms reach ours. It promises nothing.
"""

import sys
import tracemalloc
from time import process_time

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring
from mapie.exchangeability_testing.bounds import GammaExponentialMixtureBound

from fair_mapie.inspection import monitor
from tests.benchmarks.timing import show

CAP, GOOD, FALSE_ALARM, N_GROUPS = 0.12, 0.11, 0.05, 10
EACH = FALSE_ALARM / N_GROUPS


def watch(missed, groups, **params):
    """Run the monitor on sets that always say 0. NaN is an outcome that isn't known."""
    sets = np.tile([True, False], (len(missed), 1))
    params |= {"sensitive_features": groups, "confidence_level": 1 - CAP}
    return monitor(missed, sets, labels=[0, 1], **params).set_index("group")


def mapie_monitor(missed):
    tool = RiskMonitoring("accuracy", test_level=4 * EACH, threshold=CAP, warn=False)
    return tool.update(missed.astype(int), np.zeros(len(missed), dtype=int))


def first_true(flags):
    return flags.argmax() if flags.any() else np.inf


class FastMapie:
    """MAPIE's first alarm, from its boundary on a grid. It solves it at each case."""

    def __init__(self, alpha=EACH):
        bound = GammaExponentialMixtureBound(v_opt=1, c=1, alpha_opt=alpha)
        self.variances = np.geomspace(0.1, 1e5, 2000)
        self.boundary = [bound(variance, alpha) for variance in self.variances]

    def first_alarm(self, missed):
        counts = np.arange(1, len(missed) + 1)
        sums = missed.cumsum()
        variances = np.cumsum((missed - np.append(0.5, (sums / counts)[:-1])) ** 2)
        boundary = np.interp(variances, self.variances, self.boundary)
        return first_true(sums - CAP * counts > boundary)

    def has_false_alarm(self, rng):
        missed = rng.random((N_GROUPS, 5000)) < CAP
        return min(map(self.first_alarm, missed)) < np.inf

    def check(self, rng):
        for n_good in (0, 500, 2000):
            missed = rng.random(n_good + 3000) < np.repeat([GOOD, 0.2], [n_good, 3000])
            bounds = mapie_monitor(missed).online_risk_lower_bound_sequence_history
            assert self.first_alarm(missed) == first_true(bounds > CAP) < np.inf


def false_alarms(rng, mapie):
    """Hold every group exactly at its cap."""
    n = 50_000

    def batches(size):
        groups, missed = rng.integers(N_GROUPS, size=n), rng.random(n) < CAP
        calls = (watch(missed[:t], groups[:t]) for t in range(size, n + 1, size))
        return any(result["alarm"].any() for result in calls)

    def one_call(groups, rows_per_person=1):
        # An alarm stays, so the last call has one if a call after any row had.
        missed = rng.random(len(groups) // rows_per_person) < CAP
        return watch(missed.repeat(rows_per_person), groups)["alarm"].any()

    def late_outcomes():
        groups, missed = rng.integers(N_GROUPS, size=n), rng.random(n) < CAP
        known_at = np.arange(n) + rng.exponential(10_000, n)
        times = np.linspace(5000, 2 * n, 20)
        calls = (watch(np.where(known_at < t, missed, np.nan), groups) for t in times)
        return any(result["alarm"].any() for result in calls)

    def draw(size):
        return rng.integers(N_GROUPS, size=size)

    settings = {
        "50,000 rows, a call after each 2,500": (200, lambda: batches(2500)),
        "50,000 rows, a call after each": (1000, lambda: one_call(draw(n))),
        "MAPIE, the same": (1000, lambda: mapie.has_false_alarm(rng)),
        "50,000 rows in each group": (100, lambda: one_call(draw(N_GROUPS * n))),
        "a new group each 500 rows": (300, lambda: one_call(np.arange(n) // 500)),
        "outcomes out of order, 20 calls": (400, late_outcomes),
        "three copies of each row": (200, lambda: one_call(draw(n // 3).repeat(3), 3)),
    }
    show(
        {"setting": name, "runs": runs, "alarms": sum(run() for _ in range(runs))}
        for name, (runs, run) in settings.items()
    )


def delay(rng, peers, n_good, rate, share, n_runs=100):
    """Return the median number of a group's cases from its rise to its alarm."""
    shares = [share, *[(1 - share) / (N_GROUPS - 1)] * (N_GROUPS - 1)]
    delays = []
    for _ in range(n_runs):
        # Enough cases for our alarm. MAPIE needs no other group's rows, and gets more.
        n_cases = n_good + int(12 / (rate - CAP) ** 2) + 200
        groups = rng.choice(N_GROUPS, size=int(n_cases / share), p=shares)
        rows = np.flatnonzero(groups == 0)
        rates = np.repeat([GOOD, rate], [n_good, 50_000])
        own = rng.random(len(rates)) < rates
        missed = rng.random(len(groups)) < GOOD
        missed[rows] = own[: len(rows)]
        result = watch(missed, groups).loc[0]
        ours = np.searchsorted(rows, result["first_row"]) if result["alarm"] else np.inf
        # Wald's test, told when and how far the misses rise, shows what is possible.
        steps = np.where(own, np.log(rate / CAP), np.log((1 - rate) / (1 - CAP)))
        wald = n_good + first_true(steps[n_good:].cumsum() >= -np.log(EACH))
        delays.append([ours, *(peer.first_alarm(own) for peer in peers.values()), wald])
    medians = np.median(delays, axis=0) + 1 - n_good
    result = dict(zip(["monitor", *peers, "Wald"], medians, strict=True))
    return result | {"ratio": result["monitor"] / result["MAPIE"]}


def loosen(share=0.02):
    """Return the first of a series of levels at which MAPIE has our false alarms."""
    rng = np.random.default_rng(1)
    for alpha in EACH * 2 ** np.arange(0, 6.5, 0.5):
        mapie = FastMapie(alpha)
        measured = np.mean([mapie.has_false_alarm(rng) for _ in range(1000)])
        if measured >= share:
            break
    print(f"Loosened {alpha / EACH:.0f} times, MAPIE has {measured:.1%} false alarms.")
    return mapie


def delays(rng, mapie):
    peers = {"MAPIE": mapie, "loosened": loosen()}
    settings = [(0.2, 0.1, n_good) for n_good in (0, 2000, 10_000)]
    for rate, share in [(0.15, 0.1), (0.4, 0.1), (0.2, 0.01)]:
        settings += [(rate, share, 0), (rate, share, 2000)]
    show(
        {"rise to": rate, "group's share": share, "good cases": n_good}
        | delay(rng, peers, n_good, rate, share)
        for rate, share, n_good in settings
    )


def cost(rng, _):
    """Time one update of MAPIE's, its best case: each reads the whole history again."""
    groups, missed = rng.integers(N_GROUPS, size=50_000), rng.random(50_000) < CAP
    calls = {
        "monitor": lambda: watch(missed, groups),
        "MAPIE": lambda: [mapie_monitor(missed[groups == g]) for g in range(N_GROUPS)],
    }
    seconds = dict.fromkeys(calls, np.inf)
    for name in [*calls, *calls]:
        start = process_time()
        calls[name]()
        seconds[name] = min(seconds[name], process_time() - start)
    show([{"rows": 50_000, **seconds, "ratio": seconds["MAPIE"] / seconds["monitor"]}])

    rows, n = [], 1_000_000
    for n_labels, pending in [(2, 0), (2, 0.1), (10, 0)]:
        y, groups = rng.integers(n_labels, size=n), rng.integers(N_GROUPS, size=n)
        if pending:
            y = np.where(rng.random(n) < pending, np.nan, y)
        sets = rng.random((n, n_labels)) < 0.9
        tracemalloc.start()
        start = process_time()
        monitor(y, sets, sensitive_features=groups, confidence_level=0.9, max_error=0.5)
        seconds = process_time() - start
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ratio = peak / (y.nbytes + sets.nbytes + groups.nbytes)
        row = {"labels": n_labels, "without outcome": pending, "seconds": seconds}
        rows.append(row | {"peak over input": ratio})
    show(rows)


if __name__ == "__main__":
    fast_mapie = FastMapie()
    fast_mapie.check(np.random.default_rng(0))
    for part in (cost, delays, false_alarms):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part(np.random.default_rng(0), fast_mapie)
