"""Copies that go on from where the original stands.

Envs that live in C (Atari, MuJoCo, Box2D) inherit Gymnasium's `EzPickle`: a copy is a new env, made from the same
arguments. Beneath copied wrappers, the game would start again while its score went on. So the wrapper above such an
env carries the env's state in its own. The original is never changed.
"""

import copy
from functools import partial
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle
from gymnasium.wrappers import AddRenderObservation

from .foreign_state import CLASSIC_CONTROL
from .layers import layers
from .snapshots import restore, snapshot

_WINDOW = ("screen", "clock", "surf")  # pygame's objects, which do not copy; the next render makes them again


class CopiesWholeStack:
    """For a layer over `env`: `pickle` and `copy.deepcopy` keep the state of the layers beneath, or refuse."""

    env: gymnasium.Env

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "env": _copyable(self.env)}
        *wrappers, bare = layers(self.env)
        if _restarts_when_copied(bare) and not any(isinstance(layer, CopiesWholeStack) for layer in wrappers):
            has_begun = bare._np_random is not None
            state["_simulator"] = bare.spec, snapshot(bare) if has_begun else None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_attributes(self, {name: value for name, value in state.items() if name != "_simulator"})
        if simulator := state.get("_simulator"):
            bare = self.env.unwrapped
            bare.spec, saved = simulator
            if saved is not None:
                restore(bare, saved)


def set_attributes(target: Any, state: dict[str, Any]) -> None:
    """Python reads attributes faster if they were set this way, and not through `__dict__`."""
    for name, value in state.items():
        object.__setattr__(target, name, value)


def needs_help_to_copy(bare: gymnasium.Env) -> bool:
    """Whether this env's copies are right only beneath a `CopiesWholeStack`."""
    return _restarts_when_copied(bare) or (isinstance(bare, CLASSIC_CONTROL) and bare.render_mode is not None)


def _restarts_when_copied(bare: Any) -> bool:
    return isinstance(bare, EzPickle) and type(bare).__getstate__ is EzPickle.__getstate__


def _copyable(env: Any) -> Any:
    """`env`, or a shallow stand-in for it where a layer holds something that a copy must not take along."""
    if isinstance(env, CopiesWholeStack):
        return env
    if isinstance(env, gymnasium.Wrapper):
        inner, has_closure = _copyable(env.env), type(env) is AddRenderObservation
        if inner is not env.env or has_closure:
            env = copy.copy(env)
            env.env = inner
        if has_closure:  # it would render the original
            env.func = partial(_with_frame, env)
    elif isinstance(env, CLASSIC_CONTROL) and vars(env).get("screen") is not None:
        env = copy.copy(env)
        vars(env).update(dict.fromkeys(_WINDOW))
    return env


def _with_frame(layer: Any, observation: Any) -> Any:
    arguments = layer._saved_kwargs
    if arguments.get("render_only", arguments.get("pixels_only")):
        return layer.render()
    others = observation if isinstance(observation, dict) else {arguments["obs_key"]: observation}
    return {**others, arguments.get("render_key", arguments.get("pixels_key")): layer.render()}
