"""A config resolved for one mode: which env to make, and which wrappers to put around it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium

from ...configs.loader import KEYS, ConfigSource, layered, read_config
from ...configs.wrapper_list import built_in_name, entry_name, split_entry
from ...support.arguments import one_of, whole_number
from ...support.errors import ConfigError, unknown
from ..layer import Layer
from ..registration import ATARI_PRESETS
from .base_env import make_base_env
from .conflicts import refuse_conflicts
from .wrapper_names import WRAPPER_NAMES, find_wrapper

MODES = ("train", "eval")


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build an env. `layers` run from the innermost outwards."""

    env_id: str | None
    env_kwargs: dict[str, Any]
    max_episode_frames: int | None
    replaces_limit: bool
    layers: tuple[Layer, ...]
    normalizers: str | None = None

    def base_env(self) -> gymnasium.Env:
        """The env beneath all layers, with the cap on its frames."""
        if self.env_id is None:
            raise ConfigError("the config names no env: give env_id=, or a ready-made env=")
        hints = (*KEYS, *WRAPPER_NAMES)
        return make_base_env(self.env_id, self.env_kwargs, self.max_episode_frames, self.replaces_limit, hints)

    def stages(self) -> Iterator[tuple[str, gymnasium.Env]]:
        """The env's id and the bare env, then each wrapper's name and the stack up to it. Any of them can be run."""
        env = self.base_env()
        yield str(self.env_id), env
        for layer in self.layers:
            if layer.applies_to(env):
                env = layer.wrap(env)
                yield layer.name, env


def resolve(config: ConfigSource, mode: str = "train", **overrides: Any) -> Recipe:
    """The recipe that `make` follows for these arguments. Nothing is built."""
    if not isinstance(mode, str):
        raise ConfigError(f"mode is 'train' or 'eval'; for the env's own mode, write env_kwargs={{'mode': {mode!r}}}")
    one_of("mode", mode, MODES)
    if isinstance(config, str) and config.startswith("gymreel/"):  # or the preset behind the id would miss `mode`
        config = ATARI_PRESETS.get(config.removeprefix("gymreel/"), config)
    settings = layered(read_config(config), {key: overrides[key] for key in overrides if key in KEYS})
    wrapper_names = {*WRAPPER_NAMES, *map(entry_name, settings["wrappers"])}
    edits = {key: value for key, value in overrides.items() if key in wrapper_names}
    env_kwargs = {key: value for key, value in overrides.items() if key not in KEYS and key not in edits}
    settings = layered(settings, {"wrappers": edits, "env_kwargs": env_kwargs})

    layers = tuple(layer for entry in settings["wrappers"] if (layer := _layer(entry, mode)))
    refuse_conflicts(settings["env_kwargs"], layers)
    built_in = {built_in_name(layer.wrapper) for layer in layers}
    defaults = {"render_mode": "rgb_array"} if built_in & {"RecordVideo", "AddRenderObservation"} else {}
    return Recipe(
        env_id=settings["env_id"],
        env_kwargs={**defaults, **settings["env_kwargs"]},
        max_episode_frames=_frame_cap(settings.get("max_episode_frames"), mode),
        replaces_limit="max_episode_frames" in settings or "TimeLimit" in built_in,
        layers=layers,
        normalizers=settings.get("normalizers"),
    )


def _frame_cap(cap: Any, mode: str) -> int | None:
    if isinstance(cap, Mapping):
        if set(cap) != set(MODES):
            raise ConfigError(f"max_episode_frames must be one number, or one each for train and eval, not {cap!r}")
        cap = cap[mode]
    return None if cap is None else whole_number("max_episode_frames", cap, most=2**31 - 1)


def _layer(entry: Any, mode: str) -> Layer | None:
    """The entry's layer, or None where `mode` leaves it out. It is checked in either case."""
    name = entry_name(entry)
    wrapper, arguments = split_entry(entry)
    only = arguments.pop("only", None)
    if only is not None:
        one_of(f"condition for {name}", only, (*MODES, "has_fire"))
    wrapper = find_wrapper(wrapper) if isinstance(wrapper, str) else wrapper
    _check_arguments(name, wrapper, arguments)
    return None if only in MODES and only != mode else Layer(name, wrapper, arguments, only == "has_fire")


def _check_arguments(name: str, wrapper: Callable[..., Any], arguments: dict[str, Any]) -> None:
    signature = inspect.signature(wrapper)
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        known = [*list(signature.parameters)[1:], "only"]
        wrong = [key for key in arguments if key not in known]
        raise ConfigError(unknown(f"argument of {name}", wrong[0], known) if wrong else f"{name}: {error}") from None
