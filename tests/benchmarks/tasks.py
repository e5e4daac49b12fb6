"""The two census tasks, for a model that sees no protected attribute."""

import os
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from fair_mapie.datasets import load_adult_occupation

MODEL = HistGradientBoostingClassifier(
    max_iter=40, max_depth=4, l2_regularization=10, random_state=0
)


def age_bands(age):
    return pd.cut(age, [0, 29, 49, 200], labels=["<30", "30-49", "50+"])


def load_tasks():
    """Return X, y and the attributes of each task. ACS is in FAIR_MAPIE_TEST_DATA."""
    adult = load_adult_occupation()
    attributes = adult.sensitive_features.assign(age=age_bands(adult.data["age"]))
    path = Path(os.environ["FAIR_MAPIE_TEST_DATA"]) / "acs_nist_income.csv.gz"
    acs = pd.read_csv(path, dtype={"PUMA": "category"})
    bracket, race = acs.pop("income_bracket"), acs.pop("race_group")
    return {
        "ACS": (
            acs.drop(columns=["SEX", "RAC1P", "HISP", "AGEP"]),
            bracket,
            pd.DataFrame(
                {"sex": acs["SEX"], "race": race, "age": age_bands(acs["AGEP"])}
            ),
        ),
        "Adult": (adult.data.drop(columns=list(attributes)), adult.target, attributes),
    }
