"""Sending each distinct request once, and keeping every reply."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from fair_mapie._typing import Ints
from fair_mapie.substantive._decision_makers.llm import LLMDecisionMaker
from fair_mapie.substantive._decision_makers.protocol import DecisionMaker
from fair_mapie.substantive._decision_makers.simulated import (
    Case,
    SimulatedDecisionMaker,
)
from fair_mapie.substantive._running.cache import ReplyCache, request_key
from fair_mapie.substantive._running.design import Design


class Requests:
    """The requests of a study: each trial's key, and those that have no reply yet."""

    def __init__(self, design: Design, maker: DecisionMaker, cache: ReplyCache) -> None:
        if isinstance(maker, SimulatedDecisionMaker):
            groups = [design.groups.keys[code] for code in design.groups.codes]
            cases = map(Case, range(len(groups)), design.y.tolist(), groups)
            design = replace(design, items=list(cases))
        self._design, self._maker, self._cache = design, maker, cache
        # Only keys are held, as the images of a whole study may not fit in memory.
        self._keys: list[str] = []
        self._former_keys: dict[str, str] = {}
        self.pending: dict[str, tuple[int, int, str]] = {}
        for repeat, row, arm in design.trials():
            with _naming_trial(row, arm):
                request, key = self._prepare(repeat, row, arm)
            self._keys.append(key)
            if cache.get(key) is None and not self._has_former_key(
                request, repeat, key
            ):
                self.pending[key] = repeat, row, arm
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
                _in_threads(self._ask, keys, max_concurrency, bar.update)
                return
            for key in keys:
                self._ask(key)
                bar.update()

    def replies(self) -> list[str]:
        """Return each trial's reply, once all are sent."""
        return [self._reply(key) for key in self._keys]

    def first_copies(self) -> Ints:
        """Return for each item the first one that is asked in the very same way."""
        n_arms, n_items = len(self._design.arms), len(self._design.items)
        first: dict[str, int] = {}
        unaided = self._keys[: n_items * n_arms : n_arms]
        return np.array([first.setdefault(key, row) for row, key in enumerate(unaided)])

    def _prepare(self, repeat: int, row: int, arm: str) -> tuple[Any, str]:
        """Return a trial's request and its key."""
        maker = self._maker
        request = maker.prepare(self._design.question(repeat, row, arm))
        if isinstance(maker, LLMDecisionMaker):
            return request, request_key(maker, maker.identify(request), repeat)
        return request, request_key(maker, request, repeat)

    def _has_former_key(self, request: Any, repeat: int, key: str) -> bool:
        """Look under the digest of the whole request, as the first release keyed it."""
        forms = [request]
        if isinstance(self._maker, LLMDecisionMaker):
            # A study that stopped at a time-out is often resumed with one of its own.
            options = {k: v for k, v in request["options"].items() if k != "timeout"}
            if len(options) < len(request["options"]):
                forms.append({**request, "options": options})
        for form in forms:
            with suppress(TypeError):  # That release refused what JSON can't hold.
                former = request_key(self._maker, form, repeat)
                if former != key and self._cache.get(former) is not None:
                    self._former_keys[key] = former
                    return True
        return False

    def _reply(self, key: str) -> str:
        for place in key, self._former_keys.get(key, key):
            if (reply := self._cache.get(place)) is not None:
                return reply
        raise RuntimeError("The cache lost replies during the study. Run it again.")

    def _ask(self, key: str) -> None:
        repeat, row, arm = self.pending[key]
        with _naming_trial(row, arm):
            request, found = self._prepare(repeat, row, arm)
            if found != key:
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
        self._cache.put({key: str(reply)})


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
