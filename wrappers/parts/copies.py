"""Copies that go on from where the original stands.

Envs that live in C (Atari, MuJoCo, Box2D) inherit Gymnasium's `EzPickle`: a copy is a new env, made from the
same arguments. Beneath copied wrappers, the game would start again while its score went on. Classic
control envs do not copy at all once they have rendered, since they hold pygame's objects.
"""

import weakref
from functools import partial
from typing import Any

from gymnasium.utils import EzPickle
from gymnasium.wrappers import AddRenderObservation

from .layers import layers
from .snapshots import Snapshot, restore, snapshot

_WINDOW = ("screen", "clock", "surf")  # the next render makes them again


def keep_state_in_copies(env: Any) -> None:
    """Make `pickle` and `copy.deepcopy` carry the state of this one stack, or refuse where they cannot."""
    *wrappers, bare = layers(env)
    for layer in wrappers:
        if type(layer) is AddRenderObservation:  # its own function is a closure, which would render the original
            layer.func = partial(_with_frame, layer)
    if isinstance(bare, EzPickle) and type(bare).__getstate__ is EzPickle.__getstate__:
        vars(bare)["__reduce_ex__"] = partial(_reduce, weakref.ref(bare))
    elif type(bare).__module__.startswith("gymnasium.envs.classic_control."):
        vars(bare)["__reduce_ex__"] = partial(_reduce_without_window, weakref.ref(bare))


def _with_frame(layer: Any, observation: Any) -> Any:
    arguments = layer._saved_kwargs
    if arguments.get("render_only", arguments.get("pixels_only")):
        return layer.render()
    others = observation if isinstance(observation, dict) else {arguments["obs_key"]: observation}
    return {**others, arguments.get("render_key", arguments.get("pixels_key")): layer.render()}


def _reduce(reference: Any, protocol: int) -> tuple[Any, ...]:
    bare = reference()
    has_begun = bare._np_random is not None
    return _rebuild, (type(bare), bare.__getstate__(), bare.spec, snapshot(bare) if has_begun else None)


def _reduce_without_window(reference: Any, protocol: int) -> tuple[Any, ...]:
    bare = reference()
    state = {name: None if name in _WINDOW else value for name, value in vars(bare).items() if name != "__reduce_ex__"}
    return _new, (type(bare),), state


def _new(kind: Any) -> Any:
    bare = kind.__new__(kind)
    keep_state_in_copies(bare)
    return bare


def _rebuild(kind: Any, arguments: dict[str, Any], spec: Any, saved: Snapshot | None) -> Any:
    bare = _new(kind)
    bare.__setstate__(arguments)
    bare.spec = spec
    if saved is not None:
        restore(bare, saved)
    return bare
