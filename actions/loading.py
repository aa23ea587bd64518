"""Opening a saved tokenizer."""

import json
from pathlib import Path
from typing import Any

from ..support.arguments import one_of, whole_number
from ..support.errors import ConfigError
from ..support.files import PathLike
from .kinds import CLASSES, KINDS
from .space_json import space_from_json
from .tokenizer import FORMAT, VERSION, Tokenizer


def load_tokenizer(path: PathLike) -> Tokenizer:
    """Open a file that `Tokenizer.save` wrote."""
    path = Path(path).expanduser()
    try:
        return _from_saved(json.loads(path.read_bytes()))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from error


def _from_saved(fields: dict[str, Any]) -> Tokenizer:
    if fields.pop("format") != FORMAT or whole_number("version", fields.pop("version")) > VERSION:
        raise ConfigError("not a tokenizer that this release of gymreel can read")
    cls: Any = CLASSES[one_of("kind", fields.pop("kind"), KINDS)]
    return cls(space_from_json(fields.pop("space")), **fields)
