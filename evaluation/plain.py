"""Plain forms of results: JSON values, CSV and text tables."""

import csv
import dataclasses
import io
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..support.errors import ConfigError
from ..support.files import PathLike, write_text

VERSION = 1


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it: arrays become lists, and numbers that are not finite become None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value


def number(value: float | None) -> float:
    """The way back from `plain` for one number."""
    return math.nan if value is None else value


def save(path: PathLike, document: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `document` to a .json file, or `rows` to a .csv file."""
    suffix = Path(path).suffix.lower()
    if suffix == ".json":
        write_text(path, json.dumps(document, indent=1) + "\n")
    elif suffix == ".csv":
        text = io.StringIO()
        writer = csv.DictWriter(text, [*dict.fromkeys(column for row in rows for column in row), "version"])
        writer.writeheader()
        writer.writerows({**{key: _cell(value) for key, value in row.items()}, "version": VERSION} for row in rows)
        write_text(path, text.getvalue())
    else:
        raise ConfigError(f"{path}: results are saved as .json or .csv")


def _cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else plain(value)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Rows of equal length as aligned text."""
    cells = [[f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
