"""The errors that bad input raises, and help with wording them."""

import difflib
import importlib
import re
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

_MOST_LISTED = 20

# While a command runs: its flag for each of the library's keywords.
command_flags: ContextVar[Mapping[str, str] | None] = ContextVar("command_flags", default=None)

SECRET_NAME = re.compile("key|secret|token|password|credential|sas|service_account|headers|proxy_url", re.IGNORECASE)


class DatasetError(ValueError):
    """A recording is missing, damaged or ambiguous. The message names the file and the cause."""


class ConfigError(ValueError):
    """A config, profile or argument is wrong. The message names the key and the cause."""


class SnapshotError(RuntimeError):
    """The state of `layer`, an env or a wrapper, cannot be captured or restored."""

    def __init__(self, layer: str, reason: str) -> None:
        super().__init__(layer, reason)
        self.layer, self.reason = layer, reason

    def __str__(self) -> str:
        return f"{self.layer}: {self.reason}"


def listed(names: Iterable[object]) -> str:
    """Names for a message, cut short where there are many."""
    words = [str(name) for name in names]
    if len(words) > _MOST_LISTED:
        return f"{', '.join(words[:_MOST_LISTED])} and {len(words) - _MOST_LISTED} more"
    return ", ".join(words) or "none"


def unknown(what: str, name: object, choices: Iterable[object]) -> str:
    """A message for a name that is not among `choices`, with the nearest one suggested."""
    by_lower_case = {str(choice).lower(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else "."
    return f"unknown {what} {name!r}{hint} Choose from: {listed(by_lower_case.values())}"


def option(keyword: str, value: str | None = None) -> str:
    """An option as the user would type it: `robot="raw"` in Python, and `--robot raw` on the command line."""
    if flag := (command_flags.get() or {}).get(keyword):
        return f"{flag} {value}" if value else flag
    return f'{keyword}="{value}"' if value else f"{keyword}="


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
