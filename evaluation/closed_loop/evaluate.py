"""Closed-loop evaluation: the policy acts, and the env answers."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from ...samples import PolicyIO
from ...support.files import PathLike
from ..policies.adapters import as_policy
from .loop import ClosedLoop
from .result import Result


def evaluate(
    policy: Any,
    config: Any,
    episodes: int | None = None,
    num_envs: int = 8,
    seed: int = 0,
    *,
    io: PolicyIO | PathLike | None = None,
    execute: int | None = None,
    ensemble: float | None = None,
    keys: Mapping[str, str] | None = None,
    instruction: str | None = None,
    seeds: Iterable[int] | None = None,
    epsilon: float = 0.0,
    workers: int | None = None,
    max_steps: int | None = None,
    videos: PathLike | None = None,
    record: PathLike | None = None,
    output: PathLike | None = None,
    policy_name: str | None = None,
    executor: str = "local",
    ray_options: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> Result:
    """Play whole episodes with `policy`, and return their unclipped scores.

    Args:
        policy: A function from a batch of observations to a batch of actions, with an optional `reset(mask)`. If it
            has a parameter `info`, it gets the steps' infos too.
        config: What `make` takes, built in eval mode with `overrides`; or a function that returns a new env.
        episodes: By default 100, or one for each of `seeds`, or each recording of a replay env once.
        num_envs: Rows in the policy's batch. It changes no result, and neither does `workers`.
        seed: Episode i is played from a seed derived from (seed, i).
        io: The policy's `PolicyIO`, or its file. The env is then seen through `PolicyView`.
        execute: How many actions of each chunk are played; by default all.
        ensemble: `PolicyView`'s temporal ensembling, such as 0.01.
        keys: The env's entry for each of the io's names, such as {"state": "agent_pos"}.
        instruction: The task in words, for an io with instructions; by default the env's own.
        seeds: Each episode's env seed, given directly.
        epsilon: The probability of a random action at each step, drawn from the episode's seed.
        workers: Processes that step the envs, as for `make_vec`. On Ray: workers, each with `num_envs` envs.
        max_steps: Truncates an episode after this many of the policy's steps.
        videos: A folder for worst.mp4, median.mp4 and best.mp4.
        record: A new folder that gets every episode with its success, as a LeRobot recording.
        output: A file that gets each finished episode. Running again with it resumes.
        policy_name: Saved with the result. `output` is refused under another name.
        executor: "local", or "ray" for the cluster that `ray.init` connected to.
        ray_options: Ray's options for each worker, such as {"num_gpus": 1}.
    """
    policy = as_policy(policy)
    loop = ClosedLoop(
        config,
        episodes,
        num_envs,
        seed,
        io=io,
        execute=execute,
        ensemble=ensemble,
        keys=keys,
        instruction=instruction,
        seeds=seeds,
        epsilon=epsilon,
        workers=workers,
        max_steps=max_steps,
        policy_name=policy_name,
        executor=executor,
        ray_options=ray_options,
        **overrides,
    )
    with closing(loop):
        return loop.run(policy, videos, output, record)
