"""What all wrappers share."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.utils import RecordConstructorArgs

Info = dict[str, Any]
Reset = tuple[Any, Info]
Step = tuple[Any, SupportsFloat, bool, bool, Info]


class Wrapper(gymnasium.Wrapper, RecordConstructorArgs):
    """Refuses envs of the Gym API, and records `arguments` so that `gymnasium.make(env.spec)` can rebuild it."""

    def __init__(self, env: gymnasium.Env, **arguments: Any) -> None:
        check_gymnasium_api(env, type(self).__name__)
        RecordConstructorArgs.__init__(self, **arguments)
        gymnasium.Wrapper.__init__(self, env)


def check_gymnasium_api(env: Any, user: str) -> None:
    if isinstance(env, gymnasium.Env):
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        if any(parameter.name == "seed" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return
    elif not hasattr(env, "step"):
        raise TypeError(f"{user} takes a Gymnasium env, not {env!r}")
    raise TypeError(
        f"{user} takes an env of the Gymnasium API (reset takes a seed, step gives five values), but {env} "
        "has the old Gym API: wrap it in gymreel.wrappers.GymToGymnasium first"
    )


def layers(env: Any) -> Iterator[Any]:
    """`env` and each env beneath it, down to the bare one."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def play_opening(env: gymnasium.Env, start: Reset, actions: Iterable[Any], options: Info | None) -> Reset:
    """Take `actions` as part of a reset. Where one ends the episode, the rest go to the next."""
    observation, info = start
    for action in actions:
        observation, _, terminated, truncated, step_info = env.step(action)
        info = {**info, **step_info}
        if terminated or truncated:
            # No step of the agent's will report this game, so its statistics stay in the reset's info.
            statistics = {"episode": info["episode"]} if "episode" in info else {}
            observation, info = env.reset(options=options)
            info = {**statistics, **info}
    return observation, info
