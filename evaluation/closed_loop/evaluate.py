"""Closed-loop evaluation: the policy acts, and the env answers."""

import inspect
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from ...envs.atari import atari_game
from ...envs.replay import ReplayEnv
from ...envs.vector.make import is_quicker_here
from ...envs.vector.worker import has_used_opengl
from ...samples import PolicyIO
from ...support.errors import ConfigError, option
from ...support.executors import Executor
from ...support.files import PathLike
from ...wrappers.coded_actions import playback_of
from ..executors import episode_records
from ..journal import Journal, describe, describe_normalizers, describe_weights
from ..policies.driver import as_policy
from ..policies.policy import Policy
from ..policies.sb3 import SB3Policy
from .env import EvaluationEnv, can_be_seeded, output_coding
from .options import DEFAULT_EPISODES, Options
from .result import EpisodeResult, Result
from .rollouts import LazyEnvs, Rollouts, require_distinct_episodes
from .vector_envs import VectorEnvLoop
from .videos import film
from .whole_games import count_registered_wrappers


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
    delay: int = 0,
    overlap: bool = False,
    env_fps: float | None = None,
    max_move: float | Sequence[float] | Mapping[str, float] | None = None,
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
        config: What `make` takes, built in eval mode with `overrides`; a function that returns a new env; or
            any Gymnasium vector env, which is reset and stepped, and stays open.
        episodes: How many to play. By default 100, or one for each of `seeds`, or each recording of a replay env once.
        num_envs: Rows in the policy's batch. It changes no result, and neither does `workers`.
        seed: Episode i is played from a seed derived from (seed, i).
        io: The policy's `PolicyIO`, or its file. The env is then seen through `PolicyView`.
        execute: How many actions of each chunk are played; by default all.
        ensemble: `PolicyView`'s temporal ensembling, such as 0.01.
        keys: Where the env's observation has each of the io's names, such as {"state": "agent_pos"}.
        instruction: The task in words, for an io with instructions; by default the env's own.
        delay: The policy's latency: an output takes over this many steps after its observation.
        overlap: Those steps are played on a thread while the policy thinks. The result counts its late outputs.
        env_fps: The env's rate, where it differs from the io's.
        max_move: The most that a target may change in one of the env's steps, as one number or by joint.
        seeds: Each episode's env seed, given directly.
        epsilon: The probability of a random action at each step, drawn from the episode's seed.
        workers: Processes that step the envs, as for `make_vec`. On Ray: workers, each with `num_envs` envs.
        max_steps: Truncates an episode after this many of the policy's steps.
        videos: A folder for worst.mp4, median.mp4 and best.mp4.
        record: A new folder that gets every episode with its success, as a LeRobot recording.
        output: The journal: a file that gets each finished episode, so that the same call resumes. It is not the
            result's file, which `Result.save` writes.
        policy_name: Saved with the result. `output` is refused under another name.
        executor: "local", or "ray" for the cluster that `ray.init` connected to.
        ray_options: Ray's options for each worker, such as {"num_gpus": 1}.
    """
    arguments = dict(locals())
    policy = as_policy(arguments.pop("policy"))
    with closing(closed_loop(Options.checked(arguments, DEFAULTS))) as loop:
        return loop.run(policy)


DEFAULTS = {name: p.default for name, p in inspect.signature(evaluate).parameters.items() if p.default is not p.empty}
"""Each option of `evaluate`, with its default."""


def options_from(config: Any, keywords: Mapping[str, Any]) -> Options:
    """What `evaluate(policy, config, **keywords)` would work with."""
    own = {name: value for name, value in keywords.items() if name in DEFAULTS}
    overrides = {name: value for name, value in keywords.items() if name not in DEFAULTS}
    return Options.checked({"config": config, "overrides": overrides, **own}, DEFAULTS)


def closed_loop(options: Options) -> "ClosedLoop | VectorEnvLoop":
    """The evaluation that these options describe, ready for a policy."""
    return VectorEnvLoop(options) if options.has_vector_env else ClosedLoop(options)


class ClosedLoop:
    """An evaluation that is set up once, and can score one policy after another. Its envs stay open until `close`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._executor = Executor(options.executor, options.workers, options.ray_options)
        with options.trial_env() as env:
            _refuse_fitted_tokenizer(env)
            coding = output_coding(options.viewed(env))
            self._dataset = env.unwrapped.dataset if isinstance(env.unwrapped, ReplayEnv) else None
            self._count = options.episodes or len(options.seeds or self._dataset or range(DEFAULT_EPISODES))
            tokenizer, normalizers = (
                coding.tokenizer if coding and options.io is None else None,
                describe_normalizers(env),
            )
            self._settings = options.settings(self._count, env=env, dataset=self._dataset, tokenizer=tokenizer)
            self._settings |= {"normalizers": normalizers} if normalizers else {}
            game = atari_game(env)
        if options.seeds is not None and not can_be_seeded(env):
            raise ConfigError(f"{option('seeds')} does not apply, since this env cannot be seeded")
        self._registered_wrappers = count_registered_wrappers(env)
        self._game = None if self._registered_wrappers else game  # else the reward may not be the game's

        rows = min(options.num_envs, self._count)
        self._envs = LazyEnvs(partial(EvaluationEnv, options, self._registered_wrappers), self._workers(env, rows))
        if options.io is None:
            single_steps = len(env.action_space.shape or ()) < 2
            adds_instruction = any(episode.instruction for episode in self._dataset or ())
        else:
            single_steps, adds_instruction = options.io.horizon is None, False
        self._rollouts = partial(
            Rollouts,
            options=options,
            envs=self._envs,
            capacity=rows,
            coding=coding,
            single_steps=single_steps,
            adds_instruction=adds_instruction,
            checks_seeding=game is None and self._dataset is None,
        )

    @property
    def holds_statistics(self) -> bool:
        """Whether the envs normalise observations, by statistics that training goes on changing."""
        return "normalizers" in self._settings

    def run(self, policy: Policy, subfolder: str = "") -> Result:
        """Score `policy`. Videos and recorded episodes go into this subfolder of their folders."""
        options = self._options
        if isinstance(policy, SB3Policy):
            policy.check_input(self.holds_statistics)
        record = options.record_folder(subfolder)
        with ExitStack() as cleanup:
            journal = None
            if options.videos is not None:
                self._require_rendering()
                videos = options.videos / subfolder
                videos.mkdir(parents=True, exist_ok=True)
            if options.output is not None:
                more = {"policy_weights": describe_weights(policy), "videos": options.videos is not None}
                journal = Journal(options.output, {**self._settings, **more, "record": describe(record)}, self._dataset)
            elif options.videos is not None:  # every episode's actions wait on disk, until the three are known
                journal = Journal(Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "episodes.jsonl"), {})
            played = self._play(self._rollouts(policy, record=record), journal)
            settings = self._settings | options.pace
            if options.videos is None or journal is None:
                return Result(played, self._game, settings)
            env = EvaluationEnv(Options(**vars(options) | {"overlap": False}), self._registered_wrappers, renders=True)
            return Result(played, self._game, settings, film(env, played, journal, videos))

    def close(self) -> None:
        self._envs.close()

    def _play(self, job: Rollouts, journal: Journal | None) -> tuple[EpisodeResult, ...]:
        episodes, outcomes = [], []
        try:
            with closing(episode_records(self._executor, job, self._count, journal)) as records:
                for record in records:
                    episodes.append(episode := EpisodeResult.from_dict(record))
                    if job.checks_seeding and "turn" in record and record["seat"][0]:  # row 0 had trial resets
                        outcomes.append((episode.seed, record["turn"], (episode.score, episode.length)))
            require_distinct_episodes(outcomes)
            return tuple(sorted(episodes, key=lambda episode: episode.index))
        except BaseException:
            self.close()  # a step may be half done
            raise
        finally:
            if job.record is not None:
                self.close()  # which completes the recording

    def _workers(self, env: gymnasium.Env, rows: int) -> int | None:
        """For `make_vec`, which would otherwise start workers to find out what the envs are made of."""
        if self._executor.name != "local":
            return 0
        is_quick = is_quicker_here(env, rows) and self._options.record is None
        stays_here = is_quick or has_used_opengl()  # a forked worker would hang on this process's GL context
        return 0 if stays_here and self._options.workers is None else self._options.workers

    def _require_rendering(self) -> None:
        with self._options.trial_env(renders=True) as env:
            if env.render_mode != "rgb_array":
                raise ConfigError(f'videos need an env with render_mode="rgb_array", not {env.render_mode!r}')


def _refuse_fitted_tokenizer(env: gymnasium.Env) -> None:
    if (playback := playback_of(env)) and playback.is_fitted:
        raise ConfigError(
            f"give the env the tokenizer that the policy was trained with, or its file, as {option('tokenizer')}: one "
            "fitted to this recording would give the tokens another meaning. gymreel/Replay-v0 takes plain actions"
        )
