"""Closed-loop evaluation: the policy acts, and the env answers."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from ...envs.atari.quick_resets import atari_game
from ...envs.replay import ReplayEnv
from ...envs.vector.placement import is_quicker_here, qualified_name
from ...samples import PolicyIO, as_io
from ...support.arguments import whole_number
from ...support.errors import ConfigError
from ...support.files import PathLike
from ...wrappers.parts.layers import layers
from ..executors import Executor
from ..journal import EpisodeRecord, Journal, describe, describe_normalizers, describe_weights
from ..policies.driver import Seated, as_policy
from ..policies.policy import Policy
from .env import Rules, Stage, checked_epsilon, checked_seeds, env_builder, output_coding, output_decoder
from .result import EpisodeResult, Result
from .rollouts import Interface, Players, Rollouts
from .videos import film
from .whole_games import count_registered_wrappers

DEFAULT_EPISODES = 100


class ClosedLoop:
    """Takes the arguments of `evaluate`. Its envs stay open from one `run` to the next, until `close`."""

    def __init__(
        self,
        config: Any,
        episodes: int | None = None,
        num_envs: int = 8,
        seed: int = 0,
        *,
        io: Any = None,
        execute: int | None = None,
        ensemble: float | None = None,
        keys: Mapping[str, str] | None = None,
        instruction: str | None = None,
        seeds: Iterable[int] | None = None,
        epsilon: float = 0.0,
        workers: int | None = None,
        max_steps: int | None = None,
        policy_name: str | None = None,
        executor: str = "local",
        ray_options: Mapping[str, Any] | None = None,
        **overrides: Any,
    ) -> None:
        episodes, execute = _count("episodes", episodes), _count("execute", execute)
        num_envs, workers = whole_number("num_envs", num_envs), _count("workers", workers, least=0)
        seed, seeds = whole_number("seed", seed, least=0), checked_seeds(seeds, episodes)
        self._rules = Rules(seed, seeds, _count("max_steps", max_steps), checked_epsilon(epsilon))
        self._executor = Executor(executor, workers, ray_options)
        view: dict[str, Any] = {"ensemble": ensemble, "keys": keys, "instruction": instruction}
        for name, value in view.items():
            if io is None and value is not None:
                raise ConfigError(f"{name}= needs io=, which says what the policy sees and gives")
        view |= {"io": None if io is None else as_io(io), "execute": execute}
        stage = Stage(env_builder(config, overrides), None if io is None else view)
        self._build_rendering = env_builder(config, overrides, renders=True)

        with closing(stage.bare_env()) as env:
            _refuse_fitted_tokenizer(env)
            viewed = stage.viewed(env)
            self._dataset = env.unwrapped.dataset if isinstance(env.unwrapped, ReplayEnv) else None
            self._count = episodes or len(seeds or self._dataset or range(DEFAULT_EPISODES))
            coding = output_coding(viewed)
            tokenizer = coding.tokenizer if coding and io is None else None
            has_instruction = self._dataset is not None and any(episode.instruction for episode in self._dataset)
            single_steps = len(env.action_space.shape or ()) < 2 if io is None else view["io"].horizon is None
            self._interface = Interface(
                coding, io is not None, has_instruction and io is None, single_steps, execute if io is None else None
            )
            self._rows = min(num_envs, self._count)
            *wrappers, bare = (qualified_name(type(layer)) for layer in layers(env))
            self._is_quick = is_quicker_here(bare, wrappers, self._rows)
            self._normalizers, game = describe_normalizers(env), atari_game(env)
            settings: dict[str, Any] = {"env": env, "dataset": self._dataset, "tokenizer": tokenizer}
            settings |= {
                "episodes": self._count,
                "seed": seed,
                "max_steps": self._rules.max_steps,
                "policy_name": policy_name,
            }
            optional = {**view, "seeds": seeds, "epsilon": epsilon or None, "normalizers": self._normalizers}
            self._settings = describe(settings | {key: value for key, value in optional.items() if value is not None})
        self._stage = replace(stage, registered_wrappers=count_registered_wrappers(env))
        self._game = None if self._stage.registered_wrappers else game  # else the reward may not be the game's
        self._workers = workers if executor == "local" else 0
        self._players: Players | None = None

    @property
    def holds_statistics(self) -> bool:
        """Whether the envs normalise observations, by statistics that training goes on changing."""
        return self._normalizers is not None

    def run(
        self,
        policy: Policy,
        videos: PathLike | None = None,
        output: PathLike | None = None,
        record: PathLike | None = None,
    ) -> Result:
        rules = replace(self._rules, keep_actions=videos is not None, keep_checksum=output is not None)
        with ExitStack() as cleanup:
            if videos is not None:
                filmed, folder = self._filmed_stage(), Path(videos).expanduser()
                folder.mkdir(parents=True, exist_ok=True)
            stage = self._stage if record is None else replace(self._stage, record=_record_folder(record, output))
            journal = None
            if output is not None:
                settings = dict(self._settings, policy_weights=describe_weights(policy), videos=rules.keep_actions)
                journal = Journal(output, dict(settings, record=describe(stage.record)), self._dataset)
            elif videos is not None:  # every episode's actions wait on disk, until it is known which three are wanted
                journal = Journal(Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "episodes.jsonl"), {})
            played = self._play(policy, stage, rules, journal)
            if videos is None or journal is None:
                return Result(played, self._game, self._settings)
            return Result(played, self._game, self._settings, film(filmed, rules, played, journal, folder))

    def close(self) -> None:
        if self._players is not None:
            self._players.close()

    def _play(self, policy: Policy, stage: Stage, rules: Rules, journal: Journal | None) -> tuple[EpisodeResult, ...]:
        unrecorded = self._kept_players(rules)
        players = unrecorded if stage.record is None else Players(stage, rules, self._workers)
        job = Rollouts(policy, players, self._interface, self._rows, self._executor.name == "local")

        def repeating(record: EpisodeRecord) -> Rollouts:
            return replace(job, policy=Seated(policy, *record.get("seat", (0, self._rows))), players=unrecorded)

        try:
            with closing(self._executor.records(job, self._count, journal, repeating)) as records:
                return tuple(sorted(map(EpisodeResult.from_dict, records), key=lambda episode: episode.index))
        except BaseException:
            players.close()  # a step may be half done
            unrecorded.close()
            raise
        finally:
            if players is not unrecorded:
                players.close()

    def _kept_players(self, rules: Rules) -> Players:
        if self._players is None or self._players.rules != rules:
            self.close()
            workers = 0 if self._workers is None and self._is_quick else self._workers
            self._players = Players(self._stage, rules, workers)
        return self._players

    def _filmed_stage(self) -> Stage:
        stage = replace(self._stage, build=self._build_rendering)
        with closing(stage.build()) as env:
            if env.render_mode != "rgb_array":
                raise ConfigError(f'videos need an env with render_mode="rgb_array", not {env.render_mode!r}')
        return stage


def _count(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else whole_number(name, value, least)


def _record_folder(record: PathLike, output: PathLike | None) -> Path:
    """Only a resumed evaluation adds to a folder, so that the episodes of two never mix."""
    folder = Path(record).expanduser().absolute()
    resumes = output is not None and Path(output).expanduser().is_file()
    if folder.exists() and not (folder.is_dir() and (resumes or not any(folder.glob("[!.]*")))):
        raise ConfigError(f"record must name a new or empty folder, but {folder} is in use")
    return folder


def _refuse_fitted_tokenizer(env: gymnasium.Env) -> None:
    if (decoder := output_decoder(env)) and decoder.is_fitted:
        raise ConfigError(
            "give the env the tokenizer that the policy was trained with, or its file, as tokenizer=: one fitted "
            "to this recording would give the tokens another meaning. gymreel/Replay-v0 takes plain actions"
        )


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
