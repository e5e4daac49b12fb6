"""Replies on disk, each under a digest of its request.

Saved studies resume only while every release reads format version 1, and computes the
same keys byte for byte.
"""

import hashlib
import json
import os
import sqlite3
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from fair_mapie.substantive._decision_makers.items import encode_png, is_pil_image
from fair_mapie.substantive._decision_makers.llm import LLMDecisionMaker, label_schema
from fair_mapie.substantive._decision_makers.prompts import write_prompt
from fair_mapie.substantive._decision_makers.protocol import (
    DecisionMaker,
    Question,
    to_plain,
)

CachePath: TypeAlias = str | os.PathLike[str] | None

# SQLite keeps these two in the file's header, which tells our files from others.
APPLICATION_ID = int.from_bytes(b"FMAP")
FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_INSERT = "INSERT OR IGNORE INTO replies VALUES (?, ?)"
_HEADER = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""
_EXIF_ORIENTATION = 274


def locate(path: str | os.PathLike[str]) -> Path:
    """Make a path absolute: SQLite keeps nothing under the names "" and ":memory:"."""
    return Path(path).expanduser().absolute()


class ReplyCache:
    """Replies by key, committed one by one. Without a path they stay in memory."""

    def __init__(self, path: CachePath) -> None:
        self._lock = threading.Lock()
        self._target = ":memory:" if path is None else locate(path)
        with self._access():
            self._database = _open(self._target)

    def get(self, key: str) -> str | None:
        """Return the reply under `key`, if there is one."""
        query = "SELECT reply FROM replies WHERE key = ?"
        with self._access():
            row = self._database.execute(query, (key,)).fetchone()
        return None if row is None else row[0]

    def put(self, key: str, reply: str) -> None:
        """Keep a reply. A key that has one keeps its first."""
        with self._access():
            self._database.execute(_INSERT, (key, reply))

    def rename(self, new_keys: dict[str, str]) -> None:
        """Move replies from old keys to new ones, unless the file is read-only."""
        query = "UPDATE OR IGNORE replies SET key = ? WHERE key = ?"
        rows = [(new, old) for old, new in new_keys.items()]
        with self._access(), suppress(sqlite3.OperationalError), self._database:
            self._database.execute("BEGIN")
            self._database.executemany(query, rows)

    def check_can_keep(self) -> None:
        """Refuse a damaged or read-only file, before a reply is paid for and lost."""
        with self._access(), self._database:
            verdict = self._database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
            # Only a write shows that the file can be written, so try one and undo it.
            self._database.execute("BEGIN IMMEDIATE")
            self._database.execute(_INSERT, ("", ""))
            self._database.rollback()

    @contextmanager
    def _access(self) -> Iterator[None]:
        """Let one thread at a time use the database, and explain its errors."""
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise ValueError(
                f"cache={str(self._target)!r} can't be used: {error}. Pass a new file "
                "in a folder that exists, or a writable cache of an earlier study."
            ) from error

    def close(self) -> None:
        with self._lock:
            self._database.close()


def _open(target: str | Path) -> sqlite3.Connection:
    # `ReplyCache` begins its own transactions, and has its own lock for threads.
    database = sqlite3.connect(
        target, timeout=60, isolation_level=None, check_same_thread=False
    )
    try:
        application, version, n_tables = database.execute(_HEADER).fetchone()
        if application == version == n_tables == 0:
            database.executescript(_SCHEMA)
        elif application != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        elif version != FORMAT_VERSION:
            raise sqlite3.DatabaseError(
                f"its format version is {version}, which needs a newer fair_mapie"
            )
    except sqlite3.Error:
        database.close()
        raise
    return database


def request_key(maker: DecisionMaker, request: Any, repeat: int) -> str:
    """Return the key that new replies to this request get."""
    if isinstance(maker, LLMDecisionMaker):
        request = maker.identify(request)
    return _digest(maker, request, repeat)


def _digest(maker: DecisionMaker, request: Any, repeat: int) -> str:
    # The class's bare name, so that moving it to another module changes no key.
    text = json.dumps([type(maker).__name__, repeat, request], default=to_plain)
    return hashlib.sha256(text.encode()).hexdigest()


def migrate(
    cache: ReplyCache, maker: LLMDecisionMaker, question: Question, request: Any
) -> tuple[str | None, str | None]:
    """Find the reply that an earlier release kept under another key, or else None.

    Also return that key if the reply must move from it. A key of 0.1.0 ignores the
    client's headers, and would serve every deployment. Those of 0.2.0 stay, as they
    can be today's keys of another study.
    """
    for release in ("0.2.0", "0.1.0"):
        item = _item_as_sent(question.item, release)
        same_item = item is question.item
        asked = replace(question, item=item)
        sent = request if same_item else maker.prepare(asked)
        for key in _former_keys(maker, asked, sent, release):
            reply = cache.get(key)
            if reply is None:
                continue
            if not same_item:
                warnings.warn(
                    f"The cache holds replies from fair_mapie {release}, which sent "
                    "some of these images sideways or too dark. They are used. To ask "
                    "again with the images as they should look, start a new file.",
                    stacklevel=1,
                )
            must_move = release == "0.1.0" and same_item
            return reply, key if must_move else None
    return None, None


def _former_keys(
    maker: LLMDecisionMaker, question: Question, request: Any, release: str
) -> Iterator[str]:
    options = dict(request["options"])
    request = {**request, "options": options}
    if release == "0.2.0":
        if maker.constrain:
            # Its schema listed the labels in the order of each prompt.
            _, _, labels = write_prompt(maker, question, separator="\n")
            options["response_format"] = label_schema(labels)
        yield request_key(maker, request, question.repeat)
        return
    # 0.1.0 took the digest of the whole request, and refused what JSON can't hold.
    with suppress(TypeError):
        yield _digest(maker, request, question.repeat)
    # A study that stopped at a time-out is often resumed with one of its own.
    options.pop("timeout", None)
    with suppress(TypeError):
        yield _digest(maker, request, question.repeat)


def _item_as_sent(item: Any, release: str) -> Any:
    """Return the item itself, or a copy with the images that the release sent."""
    if not isinstance(item, Mapping):
        return _value_as_sent(item, release)
    row = {name: _value_as_sent(value, release) for name, value in item.items()}
    return item if all(row[name] is value for name, value in item.items()) else row


def _value_as_sent(value: Any, release: str) -> Any:
    if not is_pil_image(value):
        return value
    if value.mode == "I":
        # Both releases sent it as a 16-bit image, in which 255 is nearly black.
        value = value.convert("I;16")
    if release == "0.1.0" and value.getexif().get(_EXIF_ORIENTATION, 1) != 1:
        # It ignored a photo's orientation, and failed on modes that PNG can't hold.
        with suppress(OSError):
            return encode_png(value)
    return value
