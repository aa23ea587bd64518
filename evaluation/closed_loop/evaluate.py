"""Closed-loop evaluation: the policy acts, and the env answers."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from ...envs.atari.quick_resets import atari_game
from ...envs.factory.build import make
from ...envs.replay import ReplayEnv
from ...envs.replay.token_env import BimanualReplayEnv
from ...support.arguments import whole_number
from ...support.errors import ConfigError
from ...support.files import PathLike
from ..policies.adapters import as_policy
from ..running.executors import Executor
from ..running.journal import Journal
from ..running.settings import describe, describe_weights
from .player import Rules, action_tokenizer
from .result import EpisodeResult, Result
from .rollouts import Rollouts

DEFAULT_EPISODES = 100


def evaluate(
    policy: Any,
    config: Any,
    episodes: int | None = None,
    num_envs: int = 8,
    seed: int = 0,
    *,
    workers: int | None = None,
    max_steps: int | None = None,
    videos: PathLike | None = None,
    output: PathLike | None = None,
    policy_name: str | None = None,
    executor: str = "local",
    ray_options: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> Result:
    """Play whole episodes with `policy`, and return their unclipped scores.

    Args:
        policy: A function from a batch of observations to a batch of actions, with an optional `reset(mask)`.
        config: What `make` takes, built in eval mode with `overrides`; or a function that returns a new env.
        episodes: By default 100, or each recording of a replay env once.
        num_envs: Rows in the policy's batch. It changes no result, and neither does `workers`.
        seed: Episode i is played from a seed derived from (seed, i).
        workers: Processes that step the envs, as for `make_vec`. On Ray: workers, each with `num_envs` envs.
        max_steps: Truncates an episode after this many of the policy's steps.
        videos: A folder for worst.mp4, median.mp4 and best.mp4.
        output: A file that gets each finished episode. Running again with it resumes.
        policy_name: Saved with the result. `output` is refused under another name.
        executor: "local", or "ray" for the cluster that `ray.init` connected to.
        ray_options: Ray's options for each worker, such as {"num_gpus": 1}.
    """
    policy = as_policy(policy)
    num_envs = whole_number("num_envs", num_envs)
    workers = None if workers is None else whole_number("workers", workers, least=0)
    max_steps = None if max_steps is None else whole_number("max_steps", max_steps)
    rules = Rules(whole_number("seed", seed, least=0), max_steps, keep_actions=videos is not None)
    runner = Executor(executor, workers, ray_options)
    build = _env_builder(config, overrides)
    with closing(_checked(build())) as env:
        replay = env.unwrapped if isinstance(env.unwrapped, ReplayEnv) else None
        count = len(replay.dataset) if replay else DEFAULT_EPISODES
        count = count if episodes is None else whole_number("episodes", episodes)
        tokenizer = action_tokenizer(env)
        _refuse_default_tokenizer(env)
        adds_instruction = replay is not None and any(episode.instruction for episode in replay.dataset)
        game = atari_game(env)
        settings = {"env": env, "dataset": replay and replay.dataset, "tokenizer": tokenizer}
        settings = describe(
            dict(settings, episodes=count, seed=rules.seed, max_steps=max_steps, policy_name=policy_name)
        )
    weights = None if output is None else describe_weights(policy)
    job = Rollouts(policy, build, rules, num_envs, workers if executor == "local" else 0, tokenizer, adds_instruction)

    with ExitStack() as cleanup:
        if videos is not None:
            build_rendering = _rendering_builder(config, overrides)
            folder = Path(videos).expanduser()
            folder.mkdir(parents=True, exist_ok=True)
            # Every episode's actions wait on disk, until it is known which three are wanted.
            output = output or Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "episodes.jsonl")
        journal = (
            None
            if output is None
            else Journal(output, dict(settings, policy_weights=weights, videos=rules.keep_actions))
        )
        records = cleanup.enter_context(closing(runner.records(job, count, journal)))
        played = tuple(sorted(map(EpisodeResult.from_dict, records), key=lambda episode: episode.index))
        if videos is None or journal is None:
            return Result(played, game, settings)
        from .filming import film  # needs av

        return Result(played, game, settings, film(build_rendering, rules, played, journal, folder))


def _env_builder(config: Any, overrides: Mapping[str, Any]) -> Callable[[], gymnasium.Env]:
    if isinstance(overrides.get("env", config), gymnasium.Env | gymnasium.vector.VectorEnv):
        raise ConfigError("evaluate builds its own envs: give it a config, or a function that returns a new env")
    if not callable(config):
        return partial(make, config, **{"mode": "eval", **overrides})
    if overrides:
        raise ConfigError(f"unknown arguments {list(overrides)}: a function that builds the env takes no overrides")
    return config


def _rendering_builder(config: Any, overrides: Mapping[str, Any]) -> Callable[[], gymnasium.Env]:
    build = _env_builder(config, overrides if callable(config) else {**overrides, "render_mode": "rgb_array"})
    with closing(build()) as env:
        if env.render_mode != "rgb_array":
            raise ConfigError(f'videos need an env with render_mode="rgb_array", not {env.render_mode!r}')
    return build


def _checked(env: Any) -> gymnasium.Env:
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(f"evaluate needs a Gymnasium env, not {env!r}; GymToGymnasium adapts a Gym one")
    return env


def _refuse_default_tokenizer(env: gymnasium.Env) -> None:
    inner = env.unwrapped
    if isinstance(inner, BimanualReplayEnv) and inner.spec and inner.spec.kwargs.get("tokenizer") is None:
        raise ConfigError(
            "give the env the tokenizer that the policy was trained with, or its file, as tokenizer=: one fitted "
            "to this recording would give the tokens another meaning. gymreel/Replay-v0 takes plain actions"
        )
