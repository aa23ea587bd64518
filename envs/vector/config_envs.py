"""The env function of a config."""

import inspect
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from ..factory.build import make
from ..factory.recipe import resolve
from ..registration import REPLAY_ENVS
from .placement import is_quicker_here, qualified_name


class ConfigEnvs:
    """Makes a new env at each call, in any process. A process opens a recording and fits a tokenizer only once."""

    def __init__(self, config: Any, overrides: dict[str, Any]) -> None:
        self._config, self._overrides = config, overrides
        recipe = resolve(config, **overrides)
        self._spec = gymnasium.registry.get(recipe.env_id or "")
        self._wrappers = [qualified_name(layer.wrapper) for layer in recipe.layers]

    def is_quicker_here(self, num_envs: int) -> bool:
        """Whether the config alone shows that workers would gain nothing."""
        spec = self._spec
        if spec is None or spec.entry_point is None:
            return False
        wrappers = [*self._wrappers, *(wrapper.entry_point for wrapper in spec.additional_wrappers)]
        return is_quicker_here(qualified_name(spec.entry_point), wrappers, num_envs)

    def __call__(self) -> gymnasium.Env:
        spec = self._spec
        if spec is not None and spec.id not in gymnasium.registry:  # a spawned worker lacks what the caller registered
            if isinstance(spec.entry_point, str):
                load_env_creator(spec.entry_point)  # its package may register it
            gymnasium.registry.setdefault(spec.id, spec)
        env = make(self._config, **self._overrides)
        if env.unwrapped.spec.entry_point in REPLAY_ENVS.values():
            self._overrides = self._overrides | _arguments_that_reuse(env.unwrapped)
        return env


def _arguments_that_reuse(replay: Any) -> dict[str, Any]:
    from ...episodes import open_dataset
    from ..replay.token_env import BimanualReplayEnv

    _, *opening = inspect.signature(open_dataset).parameters.values()
    arguments = {parameter.name: parameter.default for parameter in opening} | {"dataset": replay.dataset}
    if isinstance(replay, BimanualReplayEnv):
        arguments |= {"tokenizer": replay.tokenizer, "vocab_size": None}
    return arguments
