"""Replies on disk. Every release must go on reading format version 1."""

import hashlib
import json
import os
import sqlite3
import threading
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

CachePath: TypeAlias = str | os.PathLike[str] | None

APPLICATION_ID = int.from_bytes(b"FMAP")
FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_HEADER = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""


def request_key(decision_maker: object, request: Any, repeat: int) -> str:
    """Return the digest under which a reply is kept, in place of the request."""
    text = json.dumps([type(decision_maker).__name__, repeat, request], default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return value.tolist()
    raise TypeError(
        "A decision maker's request may hold only what JSON can: text, numbers, lists "
        f"and dicts. Convert its {type(value).__name__} to one of those."
    )


class ReplyCache:
    """Replies by key, committed one by one. Without a path they stay in memory."""

    def __init__(self, path: CachePath) -> None:
        self._lock = threading.Lock()
        # Made absolute, since SQLite keeps nothing under the names "" and ":memory:".
        target = ":memory:" if path is None else Path(path).expanduser().absolute()
        try:
            self._database = _open(target)
        except sqlite3.Error as error:
            raise ValueError(
                f"cache={str(target)!r} can't be used: {error}. Pass a new file in a "
                "folder that exists, or the cache of an earlier study."
            ) from error

    def get(self, key: str) -> str | None:
        with self._lock:
            query = "SELECT reply FROM replies WHERE key = ?"
            row = self._database.execute(query, (key,)).fetchone()
        return None if row is None else row[0]

    def put(self, key: str, reply: str) -> None:
        with self._lock:
            query = "INSERT OR IGNORE INTO replies VALUES (?, ?)"
            self._database.execute(query, (key, reply))

    def close(self) -> None:
        with self._lock:
            self._database.close()


def _open(target: str | Path) -> sqlite3.Connection:
    database = sqlite3.connect(
        target, timeout=60, isolation_level=None, check_same_thread=False
    )
    try:
        application, version, n_tables = database.execute(_HEADER).fetchone()
        if (application, version, n_tables) == (0, 0, 0):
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
