"""JSON files that users keep: each names its format and version, and every later release opens it."""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .arguments import whole_number
from .errors import ConfigError
from .files import LFS_ADVICE, LFS_POINTER, PathLike, write_text

MAX_JSON_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class FileFormat:
    """One kind of file, and the newest version of it. `noun` is what messages call such a file."""

    name: str
    version: int
    noun: str

    @property
    def header(self) -> dict[str, Any]:
        return {"format": self.name, "version": self.version}

    def matches(self, document: Any) -> bool:
        return isinstance(document, Mapping) and document.get("format") == self.name

    def content(self, document: Any) -> dict[str, Any]:
        """`document` without its header, if it is of this format and no newer than this gymreel."""
        if not self.matches(document):
            raise ConfigError(f"this is not {self.noun}")
        version = whole_number("version", document.get("version"))
        if version > self.version:
            raise ConfigError(
                f"the file is of version {version}, and this gymreel reads up to {self.version}; upgrade gymreel"
            )
        return {key: value for key, value in document.items() if key not in self.header}


def write_json(path: PathLike, document: Mapping[str, Any]) -> None:
    """Write a JSON object atomically, one entry to a line."""
    entries = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in document.items())
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")


def read_json(path: PathLike) -> dict[str, Any]:
    """The JSON object in a file."""
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_JSON_BYTES:
            raise ConfigError(f"{file.name} is larger than the {MAX_JSON_BYTES >> 20} MiB that a JSON file may have")
        content = file.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {file.name}: {error.strerror}") from error
    if content.startswith(LFS_POINTER):
        raise ConfigError(f"{file.name} is {LFS_ADVICE}")
    try:
        document = parse_json(content, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ConfigError(f"{file.name} is {error}") from error
    if not isinstance(document, dict):
        raise ConfigError(f"{file.name} holds no JSON object")
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers keep the last of two entries with one key, which would lose what a person wrote in the first."""
    if len(entries := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key!r} occurs more than once; join its entries")
    return entries


def parse_json(content: bytes, lines: bool = False, **decoding: Any) -> Any:
    """The value in a JSON file, or with `lines` the values in a JSON Lines file. UTF-16 and a BOM are understood."""
    values, lines_before = [], 0
    try:
        text = content.decode(json.detect_encoding(content), "surrogatepass")
        if not lines:
            return json.loads(text, **decoding)
        for line in text.split("\n"):
            if line.strip():
                values.append(json.loads(line, **decoding))
            lines_before += 1
    except json.JSONDecodeError as error:
        place = f"line {lines_before + error.lineno} column {error.colno}"
        raise ValueError(f"not valid JSON: {error.msg}: {place}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from error
    return values


@contextmanager
def loading(path: PathLike) -> Iterator[None]:
    """Turns whatever a file's content makes go wrong into a ConfigError that names the file."""
    try:
        yield
    except KeyError as error:
        raise ConfigError(f"{path}: the entry {error} is missing") from error
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from error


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
