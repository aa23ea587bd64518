"""The wrapper class that a config's name stands for."""

import importlib
from typing import Any

import gymnasium

from ... import wrappers
from ...support.errors import ConfigError, unknown

_NOT_FOR_ONE_ENV = ("RecordVectorEpisodes", "vector")
_OURS = [name for name in wrappers.__all__ if name not in _NOT_FOR_ONE_ENV]  # type: ignore[attr-defined]
_GYMNASIUMS = [name for name in gymnasium.wrappers.__all__ if name not in (*_OURS, *_NOT_FOR_ONE_ENV)]
WRAPPER_NAMES = [*_OURS, *_GYMNASIUMS]


def find_wrapper(name: str) -> Any:
    """A short name is gymreel's wrapper, or else Gymnasium's. "module:Class" is anyone's."""
    module_name, _, class_name = name.rpartition(":")
    if not module_name:
        if name not in WRAPPER_NAMES:
            raise ConfigError(f"{unknown('wrapper', name, WRAPPER_NAMES)}; or name your own as 'module:Class'")
        return getattr(wrappers if name in _OURS else gymnasium.wrappers, name)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise ConfigError(f"wrapper {name!r}: {error}") from error
    if not callable(getattr(module, class_name, None)):
        raise ConfigError(unknown(f"wrapper in {module_name}", class_name, (n for n in dir(module) if n[0].isupper())))
    return getattr(module, class_name)
