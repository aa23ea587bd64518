"""Starting games that wait for FIRE."""

from typing import Any

import gymnasium

from ..support.errors import ConfigError, listed
from .episodic_life import lost_life
from .parts.base import Info, Reset, Step, Wrapper, WrapperTraits, play_opening

PRESSES = (1, 2)


def has_fire(env: gymnasium.Env) -> bool:
    """Whether the game calls action 1 FIRE, and has an action 2."""
    meanings = _action_meanings(env)
    return len(meanings) > 2 and meanings[1] == "FIRE"


def _action_meanings(env: gymnasium.Env) -> list[str]:
    return env.get_wrapper_attr("get_action_meanings")() if env.has_wrapper_attr("get_action_meanings") else []


class FireReset(Wrapper):
    """Presses actions 1 and 2 after a reset, and after a lost life that does not end the episode.

    A policy trained with `EpisodicLife` never had to serve the ball, and would stall without the second rule.
    """

    traits = WrapperTraits(place=4.2, looks_at_frames=False, needs_discrete_actions=True)
    _STATE = ("_lives",)

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        meanings, space = _action_meanings(env), env.action_space
        can_press = isinstance(space, gymnasium.spaces.Discrete) and all(press in space for press in PRESSES)
        if not can_press or (meanings and not has_fire(env)):
            raise ConfigError(
                f"FireReset needs FIRE as action 1 and an action 2, but the actions are "
                f"{listed(meanings or [space])}: leave FireReset out"
            )
        self._lives = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, info = play_opening(self.env, self.env.reset(seed=seed, options=options), PRESSES, options)
        self._lives = info.get("lives", 0)
        return observation, info

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        return step if step[4].get("lives", 0) == self._lives else self._serve_if_died(step)

    def _serve_if_died(self, step: Step) -> Step:
        total = 0.0
        presses: list[int] = []
        while True:
            observation, reward, terminated, truncated, info = step
            total += float(reward)
            before, self._lives = self._lives, info.get("lives", 0)
            if lost_life(before, self._lives):
                presses = list(PRESSES)
            if terminated or truncated or not presses:
                return observation, total, terminated, truncated, info
            step = self.env.step(presses.pop(0))
