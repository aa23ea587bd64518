"""What all wrappers share."""

import inspect
import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from ...support.arguments import positive_number
from ...support.errors import SnapshotError
from .copies import CopiesWholeStack
from .layers import WrapperTraits as WrapperTraits
from .layers import layers as layers

Info = dict[str, Any]
Reset = tuple[Any, Info]
Step = tuple[Any, SupportsFloat, bool, bool, Info]


class Wrapper(CopiesWholeStack, gymnasium.Wrapper, RecordConstructorArgs):
    """Refuses envs of the Gym API, and records `arguments` so that `gymnasium.make(env.spec)` can rebuild it.

    A subclass declares its `traits`. For snapshots, it names the attributes that change as it runs in `_STATE`, or
    overrides the two methods.
    """

    _STATE: tuple[str, ...] | None = None

    def __init__(self, env: gymnasium.Env, **arguments: Any) -> None:
        check_gymnasium_api(env, type(self).__name__)
        RecordConstructorArgs.__init__(self, **arguments)
        gymnasium.Wrapper.__init__(self, env)
        plain = {name: value for name, value in arguments.items() if isinstance(value, Real | np.bool_)}
        numbers = ", ".join(f"{name}={float(value):.15g}" for name, value in plain.items())
        self._snapshot_label = f"{type(self).__name__}({numbers})" if numbers else None

    def get_snapshot(self) -> Any:
        if self._STATE is None:
            raise SnapshotError(type(self).__name__, "it does not name its state in _STATE")
        return {name: getattr(self, name) for name in self._STATE} if self._STATE else None

    def set_snapshot(self, state: Any) -> None:
        if state:
            self.__dict__.update(state)


class RenderedObservation(Wrapper, gymnasium.ObservationWrapper):
    """Its `observation` draws the env. A FrameSkip directly above has only those drawn that it keeps."""


class KeepStateInCopies(Wrapper):
    """Changes no step. `gymreel.make` adds it where no other wrapper would carry the env's state into a copy."""

    traits = WrapperTraits(looks_at_frames=False, is_transparent=True)
    _STATE = ()


def check_gymnasium_api(env: Any, user: str) -> None:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError(
            f"{user} takes one env, but {env} is a vector env: wrap each of its envs, as gymreel.make_vec does, "
            "or use a wrapper from gymnasium.wrappers.vector"
        )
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


def checked_bound(bound: Any, name: str = "bound") -> float:
    """For the wrappers that clip. Infinity clips nothing."""
    return bound if isinstance(bound, float) and bound == math.inf else positive_number(name, bound)


def rendered(env: gymnasium.Env) -> Any:
    """`env.render()`. Gymnasium's MuJoCo envs draw in whichever OpenGL context is current, and draw black in none."""
    renderer = vars(env.unwrapped).get("mujoco_renderer")
    if renderer is not None and renderer.viewer is not None:
        renderer.viewer.make_context_current()
    return env.render()


def close_env(env: gymnasium.Env) -> None:
    """`env.close()`, after freeing the OpenGL objects of a MuJoCo env in its own context.

    Else the garbage collector frees them in whichever context is current, and that env draws black from then on.
    """
    renderer = vars(env.unwrapped).get("mujoco_renderer")
    viewer = getattr(renderer, "viewer", None)
    if viewer is not None and viewer.con is not None:
        viewer.make_context_current()
        viewer.con.free()
        viewer.con = None
    env.close()
