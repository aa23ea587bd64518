"""Playing numbered episodes in one env."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from ...actions import Tokenizer
from ...envs.atari.quick_resets import quicken_resets
from ...envs.replay import ReplayEnv
from ...envs.replay.token_env import BimanualReplayEnv
from ...wrappers.parts.base import layers
from ..policies.outputs import stacked
from ..running.journal import EpisodeRecord
from .whole_games import WholeGames

_SUCCESS_KEYS = ("is_success", "success")


@dataclass(frozen=True)
class Rules:
    """How episodes are played, wherever that is."""

    seed: int
    max_steps: int | None
    keep_actions: bool

    def episode_seed(self, index: int) -> int:
        return int(np.random.SeedSequence([self.seed, index]).generate_state(1)[0])


def action_tokenizer(env: gymnasium.Env) -> Tokenizer | None:
    """The tokenizer of an env that takes tokens."""
    if not isinstance(env.action_space, gymnasium.spaces.MultiDiscrete):
        return None
    found = (getattr(layer, "tokenizer", None) for layer in layers(env))
    return next((tokenizer for tokenizer in found if isinstance(tokenizer, Tokenizer)), None)


class Player(gymnasium.Wrapper):
    """An env as one row of an evaluation: `reset(options={"index": i})` starts episode i.

    No info gets out, and so no label, but for the instruction and the episode's record at the end.
    """

    env: WholeGames

    def __init__(self, build: Callable[[], gymnasium.Env], rules: Rules) -> None:
        super().__init__(WholeGames(build()))
        quicken_resets(self.env)
        self._rules = rules
        self._tokenizer = action_tokenizer(self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._index = options["index"]
        self._seed = self._rules.episode_seed(self._index)
        self._length = self._failed_steps = 0
        self._actions: list[Any] = []
        inner = self.unwrapped
        recording = {"episode": self._index % len(inner.dataset)} if isinstance(inner, ReplayEnv) else None
        observation, info = self.env.reset(seed=self._seed, options=recording)
        return observation, _instruction(info)

    def step(self, action: Any) -> Any:
        if self._rules.keep_actions:
            self._actions.append(self.action_space.to_jsonable([action]))
        if self._tokenizer is None or np.all(self._tokenizer.valid(action)):
            observation, _, terminated, truncated, info = self.env.step(action)
        else:
            observation, _, terminated, truncated, info = self._failed_step(self._tokenizer)
        self._length += 1
        if terminated or truncated or self._length == self._rules.max_steps:
            return observation, 0.0, terminated, not terminated, {"record": self._record(not terminated, info)}
        return observation, 0.0, False, False, _instruction(info)

    def _failed_step(self, tokenizer: Tokenizer) -> Any:
        """The env cannot take the policy's tokens, so it takes others, which may cost but earn nothing."""
        self._failed_steps += 1
        game = self.env.game
        before = game.score
        result = self.env.step(self._stand_in(tokenizer))
        game.score = min(before, game.score)
        return result

    def _stand_in(self, tokenizer: Tokenizer) -> np.ndarray:
        horizon = tokenizer.horizon
        if horizon and isinstance(self.unwrapped, BimanualReplayEnv):
            return tokenizer.token_space.nvec - 1  # nothing but padding, for which this env has its own penalty
        space = deepcopy(tokenizer.action_space if horizon else self.action_space)
        space.seed(self._seed + self._length)
        if not horizon:
            return space.sample()
        # Random tokens would spell no chunk.
        return tokenizer.encode(stacked(space, [space.sample()] * horizon))

    def _record(self, truncated: bool, info: Mapping[str, Any]) -> EpisodeRecord:
        if isinstance(self.unwrapped, ReplayEnv):  # the rest, "success" too, describes the recording, not the policy
            info = {key: value for key, value in info.items() if key.endswith("_error")}
        # A wrapper's own statistics hold wall-clock times, and may count one life.
        numbers = _numbers({key: value for key, value in info.items() if key != "episode"})
        record = {
            "index": self._index,
            "seed": self._seed,
            "score": self.env.game.score,
            "length": self._length,
            "truncated": truncated,
            "success": next((bool(numbers[key]) for key in _SUCCESS_KEYS if key in numbers), None),
            "failed_steps": self._failed_steps,
            "info": numbers,
        }
        return {**record, "actions": self._actions} if self._rules.keep_actions else record


def _instruction(info: Mapping[str, Any]) -> dict[str, Any]:
    return {"instruction": info["instruction"]} if "instruction" in info else {}


def _numbers(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    numbers = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers.update(_numbers(value, f"{prefix}{key}/"))
        elif isinstance(value, int | float) or (_is_numeric_array(value) and value.size == 1):
            numbers[f"{prefix}{key}"] = float(np.asarray(value).item())
    return numbers


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
