import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import settings
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.utils import Bunch

from fair_mapie.datasets import load_adult_occupation

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets that the repository may not hold."""
    folder = os.environ.get("FAIR_MAPIE_TEST_DATA")
    if not folder:
        pytest.skip("FAIR_MAPIE_TEST_DATA doesn't name the folder of real test data")
    return Path(folder)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(scope="session")
def table():
    """Features, string labels and groups; the labels of group "b" are noisier."""
    X, y = make_classification(
        1500, n_features=6, n_informative=4, n_classes=4, random_state=0
    )
    rng = np.random.default_rng(0)
    hard = rng.random(len(y)) < 0.4
    X[hard] += rng.normal(size=(hard.sum(), 6))
    X = pd.DataFrame(X, columns=list("uvwxyz")).assign(site=hard.astype(int))
    labels = pd.Series(np.array(["ant", "bee", "cat", "dog"])[y])
    return X, labels, pd.Series(np.where(hard, "b", "a"), name="group")


@pytest.fixture(scope="session")
def adult():
    """Gradient boosting's probabilities for 26,000 unseen rows, with their truth."""
    data = load_adult_occupation()
    X, X_rest, y, y_rest = train_test_split(
        data.data, data.target, test_size=26_000, stratify=data.target, random_state=0
    )
    model = HistGradientBoostingClassifier(
        max_iter=40, max_leaf_nodes=15, l2_regularization=1, random_state=0
    ).fit(X, y)
    return Bunch(
        model=model,
        X=X_rest,
        proba=model.predict_proba(X_rest),
        y=y_rest.to_numpy(),
        sex=X_rest["sex"].to_numpy(),
    )
