"""How many workers are worth their cost."""

import math
import multiprocessing
import os
import statistics
import time
from contextlib import closing

import gymnasium

from ...support.cores import usable_cores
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
        saved = _step_seconds(env.unwrapped) * (num_envs - math.ceil(num_envs / workers))
        copied = ObservationLayout(env.observation_space).array_bytes(num_envs)
    cost = _ROUND_TRIP_SECONDS + _SECONDS_PER_ENV * num_envs + copied / _COPIED_BYTES_PER_SECOND
    return workers if saved > cost else 0


def _step_seconds(env: gymnasium.Env) -> float:
    """The usual time of a step. The env comes without its wrappers, so that none logs or films the trial."""
    times: list[float] = []
    ended = True
    try:
        while len(times) < _TRIAL_STEPS and sum(times[1:]) < _TRIAL_SECONDS:
            if ended:
                env.reset(seed=0)
            action = env.action_space.sample()
            start = time.perf_counter()
            ended = any(env.step(action)[2:4])
            times.append(time.perf_counter() - start)
    except Exception:  # some envs refuse random actions; a real fault shows again at the first real step
        pass
    return statistics.median_low(times or [0])
