"""Sending each distinct request once, and keeping every reply."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from numbers import Real

import numpy as np
import pandas as pd
from tqdm import tqdm

from fair_mapie._typing import Ints
from fair_mapie.substantive._cache import ReplyCache, request_key
from fair_mapie.substantive._design import Design
from fair_mapie.substantive._protocol import DecisionMaker


class Requests:
    """The requests of a study: each trial's key, and those that have no reply yet."""

    def __init__(self, design: Design, maker: DecisionMaker, cache: ReplyCache) -> None:
        self._design, self._maker, self._cache = design, maker, cache
        trials = list(design.trials())
        # Only keys are held, as the images of a whole study may not fit in memory.
        self._keys = [self._key(*trial) for trial in trials]
        distinct = dict(zip(self._keys, trials, strict=True))
        self.pending = {k: v for k, v in distinct.items() if cache.get(k) is None}

    def send(self, max_concurrency: int, progress: bool) -> None:
        """Send what is pending. After a failure, only finish what is under way."""
        with tqdm(total=len(self.pending), unit="request", disable=not progress) as bar:
            if max_concurrency > 1:
                _in_threads(self._ask, self.pending, max_concurrency, bar.update)
                return
            for key in self.pending:
                self._ask(key)
                bar.update()

    def replies(self) -> list[str]:
        """Return each trial's reply, once all are sent."""
        replies = [self._cache.get(key) for key in self._keys]
        if None in replies:
            raise RuntimeError("The cache lost replies during the study. Run it again.")
        return [reply for reply in replies if reply is not None]

    def first_copies(self) -> Ints:
        """Return for each item the first one that is asked in the very same way."""
        n_arms, n_items = len(self._design.arms), len(self._design.items)
        first: dict[str, int] = {}
        unaided = self._keys[: n_items * n_arms : n_arms]
        return np.array([first.setdefault(key, row) for row, key in enumerate(unaided)])

    def _key(self, repeat: int, row: int, arm: str) -> str:
        with _naming_trial(row, arm):
            request = self._maker.prepare(self._design.question(repeat, row, arm))
            return request_key(self._maker, request, repeat)

    def _ask(self, key: str) -> None:
        repeat, row, arm = self.pending[key]
        with _naming_trial(row, arm):
            request = self._maker.prepare(self._design.question(repeat, row, arm))
            if request_key(self._maker, request, repeat) != key:
                raise RuntimeError(
                    "The request changed after it was counted. `prepare` must return "
                    "the same on every call, and items must not change during a study."
                )
            reply: object = self._maker.answer(request)
            if not isinstance(reply, str | Real | np.bool_) or pd.isna(reply):
                raise TypeError(
                    "A decision maker's `answer` must return a text or a number, and "
                    f"raise if it has none; got {reply!r:.100}."
                )
        self._cache.put(key, str(reply))


@contextmanager
def _naming_trial(row: int, arm: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"The study stopped at item {row} in the arm {arm!r}.")
        raise


def _in_threads(
    ask: Callable[[str], None],
    keys: Iterable[str],
    n_threads: int,
    advance: Callable[[], object],
) -> None:
    stopped = threading.Event()

    def ask_unless_stopped(key: str) -> None:
        try:
            if not stopped.is_set():
                ask(key)
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(n_threads) as pool:
        try:
            for done in as_completed(pool.submit(ask_unless_stopped, k) for k in keys):
                done.result()
                advance()
        finally:
            stopped.set()
