import pandas as pd
from fairlearn.datasets import _fetch_acs_income
from sklearn.utils import Bunch

from fair_mapie.datasets import fetch_acs_income_brackets, load_adult_occupation

ACS_FEATURES = "AGEP COW SCHL MAR OCCP POBP RELP WKHP SEX RAC1P".split()  # noqa: SIM905


def test_adult():
    adult = load_adult_occupation()
    assert adult.target.value_counts().iloc[-1] == 14
    assert "occupation" not in adult.data
    assert not adult.data.isna().any(axis=None)
    assert (adult.sensitive_features == adult.data[["sex", "race"]].astype(str)).all(
        axis=None
    )
    assert "Becker" in adult.DESCR
    assert "CC BY 4.0" in adult.DESCR


def test_acs_says_that_its_year_is_not_the_papers():
    text = " ".join(fetch_acs_income_brackets.__doc__.split())
    assert "Survey of 2018" in text
    assert "Their code takes the survey of 2023" in text


def test_acs_is_recoded_from_what_fairlearn_makes_of_the_download(monkeypatch):
    edges = [9000, 20000, 30000, 38800, 48450, 60000, 75000, 96900, 140000]
    incomes = [104, *edges, *(edge + 1 for edge in edges), 1_423_000, 500]
    data = pd.DataFrame(1.0, index=range(21), columns=[*ACS_FEATURES, "ST"])
    data.loc[:8, "RAC1P"] = range(1, 10)
    data.loc[20, "ST"] = 6
    download = Bunch(
        data=data, target=pd.Series(incomes, dtype=float), feature_names=list(data)
    )
    monkeypatch.setattr(_fetch_acs_income, "fetch_openml", lambda **_: download)

    acs = fetch_acs_income_brackets(states=["AL"])
    assert list(acs.data) == ACS_FEATURES
    assert acs.target.tolist() == [0, *range(9), *range(1, 10), 9]
    assert acs.sensitive_features[:9].tolist() == [
        *["White", "Black", "Other", "Other", "Other"],
        *["Asian", "Other", "Other", "Two or more"],
    ]
    assert acs.target_names[::9] == ["104 to 9,000", "140,001 or more"]
