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
    out = capsys.readouterr().out
    rows = re.findall(r"^(\w.*?) +([\d.]+)(?: +[\d.]+){4}$", out, re.M)
    names, coverages = zip(*rows, strict=True)
    assert list(names) == list(demo.METHODS)
    assert min(map(float, coverages)) > 0.9 - coverage_margin(0.9, 250, 1000)
    assert re.search("Chosen.*: (.*)", out)[1] in demo.METHODS
    assert re.search(r"Female +size [\d.]+ -> [\d.]+ .*\n +Male +size", out)
