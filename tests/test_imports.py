"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "graphlab"

# Each part of the package may import those before it.
ORDER = [
    "columns",
    "graph",
    "targets",
    "analysis",
    "run",
    "pipeline",
    "rewriting",
    "kernels",
    "passes",
    "levels",
    "calling",
    "optimize",
    "interop",
    "zoo",
    "checking",
    "measure",
    "studies",
    "views",
    "cli",
]
# These may import less than their place allows.
ONLY = {
    "graph": set(),
    "pipeline": {"graph", "run"},
    "rewriting": {"graph", "targets", "analysis"},
    "targets": set(),
    "analysis": {"graph", "targets"},
    "kernels": {"graph", "targets", "analysis"},
    "zoo": set(),
}


def imported_parts(source):
    """The parts that a module's import statements name, those inside functions too."""
    modules = []
    for statement in ast.walk(ast.parse(source)):
        if isinstance(statement, ast.Import):
            modules += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            assert not statement.level, "imports are absolute"
            modules += [f"{statement.module}.{alias.name}" for alias in statement.names]
    paths = [f"{module}.__init__".split(".") for module in modules]
    return {path[1] for path in paths if path[0] == "graphlab"}


def modules_by_part():
    parts = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        parts.setdefault(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), []).append(path)
    return parts


def test_every_part_has_a_place():
    assert set(modules_by_part()) == {*ORDER, "__init__"}


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_what_lies_below_it(part):
    allowed = {part, *ONLY.get(part, ORDER[: ORDER.index(part)])}
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {other}"
        for path in modules_by_part()[part]
        for other in sorted(imported_parts(path.read_text(encoding="utf-8")) - allowed)
    ]
    assert wrong == []


def test_every_spelling_of_an_import_is_seen():
    source = """
import jax, graphlab, graphlab.cli
from graphlab import zoo
def later():
    from graphlab.views.static import to_html
"""
    assert imported_parts(source) == {"__init__", "cli", "zoo", "views"}
