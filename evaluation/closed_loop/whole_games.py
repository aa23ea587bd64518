"""Whole games and their true scores, from beneath whatever wrappers an env has."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import load_env_creator

from ...envs.atari import DeferScreens
from ...support.success import is_number, success_in
from ...wrappers.parts.layers import layers


def either(earlier: bool | None, later: bool | None) -> bool | None:
    """Whether one of two reports was a success, or None if neither said."""
    return earlier if later is None else bool(earlier) or later


def numbers_in(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The single numbers, with nested keys joined by "/"."""
    numbers = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            numbers.update(numbers_in(value, f"{prefix}{key}/"))
        elif is_number(value):
            numbers[f"{prefix}{key}"] = float(np.asarray(value).item())
    return numbers


# `gymnasium.make` adds these or not, as its caller asks.
_OPTIONAL = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit, wrappers.RenderCollection)


def count_registered_wrappers(env: gymnasium.Env) -> int:
    """How many of `env`'s wrappers come with its id. Only an id that may have some is built, and never stepped."""
    made, own = env.unwrapped.spec, _wrappers(env)
    spec = made and gymnasium.registry.get(made.id)
    if made is None or spec is None or not own or spec.namespace == "gymreel":  # our presets are training stacks
        return 0
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if creator is type(env.unwrapped) and not spec.additional_wrappers:
        return 0
    with closing(gymnasium.make(spec, **made.kwargs)) as registered:
        kinds = [type(wrapper).__qualname__ for wrapper in _wrappers(registered)]
    return len(kinds) if kinds == [type(wrapper).__qualname__ for wrapper in own[: len(kinds)]] else 0


def task_of(env: gymnasium.Env, registered_wrappers: int) -> gymnasium.Env:
    """The layer of `env` whose rewards count."""
    # DeferScreens steps the emulator itself, so nothing beneath it sees a step.
    deferring = [layer for layer in layers(env) if isinstance(layer, DeferScreens)]
    return _wrappers(env)[registered_wrappers - 1] if registered_wrappers else [*deferring, env.unwrapped][0]


def _wrappers(env: gymnasium.Env) -> Sequence[gymnasium.Env]:
    """From the inside out."""
    return [layer for layer in layers(env)[-2::-1] if not isinstance(layer, _OPTIONAL)]


# Other libraries' wrappers that would cut a game short, or carry something from one episode into the next.
_EVALUATION_SETTINGS = {
    "terminal_on_life_loss": False,  # Gymnasium's AtariPreprocessing
    "was_real_done": True,  # EpisodicLifeEnv of SB3, CleanRL and DI-engine: else even a seeded reset continues a game
    "_update_running_mean": False,  # Gymnasium's NormalizeObservation
}


@dataclass
class Game:
    """What an env has done since one of its resets. `succeeded` is None until an info speaks of success."""

    score: float = 0.0
    steps: int = 0
    terminated: bool = False
    truncated: bool = False
    succeeded: bool | None = None


class Scorer(gymnasium.Wrapper):
    """Keeps the `game` of the env beneath it."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.game = Game()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.game = Game()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, info = result = self.env.step(action)
        game = self.game
        if not (game.terminated or game.truncated):
            game.score += float(reward)
            game.steps += 1
            game.terminated, game.truncated = bool(terminated), bool(truncated)
            if info:
                game.succeeded = either(game.succeeded, success_in(info))
        return result


class WholeGames(gymnasium.Wrapper):
    """Ends an episode only where its game ends or is cut off. `game.score` sums the registered env's rewards.

    When a wrapper terminates and the game has not, the env is reset without a seed, as in training.
    After a lost life that continues the game. If it starts a new one, the wrapper's end was a real end.
    """

    def __init__(self, env: gymnasium.Env, registered_wrappers: int) -> None:
        super().__init__(env)
        wrappers = layers(self)[:-1]
        task = task_of(env, registered_wrappers)
        above = next(wrapper for wrapper in wrappers if wrapper.env is task)
        self._scorer = above.env = Scorer(task)
        self._settings = [
            (wrapper, name, value)
            for wrapper in wrappers
            for name, value in _EVALUATION_SETTINGS.items()
            if hasattr(wrapper, name)
        ]
        self.game = self._scorer.game

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        for setting in self._settings:
            setattr(*setting)
        before = self._scorer.game
        result = self.env.reset(seed=seed, options=options)
        if self._scorer.game is before:
            raise RuntimeError(f"a seeded reset of {self.env} did not start a new game; a wrapper holds it back")
        self.game = self._scorer.game
        return result

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        game = self.game
        if terminated and not (truncated or game.terminated or game.truncated):
            steps = game.steps
            continued, _ = self.env.reset()
            if self._scorer.game is game:
                observation, terminated = continued, False
            elif game.steps > steps:  # the reset tried to continue the game, and met its end
                terminated, truncated = False, True
        elif game.truncated or truncated:
            terminated = False
        terminated = bool(terminated or game.terminated)
        return observation, reward, terminated, bool(truncated or game.truncated) and not terminated, info
