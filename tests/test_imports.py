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
    "transforms",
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
    "transforms": {"graph", "targets", "analysis", "rewriting"},
    "targets": set(),
    "analysis": {"graph", "targets"},
    "kernels": {"graph", "targets", "analysis"},
    "zoo": set(),
}


def imported_parts(source, package="graphlab"):
    """The parts of a package that a module's import statements name, those inside functions too."""
    modules = []
    for statement in ast.walk(ast.parse(source)):
        if isinstance(statement, ast.Import):
            modules += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            assert not statement.level, "imports are absolute"
            modules += [f"{statement.module}.{alias.name}" for alias in statement.names]
    paths = [f"{module}.__init__" for module in modules]
    inside = [path for path in paths if path.startswith(f"{package}.")]
    return {path.removeprefix(f"{package}.").split(".")[0] for path in inside}


def modules_by_part(folder=PACKAGE):
    parts = {}
    for path in sorted(folder.rglob("*.py")):
        parts.setdefault(path.relative_to(folder).parts[0].removesuffix(".py"), []).append(path)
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


def test_no_family_of_passes_imports_another():
    families = modules_by_part(PACKAGE / "passes")
    del families["__init__"], families["pipelines"]  # These two put the families together.
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {other}"
        for family, paths in families.items()
        for path in paths
        for other in imported_parts(path.read_text(encoding="utf-8"), "graphlab.passes") - {family}
    ]
    assert len(families) > 5 and wrong == []


def test_every_spelling_of_an_import_is_seen():
    source = """
import jax, graphlab, graphlab.cli
from graphlab import zoo
def later():
    from graphlab.views.static import to_html
"""
    assert imported_parts(source) == {"__init__", "cli", "zoo", "views"}
    assert imported_parts(source, "graphlab.views") == {"static"}
