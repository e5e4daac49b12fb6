"""Replies on disk. Every release must go on reading format version 1."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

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

    def put(self, replies: dict[str, str]) -> None:
        """Keep replies under their keys. A key that has a reply keeps its first."""
        rows = [(key, as_valid_utf8(reply)) for key, reply in replies.items()]
        # As a context manager, the database commits, or rolls back after an error.
        with self._access(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.executemany(_INSERT, rows)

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

    def __len__(self) -> int:
        with self._access():
            return self._database.execute("SELECT count(*) FROM replies").fetchone()[0]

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


def as_valid_utf8(reply: str) -> str:
    """Escape half an emoji, which is valid JSON, but not valid UTF-8."""
    return reply.encode(errors="backslashreplace").decode()


def _open(target: str | Path) -> sqlite3.Connection:
    # `ReplyCache` begins its own transactions, and has its own lock for threads.
    database = sqlite3.connect(
        target, timeout=60, isolation_level=None, check_same_thread=False
    )
    try:
        application, version, n_tables = database.execute(_HEADER).fetchone()
        is_new = application == 0 and version == 0 and n_tables == 0
        if is_new:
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
