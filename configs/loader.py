"""Env configs: finding one, following `extends`, and checking its keys."""

import importlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
from easydict import EasyDict

from ..support.errors import ConfigError, unknown
from ..support.files import PathLike
from .wrapper_list import edit_wrappers, entry_name, split_entry
from .yaml_file import read_yaml

ConfigSource = PathLike | Mapping[str, Any]

PRESETS = Path(__file__).parent / "presets"
KEYS = ("description", "env_id", "env_kwargs", "max_episode_frames", "normalizers", "wrappers")
_ENV_ID = re.compile(r"\S+-v\d+")


def load_config(config: ConfigSource) -> EasyDict:
    """A preset, YAML file, dict or env id as a complete config, with `extends` followed."""
    return EasyDict(read_config(config))


def list_presets() -> dict[str, str]:
    """Each preset's name and one-line description."""
    return {name: read_config(name)["description"] for name in _preset_names()}


def read_config(source: ConfigSource, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """As `load_config`, in plain dicts. `children` are the files that extend this one."""
    if isinstance(source, Mapping):
        parent = source.get("extends")
        base = _empty() if parent is None else read_config(parent, children)
        return layered(base, {key: value for key, value in source.items() if key != "extends"})
    path = _find_file(source, children[-1].parent if children else Path())
    if path is None:
        return {**_empty(), "env_id": source}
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
        elif key == "wrappers" and isinstance(value, Mapping):
            value = edit_wrappers(base[key], value)
        elif key == "wrappers":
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


def _empty() -> dict[str, Any]:
    return {"description": "", "env_id": None, "env_kwargs": {}, "wrappers": []}


def _checked(key: str, value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise ConfigError(f"{key} must be {wanted}, not {value!r}")
    return value


def _preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def _find_file(source: Any, folder: Path) -> Path | None:
    """The YAML file that `source` names, or None for an env id."""
    _checked("a config", source, str | os.PathLike, "a preset name, a YAML path, a dict or an env id")
    if isinstance(source, str) and source.lower() in _preset_names():
        return PRESETS / f"{source.lower()}.yaml"
    path = folder / Path(source).expanduser()
    if not isinstance(source, str) or path.suffix.lower() in (".yaml", ".yml") or path.is_file():
        return path
    if _ENV_ID.fullmatch(source):
        return None
    if advice := version_advice(source):
        raise ConfigError(advice)
    raise ConfigError(
        f"{unknown('preset', source, _preset_names())}; or give a YAML file, or an env id such as 'ALE/Pong-v5'"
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
