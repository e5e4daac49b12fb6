"""Neither a pickle nor the cache lets anyone test for one row or person."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from fair_mapie import FairConformalClassifier, FairSplitConformalClassifier
from fair_mapie._models import memory
from fair_mapie._models.cache import _mask, seal, unseal
from fair_mapie._models.fingerprint import Fingerprint
from fair_mapie._models.hashing import hash_names, hash_rows, hash_sequence
from fair_mapie.metrics import coverage_score
from fair_mapie.model_selection import make_set_scorer

SCORER = make_set_scorer(coverage_score)


def census(n_rows, seed=0):
    """A few categorical columns, labels and IDs, all of which are easily guessed."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(5, size=(n_rows, 4)))
    return X, rng.integers(3, size=n_rows), 1000 + np.arange(n_rows) // 2


def count_found(values, saved):
    return sum(value.tobytes() in saved for value in values)


def hashes_of(X, y, people):
    rows = hash_rows(X, y)
    return [*rows, *hash_names(people), rows.sum(), np.uint64(hash_sequence(y))]


def read_folder(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(bytes(path) + path.read_bytes() for path in files)


def test_a_pickle_holds_no_hash_of_a_row_or_person():
    X, y, people = census(400)
    meta = FairConformalClassifier(DummyClassifier()).fit(X, y, groups=people)
    split = FairSplitConformalClassifier(DummyClassifier(), prefit=False).fit(X, y)
    for clf in (meta, meta.conformalizer_, split):
        assert count_found(hashes_of(X, y, people), pickle.dumps(clf)) == 0
    # The search would find them, if they were there.
    in_memory = pickle.dumps(Fingerprint(X, y, people).hashes)
    assert count_found(hashes_of(X, y, people), in_memory) >= 2 * 400


def test_many_tables_share_one_saved_fingerprint():
    """Two bytes: by the birthday bound, some 8 pairs among 1,000 tables are alike."""
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    tables = rng.integers(5, size=(1000, 40, 4))
    saved = {pickle.dumps(Fingerprint(X, y)) for X in tables}
    assert 980 < len(saved) < 1000


def test_a_tiny_table_leaves_no_trace(tmp_path):
    saved = {pickle.dumps(Fingerprint(*census(29, seed))) for seed in range(5)}
    assert len(saved) == 1

    X, y, _ = census(29)
    clf = FairConformalClassifier(DummyClassifier(), cv=2, memory=str(tmp_path))
    with pytest.raises(ValueError, match="are the rows that fit trained on"):
        clf.fit(X, y).conformalize(X, y)
    assert read_folder(tmp_path) == b""

    clf.fit(*census(400)[:2])
    before = read_folder(tmp_path)
    SCORER(clf, X, y)
    assert read_folder(tmp_path) == before


def test_the_cache_holds_no_hash_or_probability_of_a_row(tmp_path, monkeypatch):
    keys = []

    def spy(value, key):
        keys.append(key)
        return seal(value, key)

    monkeypatch.setattr(memory, "seal", spy)
    X, y, people = census(400)
    clf = FairConformalClassifier(LogisticRegression(), memory=str(tmp_path))
    SCORER(clf.fit(X, y, groups=people), X, y)
    cached = read_folder(tmp_path)
    assert count_found(hashes_of(X, y, people), cached) == 0
    assert count_found(clf.predict_proba(X)[:, 0], cached) == 0
    assert len(keys) == 2
    for key in keys:
        for spelling in (key, key.hex().encode(), repr(key).encode()):
            assert spelling not in cached


def test_a_seal_depends_on_its_key_and_is_never_the_same():
    sealed = seal("a secret", b"key")
    assert unseal(sealed, b"key") == "a secret"
    assert sealed[16:] != seal("a secret", b"key")[16:]
    unmasked = _mask(sealed[16:], b"other key" + sealed[:16])
    assert b"a secret" not in unmasked
