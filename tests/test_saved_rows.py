"""Neither a pickle nor the cache holds a hash by which to test for a row or person."""

import pickle

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from fair_mapie import FairConformalClassifier, FairSplitConformalClassifier
from fair_mapie._models.fingerprint import Fingerprint, hash_names, hash_rows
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
    rows = hash_rows(X, hash_names(y))
    return [*rows, *hash_names(people), rows.sum()]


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
    in_memory = pickle.dumps(vars(Fingerprint(X, y, people)))
    assert count_found(hashes_of(X, y, people), in_memory) >= 2 * 400


def test_a_saved_fingerprint_is_the_same_for_every_table():
    saved = {pickle.dumps(Fingerprint(*census(400, seed))) for seed in range(5)}
    assert len(saved) == 1


def test_the_cache_holds_no_hash_of_a_row_or_person(tmp_path):
    X, y, people = census(400)
    clf = FairConformalClassifier(LogisticRegression(), memory=str(tmp_path))
    SCORER(clf.fit(X, y, groups=people), X, y)
    cached = read_folder(tmp_path)
    assert len(cached) > 400 * 3 * 8
    assert count_found(hashes_of(X, y, people), cached) == 0
