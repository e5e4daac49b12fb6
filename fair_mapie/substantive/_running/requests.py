"""Sending each distinct request once, and keeping its reply."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from numbers import Real

import numpy as np
import pandas as pd
from tqdm import tqdm

from fair_mapie.substantive._decision_makers.llm import LLMDecisionMaker
from fair_mapie.substantive._decision_makers.protocol import NOT_KEPT, DecisionMaker
from fair_mapie.substantive._decision_makers.simulated import SimulatedDecisionMaker
from fair_mapie.substantive._running.cache import ReplyCache, migrate, request_key
from fair_mapie.substantive._running.design import Design


class Requests:
    """The requests of a study. Building this prepares them all, and sends none.

    `keys` has each trial's key. `pending` maps each key without a reply to the repeat,
    row and arm of one trial that needs it. The requests themselves are prepared again
    when they are sent, as the images of a whole study may not fit in memory.
    """

    def __init__(self, design: Design, maker: DecisionMaker, cache: ReplyCache) -> None:
        check_decision_maker(maker)
        self._simulated = isinstance(maker, SimulatedDecisionMaker)
        self._design = design
        self._maker = maker
        self._cache = cache
        self._replies: dict[str, str] = {}
        self._new_keys: dict[str, str] = {}
        self.pending: dict[str, tuple[int, int, str]] = {}
        self.keys = [self._look_up(*trial) for trial in design.trials()]
        if self.pending:
            cache.check_can_keep()

    def send(self, max_concurrency: int, progress: bool) -> list[str]:
        """Send what is pending, and return each trial's reply.

        After a failure, only the requests that are under way are finished.
        """
        self._cache.rename(self._new_keys)
        with tqdm(total=len(self.pending), unit="request", disable=not progress) as bar:
            if max_concurrency > 1:
                self._ask_in_threads(max_concurrency, bar.update)
            else:
                for key in self.pending:
                    self._ask(key)
                    bar.update()
        return [self._replies[key] for key in self.keys]

    def _look_up(self, repeat: int, row: int, arm: str) -> str:
        """Return a trial's key, and note its cached reply, or that it has none."""
        question = self._design.question(repeat, row, arm, self._simulated)
        with _naming_trial(row, arm):
            request = self._maker.prepare(question)
            key = request_key(self._maker, request, repeat)
        reply = self._cache.get(key)
        if reply is None and isinstance(self._maker, LLMDecisionMaker):
            reply, obsolete_key = migrate(self._cache, self._maker, question, request)
            if obsolete_key is not None:
                self._new_keys[obsolete_key] = key
        if reply is None:
            self.pending[key] = (repeat, row, arm)
        else:
            self._replies[key] = reply
        return key

    def _ask_in_threads(self, n_threads: int, advance: Callable[[], object]) -> None:
        stopped = threading.Event()

        def ask_unless_stopped(key: str) -> None:
            try:
                if not stopped.is_set():
                    self._ask(key)
            except BaseException:
                # At once, or this thread would start another request before the main
                # thread hears of the failure.
                stopped.set()
                raise

        with ThreadPoolExecutor(n_threads) as pool:
            try:
                futures = [pool.submit(ask_unless_stopped, key) for key in self.pending]
                for future in as_completed(futures):
                    future.result()  # Raises the thread's error, if it had one.
                    advance()
            finally:
                # The pool runs its whole queue before it closes, even after Ctrl-C.
                stopped.set()

    def _ask(self, key: str) -> None:
        # Another process may have asked in the meantime.
        reply = self._cache.get(key)
        if reply is None:
            reply = self._answer(key)
            if not reply.endswith(NOT_KEPT):
                self._cache.put(key, reply)
        self._replies[key] = reply

    def _answer(self, key: str) -> str:
        repeat, row, arm = self.pending[key]
        with _naming_trial(row, arm):
            question = self._design.question(repeat, row, arm, self._simulated)
            request = self._maker.prepare(question)
            if request_key(self._maker, request, repeat) != key:
                raise RuntimeError(
                    "The request changed after it was counted. `prepare` must return "
                    "the same on every call, and items must not change during a study."
                )
            reply: object = self._maker.answer(request)
            # The cache would keep None or NaN as a wrong answer.
            if not isinstance(reply, str | Real | np.bool_) or pd.isna(reply):
                raise TypeError(
                    "A decision maker's `answer` must return a text or a number, and "
                    f"raise if it has none; got {reply!r:.100}."
                )
        # Half an emoji is valid JSON, but not valid UTF-8.
        return str(reply).encode(errors="backslashreplace").decode()


def check_decision_maker(maker: object) -> None:
    """Refuse what isn't a decision maker, such as a bare client."""
    if not isinstance(maker, DecisionMaker):
        raise TypeError(
            "decision_maker must have the methods `prepare` and `answer`, as "
            f"LLMDecisionMaker(client, model) does; got {type(maker).__name__}."
        )


@contextmanager
def _naming_trial(row: int, arm: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"The study stopped at item {row} in the arm {arm!r}.")
        raise
