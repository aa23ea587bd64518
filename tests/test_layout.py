"""The rules of the source tree, as docs/architecture.md gives them."""

import ast
import configparser
import graphlib
import importlib
import inspect
import typing
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
_BASE = {"configs", "actions", "frames"}
MAY_IMPORT = {
    "cli": {"evaluation", "envs", "wrappers", "samples", "episodes", *_BASE},
    "evaluation": {"envs", "wrappers", "samples", "episodes", *_BASE},
    "envs": {"wrappers", "samples", "episodes", *_BASE},
    "wrappers": {"samples", "episodes", *_BASE},
    "samples": {"episodes", "actions", "frames"},
    "episodes": _BASE,
    **{folder: set() for folder in (*_BASE, "support")},
}


@pytest.mark.parametrize("folder", sorted(MAY_IMPORT))
def test_imports_go_downward_only(folder):
    for path in (ROOT / folder).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                names = [node.module] if node.module else [alias.name for alias in node.names]
                assert {name.split(".")[0] for name in names} <= {*MAY_IMPORT[folder], folder, "support"}, path


def test_every_package_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {path.parent.relative_to(ROOT) for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py")}
    assert set(setup["options"]["packages"].split()) == {"gymreel", *(".".join(("gymreel", *p.parts)) for p in found)}


def source_files():
    return [path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py")]


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and those for type checkers count too."""
    imports = {}
    for path in source_files():
        imports[path] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for alias in node.names:
                    candidates = (base / f"{alias.name}.py", base.with_suffix(".py"), base / "__init__.py")
                    imports[path].add(next(file for file in candidates if file.exists()))
    graphlib.TopologicalSorter(imports).prepare()


def test_one_name_is_one_class():
    classes = Counter(
        node.name
        for path in source_files()
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in classes.items() if count > 1] == []


@pytest.mark.parametrize(
    "package", ["", *(f".{name}" for name in sorted(MAY_IMPORT) if name not in ("cli", "support"))]
)
def test_every_public_class_and_function_has_a_docstring(package):
    module = importlib.import_module(f"gymreel{package}")
    public = [getattr(module, name) for name in module.__all__]
    public = [each for each in public if typing.get_origin(each) is None]  # Python 3.10 takes an alias for a class
    described = [each for each in public if inspect.isclass(each) or inspect.isfunction(each)]
    # A dataclass or named tuple without a docstring gets its signature as one.
    assert [each for each in described if not each.__doc__ or each.__doc__.startswith(f"{each.__name__}(")] == []
