"""Env configs: finding one, following `extends`, and editing its list of wrappers by name."""

import copy
import importlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
from easydict import EasyDict

from .. import wrappers
from ..configs.yaml_file import preset_files, read_yaml
from ..support.errors import ConfigError, unknown
from ..support.files import PathLike
from ..wrappers.parts.layers import traits_of

ConfigSource = PathLike | Mapping[str, Any]

VECTOR_KEYS = ("autoreset_mode", "vector_wrappers")
KEYS = ("description", "env_id", "env_kwargs", "max_episode_frames", "normalizers", "wrappers", *VECTOR_KEYS)
WRAPPER_NAMES = [name for name in (*wrappers.__all__, *gymnasium.wrappers.__all__) if name[0].isupper()]  # type: ignore[attr-defined]
_EMPTY: dict[str, Any] = {"description": "", "env_id": None, "env_kwargs": {}, "wrappers": []}
_ENV_ID = re.compile(r"\S+-v\d+")
_ID_WITH_MODULE = re.compile(r"[\w.]+:\w\S*")


def load_config(config: ConfigSource) -> EasyDict:
    """A preset, YAML file, dict or env id as a complete config, with `extends` followed."""
    return EasyDict(read_config(config))


def read_config(source: ConfigSource, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """As `load_config`, in plain dicts. `children` are the files that extend this one."""
    if isinstance(source, Mapping):
        parent = source.get("extends")
        base = copy.deepcopy(_EMPTY) if parent is None else read_config(parent, children)
        return layered(base, {key: value for key, value in source.items() if key != "extends"})
    path = _find_file(source, children[-1].parent if children else Path())
    if path is None:
        return {**copy.deepcopy(_EMPTY), "env_id": source}
    if path.resolve() in {child.resolve() for child in children}:
        raise ConfigError(f"{path} extends itself")
    content = read_yaml(path)
    if isinstance(content.get("normalizers"), str):
        content["normalizers"] = str(path.parent / Path(content["normalizers"]).expanduser())
    try:
        return read_config(content, (*children, path))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def layered(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` on top: `env_kwargs` merge, and `wrappers` is a new list or edits by name."""
    config = dict(base)
    for key, value in changes.items():
        if key not in KEYS:
            if key in map(entry_name, base["wrappers"]):
                raise ConfigError(f"{key} belongs under `wrappers`, as in `wrappers: {{{key}: {value}}}`")
            raise ConfigError(unknown("config key", key, (*KEYS, "extends")))
        if key == "env_kwargs":
            value = {**base[key], **_checked(key, value or {}, Mapping, "a mapping of the env's arguments")}
        elif key in ("wrappers", "vector_wrappers") and isinstance(value, Mapping):
            value = edit_wrappers(base.get(key, []), value)
        elif key in ("wrappers", "vector_wrappers"):
            value = list(_checked(key, value or [], list | tuple, "a list"))
            for entry in value:
                split_entry(entry)
        elif key == "env_id" and value is not None:
            _checked(key, value, str, "an env id such as 'ALE/Pong-v5'")
        elif key == "normalizers" and value is not None:
            value = os.fspath(_checked(key, value, str | os.PathLike, "the path of a file from save_normalizers"))
        config[key] = value
    if _asks_for_colour(changes) and config["env_kwargs"].get("obs_type") == "grayscale":
        if "obs_type" in (changes.get("env_kwargs") or {}):
            raise ConfigError("WarpFrame's grayscale=False cannot give colour with obs_type='grayscale'")
        config["env_kwargs"] = {**config["env_kwargs"], "obs_type": "rgb"}  # the base has the emulator do the graying
    return config


def _asks_for_colour(changes: Mapping[str, Any]) -> bool:
    edits = changes.get("wrappers")
    warp = edits.get("WarpFrame") if isinstance(edits, Mapping) else None
    return isinstance(warp, Mapping) and not warp.get("grayscale", True)


def _checked(key: str, value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise ConfigError(f"{key} must be {wanted}, not {value!r}")
    return value


def _find_file(source: Any, folder: Path) -> Path | None:
    """The YAML file that `source` names, or None for an env id."""
    _checked("a config", source, str | os.PathLike, "a preset name, a YAML path, a dict or an env id")
    if isinstance(source, str) and source.lower() in preset_files():
        return preset_files()[source.lower()]
    path = folder / Path(source).expanduser()
    if not isinstance(source, str) or path.suffix.lower() in (".yaml", ".yml") or path.is_file():
        return path
    if _ENV_ID.fullmatch(source) or _ID_WITH_MODULE.fullmatch(source) or source in gymnasium.registry:
        return None
    if advice := version_advice(source):
        raise ConfigError(advice)
    if "/" in source:
        raise ConfigError(
            f"{source!r} is no file, and no registered env id: import the env's package first, "
            f"or write 'package:{source}'"
        )
    raise ConfigError(
        f"{unknown('preset', source, preset_files())}; or give a YAML file, or an env id such as 'ALE/Pong-v5'"
    )


def version_advice(name: str) -> str | None:
    """What to write, where `name` is a registered env's id without its version."""
    with suppress(ImportError):
        importlib.import_module("ale_py")  # registers its games
    spellings = ((spec, (spec.name, f"{spec.namespace}/{spec.name}")) for spec in gymnasium.registry.values())
    found = [spec for spec, names in spellings if name.lower() in map(str.lower, names) and spec.version is not None]
    if not found:
        return None
    # Of Gymnasium's two CartPoles, the plain one has no namespace. Of Atari's ids, the newest has one.
    newest = max(found, key=lambda spec: (spec.version, spec.namespace is None))
    return f"the env id {name!r} lacks its version: write {newest.id!r}"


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


def find_wrapper(name: str) -> Any:
    """A short name is gymreel's wrapper, or else Gymnasium's. "module:Class" is anyone's."""
    module_name, _, class_name = name.rpartition(":")
    if not module_name:
        if name not in WRAPPER_NAMES:
            raise ConfigError(f"{unknown('wrapper', name, WRAPPER_NAMES)}; or name your own as 'module:Class'")
        return getattr(wrappers, name, None) or getattr(gymnasium.wrappers, name)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise ConfigError(f"wrapper {name!r}: {error}") from error
    if not callable(getattr(module, class_name, None)):
        raise ConfigError(unknown(f"wrapper in {module_name}", class_name, (n for n in dir(module) if n[0].isupper())))
    return getattr(module, class_name)


def find_vector_wrapper(name: str) -> Any:
    """As `find_wrapper`, for the names under `vector_wrappers`."""
    if ":" in name:
        return find_wrapper(name)
    if is_only_for_vectors(name):
        return getattr(wrappers, name)
    if name not in gymnasium.wrappers.vector.__all__:
        names = ["VecNormalize", *gymnasium.wrappers.vector.__all__]
        raise ConfigError(f"{unknown('vector wrapper', name, names)}; or name your own as 'module:Class'")
    return getattr(gymnasium.wrappers.vector, name)


def is_only_for_vectors(name: str) -> bool:
    """Whether gymreel's wrapper of this name wraps a vector env."""
    return name in wrappers.__all__ and issubclass(getattr(wrappers, name), gymnasium.vector.VectorWrapper)  # type: ignore[attr-defined]


def is_built_in(wrapper: Any, name: str) -> bool:
    """Whether this is gymreel's or Gymnasium's wrapper `name`, and not a user's class of the same name."""
    return name in WRAPPER_NAMES and wrapper in (find_wrapper(name), vars(gymnasium.wrappers).get(name, False))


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
            place = _index_for(name, entries)
            entries = [*entries[:place], _with(name, arguments), *entries[place:]]
    return entries


def _indices_named(name: Any, entries: list[Any]) -> list[int]:
    """A short name means the built-in wrapper where the list has it, and else any class of that name."""
    alike = [index for index, entry in enumerate(entries) if entry_name(entry) == entry_name(name)]
    if is_built_in(_class_of(name), entry_name(name)):
        same = [index for index in alike if is_built_in(_class_of(entries[index]), entry_name(name))]
    else:
        same = [index for index in alike if _class_of(entries[index]) is _class_of(name)]
    is_short = isinstance(name, str) and ":" not in name
    return same or (alike if is_short else [])


def _index_for(new: Any, entries: list[Any]) -> int:
    """The outermost index at which `new` is on the wrong side of the fewest `entries`, which may be in any order."""
    place = traits_of(_class_of(new)).place
    if place is None:
        return len(entries)
    declared = (traits_of(_class_of(entry)).place for entry in entries)
    places = [place if other is None else other for other in declared]

    def misplaced(index: int) -> int:
        return sum(inner > place for inner in places[:index]) + sum(outer < place for outer in places[index:])

    return min(reversed(range(len(entries) + 1)), key=misplaced)


def _class_of(entry: Any) -> Any:
    """None for an unknown name, which is an error only if it is still in the list when the env is made."""
    wrapper, _ = split_entry(entry)
    with suppress(ConfigError):
        return find_wrapper(wrapper) if isinstance(wrapper, str) else wrapper
    return None


def _with(entry: Any, changed: Mapping[str, Any]) -> dict[Any, Any]:
    wrapper, arguments = split_entry(entry)
    return {wrapper: {**arguments, **changed}}
