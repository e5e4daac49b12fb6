import re

import pytest

from fair_mapie import __main__ as demo
from fair_mapie.datasets import load_adult_occupation
from tests.helpers import coverage_margin


@pytest.mark.filterwarnings("default::fair_mapie.exceptions.SmallCellWarning")
def test_the_demo_on_a_sample(monkeypatch, capsys):
    adult = load_adult_occupation()
    rows = adult.target.index[adult.target != "Armed-Forces"][:4000]
    adult.data, adult.target = adult.data.loc[rows], adult.target[rows]
    monkeypatch.setattr(demo, "load_adult_occupation", lambda: adult)
    monkeypatch.setattr("sys.argv", ["fair_mapie"])
    demo.main()
    out, err = capsys.readouterr()
    assert "19/19" in err
    rows = dict(
        re.findall(r"^(\w+\(.*\)) +([\d.]+)(?: +[\d.]+){4}$", out, re.MULTILINE)
    )
    assert len(rows) == 6
    assert min(map(float, rows.values())) > 0.9 - coverage_margin(0.9, 750, 3000)
    assert re.search("Chosen: (.*)", out)[1] in rows
    assert re.search(r"Female +0\.\d+.*\nMale +0\.\d+", out)
