"""How many workers are worth their cost."""

import math
import multiprocessing
import os
import pickle
import time
from contextlib import closing, suppress
from itertools import takewhile

import gymnasium

from ...support.cores import usable_cores
from ...wrappers.parts.base import layers
from .group import EnvFunction, EnvGroup
from .observations import ObservationLayout
from .pool import WorkerPool
from .remote_errors import WorkerError
from .transport import dumps

# What workers add to a step. The figures are on the high side, so that a close call stays in this process.
_ROUND_TRIP_SECONDS = 250e-6
_SECONDS_PER_ENV = 10e-6
_COPIED_BYTES_PER_SECOND = 4e9

_TRIAL_STEPS = 9
_TRIAL_SECONDS = 0.05


def default_workers(function: EnvFunction, num_envs: int, start_method: str) -> int:
    """One worker for each core if a trial env steps slowly enough to gain from them, else 0."""
    workers = min(usable_cores(), num_envs)
    if workers < 2 or multiprocessing.current_process().daemon or os.name != "posix":
        return 0
    # What a step leaves behind (an OpenGL context, OpenMP threads) would break later forks, so it gets its own.
    trial = WorkerPool(1, start_method) if start_method == "fork" else EnvGroup()
    with closing(trial):
        try:
            trial.build([function])
        except WorkerError:
            raise
        except Exception:  # the env cannot live in a fork, or has a fault that building it here will show
            return 0
        ((step_seconds, info_seconds),) = trial.apply([_trial])
    copy_seconds = ObservationLayout(trial.traits.observation_space).array_bytes(1) / _COPIED_BYTES_PER_SECOND
    saved = step_seconds * (num_envs - math.ceil(num_envs / workers))
    added = _ROUND_TRIP_SECONDS + (_SECONDS_PER_ENV + info_seconds + copy_seconds) * num_envs
    return workers if saved > added else 0


def _trial(env: gymnasium.Env) -> tuple[float, float]:
    """The times to step and to send an info, beneath any wrapper that might log or film the trial."""
    inside_out = list(takewhile(_keeps_no_record, reversed(list(layers(env)))))
    for layer in reversed(inside_out):
        with suppress(Exception):  # a wrapper may refuse random actions; a real fault shows again at a real step
            return _best_times(layer)
    return 0, 0


def _keeps_no_record(layer: gymnasium.Env) -> bool:
    kind = type(layer)
    is_known = kind.__module__.startswith(("gymreel.", "gymnasium.")) and kind.__name__ != "RecordVideo"
    return is_known or not isinstance(layer, gymnasium.Wrapper)


def _best_times(env: gymnasium.Env) -> tuple[float, float]:
    """The best, since first steps and a busy machine are slow, and so is waiting for an env's own threads."""
    stepping: list[float] = []
    sending: list[float] = []
    ended = True
    while len(stepping) < _TRIAL_STEPS and sum(stepping[1:]) < _TRIAL_SECONDS:
        if ended:
            env.reset()
        action = env.action_space.sample()
        start = time.perf_counter()
        _, _, terminated, truncated, info = env.step(action)
        stepped = time.perf_counter()
        pickle.loads(dumps(info))
        sending.append(time.perf_counter() - stepped)
        stepping.append(stepped - start)
        ended = terminated or truncated
    return min(stepping), min(sending)
