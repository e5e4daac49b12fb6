"""Rules for the package as a whole."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAGES = [
    *["_typing", "exceptions", "_compat", "_inputs", "_dask", "_plotting", "datasets"],
    *[
        "conformity_scores",
        "partitions",
        "_precomputed",
        "_split_conformal",
        "_training",
    ],
    *["_classifier", "metrics", "model_selection", "inspection", "substantive"],
]
PUBLIC = ["fair_mapie", *(f"fair_mapie.{s}" for s in STAGES if not s.startswith("_"))]


def test_imports_run_one_way():
    for path in (ROOT / "fair_mapie").rglob("*.py"):
        stage = path.relative_to(ROOT).with_suffix("").parts[1]
        if stage.startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(
                "fair_mapie"
            ):
                source = [*node.module.split("."), node.names[0].name][1]
                assert STAGES.index(source) <= STAGES.index(stage), path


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
