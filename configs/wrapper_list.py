"""The `wrappers` list of a config: reading its entries, and editing them by name."""

from collections.abc import Mapping
from typing import Any

from ..support.errors import ConfigError
from .wrapper_order import place_of

_BUILT_IN_PACKAGES = ("gymreel.wrappers.", "gymnasium.wrappers.")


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


def built_in_name(entry: Any) -> str | None:
    """The entry's name if it is gymreel's wrapper or Gymnasium's, and not a user's class of the same name."""
    module = _module_name(entry)
    return entry_name(entry) if not module or f"{module}.".startswith(_BUILT_IN_PACKAGES) else None


def edit_wrappers(entries: list[Any], changes: Mapping[Any, Any]) -> list[Any]:
    """`entries` with arguments set by wrapper name. None drops a wrapper, and a new one goes to its place."""
    for name, change in changes.items():
        if not (change is None or isinstance(change, bool | Mapping)):
            raise ConfigError(f"{name} takes a dict of its arguments, or None to leave it out, not {change!r}")
        named = _indices_named(name, entries)
        arguments = change if isinstance(change, Mapping) else {}
        if change is None or change is False:
            entries = [entry for index, entry in enumerate(entries) if index not in named]
        elif named:
            entries = [_with(entry, arguments) if index in named else entry for index, entry in enumerate(entries)]
        else:
            place = place_of(built_in_name(name), [built_in_name(entry) for entry in entries])
            entries = [*entries[:place], _with(name, arguments), *entries[place:]]
    return entries


def _indices_named(name: Any, entries: list[Any]) -> list[int]:
    """A short name means the built-in wrapper where the list has it, and else any class of that name."""
    alike = [index for index, entry in enumerate(entries) if entry_name(entry) == entry_name(name)]
    if not _module_name(name):
        return [index for index in alike if built_in_name(entries[index])] or alike
    if built_in_name(name):
        return [index for index in alike if built_in_name(entries[index])]
    return [index for index in alike if _module_name(entries[index]) == _module_name(name)]


def _module_name(entry: Any) -> str:
    wrapper, _ = split_entry(entry)
    return wrapper.rpartition(":")[0] if isinstance(wrapper, str) else getattr(wrapper, "__module__", "?")


def _with(entry: Any, changed: Mapping[str, Any]) -> dict[Any, Any]:
    wrapper, arguments = split_entry(entry)
    return {wrapper: {**arguments, **changed}}
