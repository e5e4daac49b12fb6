import re

import pytest

from fair_mapie import __main__ as demo
from fair_mapie.datasets import load_adult_occupation
from tests.helpers import coverage_margin


@pytest.mark.filterwarnings("default::fair_mapie.exceptions.SmallCellWarning")
@pytest.mark.filterwarnings("default::fair_mapie.exceptions.SizeGapWarning")
def test_the_demo_on_a_sample(monkeypatch, capsys):
    adult = load_adult_occupation()
    rows = adult.target.index[adult.target != "Armed-Forces"][:4000]
    for field in ("data", "target", "sensitive_features"):
        adult[field] = adult[field].loc[rows]
    monkeypatch.setattr(demo, "load_adult_occupation", lambda: adult)
    monkeypatch.setattr("sys.argv", ["fair_mapie"])
    demo.main()
    out, err = capsys.readouterr()
    assert "19/19" in err
    rows = dict(re.findall(r"^(\w.*?) +([\d.]+) +[\d.]+ +[\d.]+ +[-+]\d+%", out, re.M))
    assert list(rows) == list(demo.METHODS)
    assert min(map(float, rows.values())) > 0.9 - coverage_margin(0.9, 250, 3000)
    assert re.search("Chosen: (.*)", out)[1] in rows
    assert re.search(r"Female +\d.*\nMale +\d", out)
    assert re.findall(r"Gap by (\w+): from \d", out) == ["sex", "race", "age"]
