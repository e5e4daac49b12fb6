"""Rules for the package as a whole."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAGES = """
    _typing exceptions _compat _inputs _plotting datasets _models conformity_scores
    _core partitions metrics _estimators model_selection _cutoffs inspection substantive
""".split()  # noqa: SIM905
PUBLIC = ["fair_mapie", *(f"fair_mapie.{s}" for s in STAGES if not s.startswith("_"))]


SOURCES = {
    path: ast.parse(path.read_text(encoding="utf-8"))
    for path in (ROOT / "fair_mapie").rglob("*.py")
}


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "A relative import hides its stage."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def upward_imports(stage, tree):
    allowed = STAGES[: STAGES.index(stage) + 1]
    names = (name.split(".") for name in imported_names(tree))
    return [n for n in names if n[0] == "fair_mapie" and [*n, ""][1] not in allowed]


def test_imports_run_one_way():
    for path, tree in SOURCES.items():
        stage = path.relative_to(ROOT).with_suffix("").parts[1]
        assert stage.startswith("__") or not upward_imports(stage, tree), path


@pytest.mark.parametrize(
    "code",
    [
        "import fair_mapie",
        "import os, fair_mapie.metrics as m",
        "from fair_mapie import metrics",
        "def f():\n    from fair_mapie.metrics import audit",
    ],
)
def test_an_upward_import_is_seen_in_any_form(code):
    assert upward_imports("partitions", ast.parse(code))


def test_private_attributes_stay_in_their_module():
    for path, tree in SOURCES.items():
        nodes = list(ast.walk(tree))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        own |= {getattr(node, "name", getattr(node, "id", None)) for node in nodes}
        used = {node.attr for node in attributes if re.match("_[a-z]", node.attr)}
        assert path.name == "_compat.py" or used <= own, path


def test_every_dependency_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]}
    used = {n.split(".")[0] for tree in SOURCES.values() for n in imported_names(tree)}
    assert declared - used == {"scikit-learn"}
    assert "sklearn" in used


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_have_an_example_and_an_api_page(name):
    module = importlib.import_module(name)
    api = (ROOT / "doc" / "api.rst").read_text(encoding="utf-8")
    section = api.split(f".. automodule:: {name}\n")[1].split(".. automodule")[0]
    assert re.findall(r"^   (\w+)$", section, re.MULTILINE) == module.__all__
    assert [n for n in module.__all__ if ">>>" not in getattr(module, n).__doc__] == []


def test_importing_needs_no_extra():
    extras = ["dask", "matplotlib", "openai", "statsmodels"]
    code = f"import sys; sys.modules.update(dict.fromkeys({extras}))\n"
    code += f"import {', '.join(PUBLIC)}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
