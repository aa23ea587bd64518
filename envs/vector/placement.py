"""Where the envs live when the caller names no number of workers.

An env may be a real robot, so none is built or stepped to find out how slow it is. The choice follows from what the
env is made of. An unknown one goes to workers: a slow env gains a factor there, and a quick one loses microseconds.
"""

import multiprocessing
import os
import pickle
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import gymnasium

from ...support.process import usable_cores
from ...wrappers.parts.layers import layers
from .runner import APPLY, Runner
from .transport import dumps

_SMALL_ENVS = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")
_MOST_SMALL_ENVS = 32  # more of them outweigh a round trip to the workers
_REPLAY_ENVS = "gymreel.envs.replay"  # they decode on threads of their own, and their frames are dear to copy
_KNOWN_WRAPPERS = ("gymreel.", "gymnasium.")
_RECORDERS = ("RecordVideo", "RecordEpisodes")


def possible_workers(num_envs: int) -> int:
    """One for each core or env, or 0 where they cannot run or could not work side by side."""
    workers = min(usable_cores(), num_envs)
    return 0 if workers < 2 or multiprocessing.current_process().daemon or os.name != "posix" else workers


def qualified_name(part: Any) -> str:
    """An entry point or a class, as "module:Class"."""
    return part if isinstance(part, str) else f"{part.__module__}:{getattr(part, '__name__', '')}"


def is_quicker_here(bare_env: str, wrappers: Iterable[str], num_envs: int) -> bool:
    """Whether envs of these qualified names are known to gain nothing from workers."""
    is_small = bare_env.startswith(_SMALL_ENVS) and num_envs <= _MOST_SMALL_ENVS
    return (is_small or bare_env.startswith(_REPLAY_ENVS)) and all(
        name.startswith(_KNOWN_WRAPPERS) and not name.endswith(_RECORDERS) for name in wrappers
    )


def fetch_if_quicker_here(pool: Runner, num_envs: int) -> Sequence[gymnasium.Env]:
    """The new envs of `pool` if they are of those known kinds, which are plain data and can move; else none."""
    ids, orders = range(num_envs), [APPLY] * num_envs
    if all(is_quicker_here(names[-1], names[:-1], num_envs) for names in pool.run(ids, orders, [_parts] * num_envs)):
        with suppress(Exception):  # a wrapper was given something that cannot move
            return [pickle.loads(env) for env in pool.run(ids, orders, [dumps] * num_envs)]
    return []


def _parts(env: gymnasium.Env) -> list[str]:
    return [qualified_name(type(layer)) for layer in layers(env)]
