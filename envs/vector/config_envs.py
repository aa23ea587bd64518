"""The env function of a config."""

import inspect
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from ..factory.build import make
from ..factory.recipe import resolve
from ..registration import REPLAY_ENVS


class ConfigEnvs:
    """Makes a new env at each call, in any process. A process opens a recording and fits a tokenizer only once."""

    def __init__(self, config: Any, overrides: dict[str, Any]) -> None:
        self._config, self._overrides = config, overrides
        self._spec = gymnasium.registry.get(resolve(config, **overrides).env_id or "")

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

    _, *opening = inspect.signature(open_dataset).parameters.values()
    arguments = {parameter.name: parameter.default for parameter in opening} | {"dataset": replay.dataset}
    if hasattr(replay, "tokenizer"):
        arguments |= {"tokenizer": replay.tokenizer, "vocab_size": None}
    return arguments
