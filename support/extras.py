"""Imports of optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which of gymreel's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed; it comes with the extra gymreel[{extra}]. "
            f"In a clone of gymreel, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
