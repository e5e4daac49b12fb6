"""A joblib cache whose entries tell nothing of a row to whoever lacks the whole table.

A cached hash or probability of a row would let anyone with the folder test for that
row. So such values are sealed with their key, a digest of the whole table, and the
folder never holds the key: an entry is named by a second digest.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_memory

T = TypeVar("T")

_SALT_BYTES = 16


class Cache:
    """The entries in the user's `memory`."""

    def __init__(self, memory: Any) -> None:
        self._entry = check_memory(memory).cache(_entry, ignore=["compute"])

    def recall(self, key: bytes, compute: Callable[[], T]) -> T:
        """Return the value for this key, which is computed if it isn't there."""
        # joblib writes the arguments into the entry's metadata.
        name = hashlib.sha256(key).hexdigest()
        return self._entry(name, compute)


def _entry(name: str, compute: Callable[[], T]) -> T:
    return compute()


def digest(*data: object) -> bytes:
    """Hash the pickle. On columns of text, this is far faster than `joblib.hash`."""
    sha = hashlib.sha256()
    # The pickle goes straight into the hash, so that a large table isn't copied.
    pickle.dump(data, SimpleNamespace(write=sha.update), protocol=4)
    return sha.digest()


def seal(value: object, key: bytes) -> bytes:
    """Pickle the value, so that only `unseal` with the same key can read it."""
    # An entry that is computed again must not get the same mask.
    salt = os.urandom(_SALT_BYTES)
    return salt + _mask(pickle.dumps(value, protocol=5), key + salt)


def unseal(sealed: bytes, key: bytes) -> Any:
    """Return the value that `seal` was given."""
    salt = sealed[:_SALT_BYTES]
    return pickle.loads(_mask(sealed[_SALT_BYTES:], key + salt))


def _mask(data: bytes, seed: bytes) -> bytes:
    """XOR the data with SHAKE's stream for this seed. Doing it twice undoes it."""
    stream = hashlib.shake_128(seed).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()
