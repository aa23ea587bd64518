"""The `wrappers` list of a config: reading its entries, and editing them by name."""

from collections.abc import Mapping
from typing import Any

from ..support.errors import ConfigError


def split_entry(entry: Any) -> tuple[Any, dict[str, Any]]:
    """An entry's wrapper (a name, "module:Class" or the class itself) and its arguments."""
    if isinstance(entry, str) or callable(entry):
        return entry, {}
    if isinstance(entry, Mapping) and len(entry) == 1:
        ((wrapper, arguments),) = entry.items()
        if (isinstance(wrapper, str) or callable(wrapper)) and (arguments is None or isinstance(arguments, Mapping)):
            return wrapper, dict(arguments or {})
    raise ConfigError(f"each of `wrappers` must be `Name` or `Name: {{argument: value}}`, not {entry!r}")


def entry_name(entry: Any) -> str:
    """The class name that an entry goes by."""
    wrapper, _ = split_entry(entry)
    return wrapper.rpartition(":")[2] if isinstance(wrapper, str) else getattr(wrapper, "__name__", repr(wrapper))


def edit_wrappers(entries: list[Any], changes: Mapping[str, Any]) -> list[Any]:
    """`entries` with arguments set by wrapper name. None drops a wrapper; one not in the list goes outermost."""
    for name, change in changes.items():
        if not (change is None or isinstance(change, bool | Mapping)):
            raise ConfigError(f"{name} takes a dict of its arguments, or None to leave it out, not {change!r}")
        is_named = [entry_name(entry) == entry_name(name) for entry in entries]
        if change is None or change is False:
            entries = [entry for entry, named in zip(entries, is_named, strict=True) if not named]
            continue
        arguments = {} if change is True else change
        if any(is_named):
            entries = [
                _with(entry, arguments) if named else entry for entry, named in zip(entries, is_named, strict=True)
            ]
        else:
            entries = [*entries, _with(name, arguments)]
    return entries


def _with(entry: Any, changed: Mapping[str, Any]) -> dict[Any, Any]:
    wrapper, arguments = split_entry(entry)
    return {wrapper: {**arguments, **changed}}
