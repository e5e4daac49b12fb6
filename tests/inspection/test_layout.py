import ast
from pathlib import Path

import pytest

from fair_mapie import inspection
from tests.test_package import imported_names

PARTS = ["_statistics", "_plots", "_report", "_audit"]


@pytest.mark.parametrize("folder", PARTS[:-1])
def test_a_folder_imports_only_from_those_before_it(folder):
    later = PARTS[PARTS.index(folder) + 1 :]
    prefixes = tuple(f"fair_mapie.inspection.{part}" for part in later)
    paths = list((Path(inspection.__file__).parent / folder).glob("*.py"))
    assert paths
    for path in paths:
        module = ast.parse(path.read_text(encoding="utf-8"))
        # This leaves out `if TYPE_CHECKING`, where the page names the Audit it shows.
        statements = [node for node in module.body if not isinstance(node, ast.If)]
        names = [name for node in statements for name in imported_names(node)]
        assert not [name for name in names if name.startswith(prefixes)], path
