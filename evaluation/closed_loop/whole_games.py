"""Whole games and their true scores, from beneath whatever wrappers an env has."""

from dataclasses import dataclass
from typing import Any

import gymnasium

from ...support.success import success_in
from ...wrappers.parts.layers import layers
from .infos import either
from .registered import task_of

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
