"""Copies that go on from where the original stands.

Envs that live in C (Atari, MuJoCo, Box2D) inherit Gymnasium's `EzPickle`: a copy is a new env, made from the
same arguments. Beneath copied wrappers, the game would start again while its score went on.
"""

import weakref
from functools import partial
from typing import Any

from gymnasium.utils import EzPickle

from .snapshots import Snapshot, restore, snapshot


def keep_state_in_copies(bare: Any) -> None:
    """Make `pickle` and `copy.deepcopy` carry the state of this one env, or refuse where they cannot."""
    if isinstance(bare, EzPickle) and type(bare).__getstate__ is EzPickle.__getstate__:
        vars(bare)["__reduce_ex__"] = partial(_reduce, weakref.ref(bare))


def _reduce(reference: Any, protocol: int) -> tuple[Any, ...]:
    bare = reference()
    has_begun = bare._np_random is not None
    return _rebuild, (type(bare), bare.__getstate__(), bare.spec, snapshot(bare) if has_begun else None)


def _rebuild(kind: Any, arguments: dict[str, Any], spec: Any, saved: Snapshot | None) -> Any:
    bare = kind.__new__(kind)
    bare.__setstate__(arguments)
    bare.spec = spec
    if saved is not None:
        restore(bare, saved)
    keep_state_in_copies(bare)
    return bare
