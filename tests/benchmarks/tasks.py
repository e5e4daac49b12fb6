"""The census tasks, for a model that sees no protected attribute."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier

from fair_mapie.datasets import load_adult_occupation

N_TRAIN = 15_000
BOOSTING = HistGradientBoostingClassifier(
    max_iter=40, max_depth=4, l2_regularization=10, early_stopping=False
)


def read(name, **options):
    """Read a file that isn't shipped."""
    return pd.read_csv(Path(os.environ["FAIR_MAPIE_TEST_DATA"]) / name, **options)


def age_bands(age):
    return pd.cut(age, [0, 29, 49, 200], labels=["<30", "30-49", "50+"])


def merge_others(values, kept):
    return values.astype(str).where(values.isin(kept), "other")


def adult():
    """14 occupations. Each task is X, y and the attributes."""
    data = load_adult_occupation()
    attributes = data.sensitive_features.assign(age=age_bands(data.data["age"]))
    return data.data.drop(columns=list(attributes)), data.target, attributes


def acs():
    """Ten income brackets."""
    X = read("acs_nist_income.csv.gz", dtype={"PUMA": "category"})
    y = X.pop("income_bracket")
    attributes = pd.DataFrame(
        {"sex": X.pop("SEX"), "race": X.pop("race_group"), "age": X.pop("AGEP")}
    )
    attributes["age"] = age_bands(attributes["age"])
    return X.drop(columns=["RAC1P", "HISP"]), y, attributes


def occupations():
    """100 occupations, from features that are all categories."""
    X = read("acs_occupations.csv.gz")
    y = X.pop("occupation")
    race = merge_others(X.pop("race"), ["white", "black", "asian"])
    age = age_bands(X.pop("age"))
    attributes = pd.DataFrame({"sex": X.pop("sex"), "race": race, "age": age})
    X["salary"] = (X["salary"] // 10_000).clip(0, 15)
    X["hours_worked"] //= 8
    return X.astype(str), y, attributes


def adult_income():
    """Whether someone earns over $50,000."""
    X, occupation, attributes = adult()
    y = X.pop("salary") == ">50K"
    attributes["race"] = merge_others(attributes["race"], ["White", "Black"])
    return X.assign(occupation=occupation), y, attributes


def hmda():
    """Whether a mortgage is high-priced."""
    X = read("hmda_2018.csv.gz")
    X = X[X["sex"].notna() & X["race"].isin(["white", "black", "asian"])]
    attributes = X[["sex", "race"]]
    y = X["high_priced"] == 1
    features = X.drop(columns=["high_priced", "race", "ethnicity", "sex", "age"])
    return features, y, attributes


def hours():
    """Married women's weekly hours of work, in seven bands."""
    X = read("cps_hours.csv.gz")
    y = pd.cut(X.pop("whrswk"), [-1, 0, 19, 29, 39, 40, 49, 200], labels=False)
    return X.drop(columns=["race", "hispanic", "wght"]), y, X[["race", "hispanic"]]


def health():
    """Five grades of health. One person in a hundred has the lowest."""
    X = read("nhis_health.csv.gz")
    attributes = X[["fml", "nwhite"]].assign(older=X["age"] > 44)
    return X[["hi", "yedu", "famsize", "empl", "inc"]], X["hlth"], attributes


def hidden_group(n_rows=9000):
    """Simulate what `held_out` returns. The model hardly sees the harder group."""
    rng = np.random.default_rng(0)
    is_harder = rng.random(n_rows) < 0.15
    logits = rng.normal(size=(n_rows, 12))
    logits[:, 0] += rng.normal(4 - 0.7 * is_harder, 1.5)
    proba = softmax(logits, axis=1)
    logits[:, 0] -= is_harder
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return proba, y, pd.DataFrame({"harder": is_harder})


def as_arrays(task):
    """Return numbers for the features and the labels, and the attributes."""
    X, y, attributes = task()
    X = pd.get_dummies(X, dtype=np.float32)
    X = X.fillna(X.median()).to_numpy(np.float32)
    return X, np.unique(y, return_inverse=True)[1], attributes


def held_out(task, model):
    """Train a model, and return the other rows' probabilities, labels and groups."""
    X, y, attributes = as_arrays(task)
    order = np.random.default_rng(0).permutation(len(y))
    n_train = N_TRAIN if len(y) > 40_000 else int(0.4 * len(y))
    train, rest = order[:n_train], order[n_train:]
    proba = clone(model).fit(X[train], y[train]).predict_proba(X[rest])
    return proba, y[rest], attributes.iloc[rest].reset_index(drop=True)


def halves(n_rows, n_splits):
    """Yield a seed, the rows that calibrate and the rows that test."""
    for seed in range(n_splits):
        order = np.random.default_rng(seed).permutation(n_rows)
        yield seed, *np.array_split(order, 2)
