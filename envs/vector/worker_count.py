"""How many workers are worth their cost."""

import math
import multiprocessing
import os
import statistics
import time
from contextlib import closing, suppress
from itertools import takewhile

import gymnasium

from ...support.cores import usable_cores
from ...wrappers.base import layers
from .group import EnvFunction
from .observations import ObservationLayout

_ROUND_TRIP_SECONDS = 200e-6  # twice what a step through workers adds, so that a close call stays in this process
_SECONDS_PER_ENV = 10e-6  # to send its action and info
_COPIED_BYTES_PER_SECOND = 4e9
_TRIAL_STEPS = 9
_TRIAL_SECONDS = 0.05


def default_workers(function: EnvFunction, num_envs: int) -> int:
    """One worker for each core if a trial env steps slowly enough to gain from them, else 0."""
    workers = min(usable_cores(), num_envs)
    if workers < 2 or multiprocessing.current_process().daemon or os.name != "posix":
        return 0
    with closing(function()) as env:
        saved = _step_seconds(env) * (num_envs - math.ceil(num_envs / workers))
        copied = ObservationLayout(env.observation_space).array_bytes(num_envs)
    cost = _ROUND_TRIP_SECONDS + _SECONDS_PER_ENV * num_envs + copied / _COPIED_BYTES_PER_SECOND
    return workers if saved > cost else 0


def _step_seconds(env: gymnasium.Env) -> float:
    """The usual time of a step, beneath any wrapper that might log or film the trial."""
    for layer in reversed(list(takewhile(_keeps_no_record, reversed(list(layers(env)))))):
        with suppress(Exception):  # a wrapper may refuse random actions; a real fault shows again at a real step
            return _time_steps(layer)
    return 0


def _keeps_no_record(layer: gymnasium.Env) -> bool:
    kind = type(layer)
    is_known = kind.__module__.startswith(("gymreel.", "gymnasium.")) and kind.__name__ != "RecordVideo"
    return is_known or not isinstance(layer, gymnasium.Wrapper)


def _time_steps(env: gymnasium.Env) -> float:
    times: list[float] = []
    ended = True
    while len(times) < _TRIAL_STEPS and sum(times[1:]) < _TRIAL_SECONDS:
        if ended:
            env.reset(seed=0)
        action = env.action_space.sample()
        start = time.perf_counter()
        ended = any(env.step(action)[2:4])
        times.append(time.perf_counter() - start)
    return statistics.median_low(times)
