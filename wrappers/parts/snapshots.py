"""Capturing the state of a whole stack, and going back to it."""

import inspect
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from ...support.arguments import whole_number
from ...support.errors import SnapshotError
from .foreign_state import STATELESS, StateAccess, foreign_access
from .layers import beneath_sb3, layers

__all__ = ["Restorable", "Snapshot", "SnapshotError", "restore", "snapshot"]

EnvIds = Iterable[int] | None


@runtime_checkable
class Restorable(Protocol):
    """An env or a wrapper that takes part in snapshots. Those of vector envs may also take `env_ids`."""

    def get_snapshot(self) -> Any:
        """This layer's own state, without that of the env beneath, as any picklable value. It needs no copy."""

    def set_snapshot(self, state: Any) -> None:
        """Go back to a private copy of such a state. The layers beneath have gone back already."""


@dataclass(frozen=True)
class Snapshot:
    """A moment of an env and its wrappers. It never changes, and pickles. `layers` names them, innermost first."""

    layers: tuple[str, ...]
    state: bytes = field(repr=False)


def snapshot(env: Any, env_ids: EnvIds = None) -> Snapshot:
    """Capture `env` with all its wrappers and its random generator. Of a vector env, `env_ids` picks some envs."""
    env = beneath_sb3(env)
    return capture(layers(env), _checked_ids(env, env_ids))


def restore(env: Any, saved: Snapshot, env_ids: EnvIds = None) -> None:
    """Take `env`, or any env of the same config, to the moment of `saved`. The same actions then give the same steps.

    In a vector env the envs that were captured go back, or else their states go to `env_ids`.
    """
    if not isinstance(saved, Snapshot):
        raise TypeError(f"restore takes an env and what gymreel.snapshot gave, not a {type(saved).__name__}")
    env = beneath_sb3(env)
    put_back(layers(env), saved, _checked_ids(env, env_ids))


def capture(stack: Sequence[Any], env_ids: list[int] | None = None) -> Snapshot:
    """`snapshot` of these layers, which are given from the outermost inwards."""
    bare = stack[-1]
    states = [_access(layer.__class__).get(layer, *_selection(layer, env_ids)) for layer in reversed(stack)]
    try:
        return Snapshot(_labels(stack), pickle.dumps((_random_state(bare), states), pickle.HIGHEST_PROTOCOL))
    except (pickle.PicklingError, TypeError, AttributeError):
        for layer, state in zip(reversed(stack), states, strict=True):
            _require_picklable(layer, state)
        raise


def put_back(stack: Sequence[Any], saved: Snapshot, env_ids: list[int] | None = None) -> None:
    """`restore` of these layers."""
    if saved.layers != _labels(stack):
        pairs = zip_longest(_labels(stack), saved.layers, fillvalue="no layer")
        own, captured = next(pair for pair in pairs if pair[0] != pair[1])
        raise SnapshotError(own, f"the snapshot is of another config, which has {captured} in this place")
    random_state, states = pickle.loads(saved.state)
    bare, *wrappers = reversed(stack)
    selections = [_selection(layer, env_ids) for layer in reversed(stack)]  # any refusal comes before any change
    _access(bare.__class__).set(bare, states[0], *selections[0])
    if random_state is not None:
        bare.np_random.bit_generator.state = random_state  # in place, since wrappers may hold the generator
    for layer, state, selection in zip(wrappers, states[1:], selections[1:], strict=True):
        _access(layer.__class__).set(layer, state, *selection)


@cache
def _access(kind: type) -> StateAccess:
    if kind is SyncVectorEnv:
        return StateAccess(_get_sync_envs, _set_sync_envs)
    if not issubclass(kind, Restorable) or _only_inherits_ours(kind):
        access = foreign_access(kind)
        if access is None:
            fix = "give the class the methods get_snapshot() and set_snapshot(state)"
            if issubclass(kind, VectorEnv):
                fix += ", or use gymreel.make_vec"
            raise SnapshotError(kind.__name__, f"its state is unknown, so it cannot be captured: {fix}")
        return access
    own = StateAccess(kind.get_snapshot, kind.set_snapshot)
    inherited = next(filter(None, map(foreign_access, kind.__mro__)), None)
    if inherited is None:
        return own

    def set_both(layer: Any, state: tuple[Any, Any]) -> None:
        inherited.set(layer, state[0])
        own.set(layer, state[1])

    return StateAccess(lambda layer: (inherited.get(layer), own.get(layer)), set_both)


def _only_inherits_ours(kind: Any) -> bool:
    """Whether this is a user's subclass of one of our layers, which may hold more than our methods know of."""
    return kind.get_snapshot.__module__.startswith("gymreel.") and not kind.__module__.startswith("gymreel.")


def _labels(stack: Sequence[Any]) -> tuple[str, ...]:
    return tuple([layer.__dict__.get("_snapshot_label") or type(layer).__name__ for layer in reversed(stack)])


def _random_state(bare: Any) -> Any:
    generator = None if isinstance(bare, VectorEnv) else getattr(bare, "np_random", None)
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None


def _require_picklable(layer: Any, state: Any) -> None:
    try:
        pickle.dumps(state)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise SnapshotError(type(layer).__name__, f"its state does not pickle: {error}") from error


def _checked_ids(env: Any, env_ids: EnvIds) -> list[int] | None:
    if env_ids is None:
        return None
    if not isinstance(env, VectorEnv):
        raise SnapshotError(type(env).__name__, "env_ids is for vector envs, and this is one env")
    is_one = not isinstance(env_ids, Iterable) or getattr(env_ids, "ndim", 1) == 0
    return [whole_number("each of env_ids", each, 0, env.num_envs - 1) for each in ([env_ids] if is_one else env_ids)]


def _selection(layer: Any, env_ids: list[int] | None) -> tuple[list[int], ...]:
    """The further arguments of a layer's two methods."""
    if env_ids is None or (access := _access(layer.__class__)) is STATELESS:
        return ()
    if len(inspect.signature(access.get).parameters) < 2:
        raise SnapshotError(type(layer).__name__, "its state is of all envs together: leave env_ids out")
    return (env_ids,)


def _get_sync_envs(envs: SyncVectorEnv, env_ids: list[int] | None = None) -> list[tuple[Any, ...]]:
    chosen = range(envs.num_envs) if env_ids is None else env_ids
    return [(i, snapshot(envs.envs[i]), envs._autoreset_envs[i], envs._env_obs[i]) for i in chosen]


def _set_sync_envs(envs: SyncVectorEnv, state: list[tuple[Any, ...]], env_ids: list[int] | None = None) -> None:
    chosen = [env_id for env_id, *_ in state] if env_ids is None else env_ids
    if len(chosen) != len(state) or max(chosen, default=0) >= envs.num_envs:
        raise SnapshotError("SyncVectorEnv", f"the snapshot's {len(state)} envs do not fit: give an env id for each")
    for env_id, (_, saved, awaits_reset, observation) in zip(chosen, state, strict=True):
        restore(envs.envs[env_id], saved)
        envs._autoreset_envs[env_id], envs._env_obs[env_id] = awaits_reset, observation
