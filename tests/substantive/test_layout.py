"""The folders of `fair_mapie.substantive` import from each other one way."""

import ast
from pathlib import Path

import pytest

from fair_mapie import substantive
from tests.test_package import imported_names

PACKAGE = Path(substantive.__file__).parent
MAY_IMPORT = {
    "_decision_makers": {"_decision_makers"},
    "_running": {"_decision_makers", "_running"},
    "_analysis": {"_analysis"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    imported = set()
    for path in (PACKAGE / folder).glob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for name in imported_names(tree):
            if name.startswith("fair_mapie.substantive"):
                imported.add(".".join(name.split(".")[2:3]))
    assert imported == MAY_IMPORT[folder]
