"""Saving a result as JSON or CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..support.errors import ConfigError
from ..support.files import PathLike, write_text
from ..support.json_files import plain, write_json


def save(path: PathLike, document: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `document` to a .json file, or `rows` to a .csv file."""
    suffix = Path(path).suffix.lower()
    if suffix == ".json":
        write_json(path, document)
    elif suffix == ".csv":
        text, version = io.StringIO(), document["version"]
        writer = csv.DictWriter(text, [*dict.fromkeys(column for row in rows for column in row), "version"])
        writer.writeheader()
        writer.writerows({**{key: _cell(value) for key, value in row.items()}, "version": version} for row in rows)
        write_text(path, text.getvalue())
    else:
        raise ConfigError(f"{path}: results are saved as .json or .csv")


def _cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else plain(value)
