"""The rules of the source tree, as docs/architecture.md gives them."""

import ast
import configparser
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
