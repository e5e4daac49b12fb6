"""Sending each distinct request once, and keeping its reply."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from fair_mapie._typing import Ints
from fair_mapie.substantive._decision_makers.protocol import NOT_KEPT, DecisionMaker
from fair_mapie.substantive._decision_makers.simulated import (
    Case,
    SimulatedDecisionMaker,
)
from fair_mapie.substantive._running.cache import ReplyCache, as_valid_utf8
from fair_mapie.substantive._running.design import Design
from fair_mapie.substantive._running.keys import former_keys, request_key


class Requests:
    """The requests of a study. Building this prepares them all, and sends none.

    `pending` maps each key without a reply to the repeat, row and arm of one trial
    that needs it.
    """

    def __init__(self, design: Design, maker: DecisionMaker, cache: ReplyCache) -> None:
        if isinstance(maker, SimulatedDecisionMaker):
            design = replace(design, items=_simulated_cases(design))
        self._design = design
        self._maker = maker
        self._cache = cache
        # Only keys are held, as the images of a whole study may not fit in memory.
        self._trial_keys: list[str] = []
        self._former_keys: dict[str, str] = {}
        self._replies_not_kept: dict[str, str] = {}
        self.pending: dict[str, tuple[int, int, str]] = {}
        for repeat, row, arm in design.trials():
            self._add_trial(repeat, row, arm)
        if self.pending:
            cache.check_can_keep()

    def send(self, max_concurrency: int, progress: bool) -> None:
        """Send what is pending. After a failure, only finish what is under way."""
        # A former key doesn't name the deployment, so the first that resumes owns it.
        self._cache.rename({old: new for new, old in self._former_keys.items()})
        # Another process may have asked in the meantime.
        keys = [key for key in self.pending if self._cache.get(key) is None]
        with tqdm(total=len(keys), unit="request", disable=not progress) as bar:
            if max_concurrency > 1:
                _ask_in_threads(self._ask, keys, max_concurrency, bar.update)
            else:
                for key in keys:
                    self._ask(key)
                    bar.update()

    def replies(self) -> list[str]:
        """Return each trial's reply, once all are sent."""
        return [self._read_reply(key) for key in self._trial_keys]

    def first_copies(self) -> Ints:
        """Return for each item the first one that is asked in the very same way."""
        n_arms = len(self._design.arms)
        first_row_by_key: dict[str, int] = {}
        first_copies = []
        for row in range(len(self._design.items)):
            # In the first repeat, each item's trials start with control.
            control_key = self._trial_keys[row * n_arms]
            if control_key not in first_row_by_key:
                first_row_by_key[control_key] = row
            first_copies.append(first_row_by_key[control_key])
        return np.array(first_copies)

    def _add_trial(self, repeat: int, row: int, arm: str) -> None:
        """Note the trial's key, and whether its request must still be sent."""
        with _naming_trial(row, arm):
            request, key = self._prepare(repeat, row, arm)
        self._trial_keys.append(key)
        if self._cache.get(key) is not None:
            return
        question = self._design.question(repeat, row, arm)
        for former_key in former_keys(self._maker, question, request):
            if self._cache.get(former_key) is not None:
                self._former_keys[key] = former_key
                return
        self.pending[key] = (repeat, row, arm)

    def _prepare(self, repeat: int, row: int, arm: str) -> tuple[Any, str]:
        """Return a trial's request and its key."""
        question = self._design.question(repeat, row, arm)
        request = self._maker.prepare(question)
        return request, request_key(self._maker, request, repeat)

    def _ask(self, key: str) -> None:
        repeat, row, arm = self.pending[key]
        with _naming_trial(row, arm):
            request, key_now = self._prepare(repeat, row, arm)
            if key_now != key:
                raise RuntimeError(
                    "The request changed after it was counted. `prepare` must return "
                    "the same on every call, and items must not change during a study."
                )
            reply = self._maker.answer(request)
            _check_reply(reply)
        text = str(reply)
        if text.endswith(NOT_KEPT):
            self._replies_not_kept[key] = as_valid_utf8(text)
        else:
            self._cache.put({key: text})

    def _read_reply(self, key: str) -> str:
        reply = self._cache.get(key)
        if reply is None and key in self._former_keys:
            # In a read-only file, the reply couldn't move to its new key.
            reply = self._cache.get(self._former_keys[key])
        if reply is None:
            reply = self._replies_not_kept.get(key)
        if reply is None:
            raise RuntimeError("The cache lost replies during the study. Run it again.")
        return reply


def _simulated_cases(design: Design) -> list[Case]:
    """Return what a simulation gets in place of each item, which it can't read."""
    cases = []
    for row, label_position in enumerate(design.y.tolist()):
        group = design.groups.keys[design.groups.codes[row]]
        cases.append(Case(row, label_position, group))
    return cases


def _check_reply(reply: object) -> None:
    """Refuse None, NaN and the like, which the cache would keep as a wrong answer."""
    if not isinstance(reply, str | Real | np.bool_) or pd.isna(reply):
        raise TypeError(
            "A decision maker's `answer` must return a text or a number, and raise if "
            f"it has none; got {reply!r:.100}."
        )


@contextmanager
def _naming_trial(row: int, arm: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"The study stopped at item {row} in the arm {arm!r}.")
        raise


def _ask_in_threads(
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
            # At once, or this thread would start another request before the main
            # thread hears of the failure.
            stopped.set()
            raise

    with ThreadPoolExecutor(n_threads) as pool:
        try:
            futures = [pool.submit(ask_unless_stopped, key) for key in keys]
            for future in as_completed(futures):
                future.result()  # Raises the thread's error, if it had one.
                advance()
        finally:
            # The pool runs its whole queue before it closes, even after Ctrl-C.
            stopped.set()
