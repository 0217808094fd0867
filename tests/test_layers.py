"""Imports run one way, and every public name says what it is."""

import ast
import inspect
from pathlib import Path

import pytest

import widefit
import widefit.report

SOURCE = Path(widefit.__file__).parent
# A part may import only from earlier lines, so the two methods never import each other.
LAYERS = [
    {"core"},
    {"spectra", "omics", "images"},
    {"tables"},
    {"envelope", "tensor", "datasets"},
    {"baselines", "export"},
    {"validation"},
    {"plot"},
    {"report"},
    {"cli"},
    {"__main__", "__init__"},
]
HEIGHT = {part: height for height, parts in enumerate(LAYERS) for part in parts}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", sorted(SOURCE.rglob("*.py")), ids=lambda path: str(path.relative_to(SOURCE)))
def test_imports_run_downward_and_use_public_names(path):
    own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
    for name in imported_names(path):
        package, *rest = name.split(".")
        assert not any(part.startswith("_") and not part.endswith("__") for part in rest), name
        if package == "widefit" and rest and rest[0] != own:
            assert HEIGHT.get(rest[0], HEIGHT["validation"]) < HEIGHT[own], name


@pytest.mark.parametrize("module", [widefit, widefit.datasets, widefit.plot, widefit.report])
def test_public_names_have_docstrings(module):
    for thing in (getattr(module, name) for name in module.__all__):
        members = inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else []
        own = [member for name, member in members if name[0] != "_" and member.__module__.startswith("widefit")]
        assert [part.__qualname__ for part in (thing, *own) if not inspect.getdoc(part)] == []
