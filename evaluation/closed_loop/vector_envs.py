"""Evaluating in a vector env that the user has built, in any autoreset mode.

Episode i is played by env i % num_envs. So each env has a fixed number of episodes, and neither short episodes nor
quick envs are favoured. Where single envs can be reset with a seed, each episode starts from its own. Elsewhere all
are reset together once, and each env then plays on by itself.
"""

import logging
import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorRewardWrapper, VectorWrapper

from ...envs.vector import VectorEnv
from ...support.errors import ConfigError, listed
from ...support.success import SUCCESS_KEYS, success_in
from ...support.terminal import progress
from ...wrappers import VecNormalize
from ...wrappers.parts.base import Info
from ...wrappers.parts.layers import layers, traits_of
from ...wrappers.parts.normalizer_files import normalizes_observations, require_statistics
from ...wrappers.parts.vector_steps import StepReader, VectorSteps, autoreset_mode, row_of, to_numpy
from ..journal import describe
from ..policies.driver import Driver
from ..policies.outputs import stacked
from ..policies.policy import Policy
from ..policies.sb3 import SB3Policy
from .env import RandomActions, final_numbers, recorders_for
from .options import DEFAULT_EPISODES, Options
from .result import EpisodeResult, Result
from .rollouts import as_dict, checked_output, require_distinct_episodes
from .whole_games import either, shadowing

logger = logging.getLogger("gymreel.evaluation")

_NEED_OWN_ENVS = ("videos", "output", "workers", "ray_options")
_REWARD_WRAPPERS = (VectorRewardWrapper, gymnasium.wrappers.vector.NormalizeReward, VecNormalize)
# Arguments of ALE's and EnvPool's envs: those that hide the score, and those that say only how the envs are run.
_HIDING_ARGUMENTS = ("reward_clipping", "reward_clip", "episodic_life")
_RUNNING_ARGUMENTS = {
    *("num_envs", "vectorization_mode", "autoreset_mode", "batch_size", "num_threads", "thread_affinity_offset"),
    *("base_path", "seed", "env_seed"),
}
_MOST_SETTLING_STEPS = 100
_SEED_LIMIT = 2**30  # ALE and EnvPool take 32-bit seeds, and add each env's number


class VectorEnvLoop:
    """`ClosedLoop` for a vector env that exists. It resets and steps the env, and never closes it."""

    holds_statistics = False  # they are the env's own, and so always the newest

    def __init__(self, options: Options) -> None:
        self._options, self._envs = options, options.config
        refused = [name for name in _NEED_OWN_ENVS if getattr(options, name) is not None] + list(options.overrides)
        refused += ["executor"] * (options.executor != "local")
        refused += ["num_envs"] * (options.num_envs not in (options.defaults["num_envs"], self._envs.num_envs))
        if refused:
            raise ConfigError(f"{listed(refused)} cannot apply to a vector env that exists: give evaluate a config")
        self._seeds_each = _takes_single_seeds(self._envs)
        if options.seeds is not None and not self._seeds_each:
            raise ConfigError("seeds does not apply, since this vector env cannot seed its envs one by one: give seed")
        self._count = options.episodes or len(options.seeds or range(DEFAULT_EPISODES))
        self._spec = _spec_of(self._envs)
        self._described, hiding = _look_inside(layers(self._envs)[-1])
        if hiding:
            raise ConfigError(
                f"these envs have {listed(hiding)}, so their rewards or episodes are not the task's. Build them "
                'with mode="eval" or with that off, or give evaluate the config or the function that builds one env'
            )

    def run(self, policy: Policy, subfolder: str = "") -> Result:
        """Score `policy`. Recorded episodes go into this subfolder of their folder."""
        options = self._options
        require_statistics(self._envs)
        if isinstance(policy, SB3Policy):
            policy.check_input(normalizes_observations(self._envs))
        with ExitStack() as cleanup:
            self._freeze_statistics(cleanup)
            tally = _VectorTally(self._envs, options.record_folder(subfolder), cleanup)
            rollouts = _VectorRollouts(policy, options, tally, self._count, self._seeds_each)
            episodes = list(progress(rollouts.run(), "Evaluating", "episode", self._count))
        turns = self._envs.num_envs
        require_distinct_episodes((each.seed, each.index // turns, (each.score, each.length)) for each in episodes)
        *wrappers, bare = layers(self._envs)
        if _is_ale(bare) and self._spec is None and tally.largest_reward == 1:
            logger.warning("no reward was beyond ±1: ALE's vector env clips them, unless it has reward_clipping=False")
        env = [*self._described, *({type(wrapper).__name__: None} for wrapper in reversed(wrappers))]
        settings = options.settings(self._count, env=env, dataset=None, tokenizer=None) | options.pace
        if not self._seeds_each:
            settings["num_envs"] = self._envs.num_envs  # the episodes depend on it
        is_ale = self._seeds_each and self._spec is not None and str(self._spec.entry_point).startswith("ale_py.")
        game = self._spec.kwargs.get("game") if is_ale and self._spec else None
        return Result(tuple(sorted(episodes, key=lambda episode: episode.index)), game, settings)

    def close(self) -> None:
        """The envs are the user's."""

    def _freeze_statistics(self, cleanup: ExitStack) -> None:
        *wrappers, bare = layers(self._envs)
        for wrapper in wrappers:
            if hasattr(wrapper, "update_running_mean"):
                cleanup.callback(setattr, wrapper, "update_running_mean", wrapper.update_running_mean)
                wrapper.update_running_mean = False
        if normalizes_observations(bare):
            cleanup.callback(bare.set_attr, "update_running_mean", list(bare.get_attr("update_running_mean")))
            bare.set_attr("update_running_mean", False)


class _VectorTally(VectorWrapper):
    """Lies beneath any `PolicyView`, and keeps the score, the success and the recording of the rows that are playing.

    `steps` is the latest reset or step.
    """

    def __init__(self, envs: Any, record: Path | None, cleanup: ExitStack) -> None:
        super().__init__(envs)
        self.reader = StepReader(envs)
        self.playing, self.scores = np.zeros(self.num_envs, bool), np.zeros(self.num_envs)
        self.succeeded: list[bool | None] = [None] * self.num_envs
        self.largest_reward = 0.0
        self._true_rewards: np.ndarray | None = None
        if changing := [layer for layer in layers(envs) if isinstance(layer, _REWARD_WRAPPERS)]:
            cleanup.enter_context(shadowing(changing[-1].env, self))
        self.recorders: Any = None
        if record is not None:
            spaces = envs.single_observation_space, envs.single_action_space
            self.recorders = recorders_for(self.num_envs, *spaces, envs.metadata, record)
            cleanup.callback(self.recorders.close)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> Any:
        mask = (options or {}).get("reset_mask")
        start = self.env.reset(seed=seed, options=options)
        self.steps = self.reader.after_reset(*start, mask)
        return start

    def step(self, actions: Any) -> Any:
        recorders, space = self.recorders, self.single_action_space
        rows = np.flatnonzero(self.playing).tolist() if recorders else []
        taken = {row: recorders.flat_action(row_of(space, to_numpy(actions), row)) for row in rows}
        outcome = self.env.step(actions)
        steps = self.steps = self.reader.after_step(*outcome)
        rewards = steps.rewards if self._true_rewards is None else self._true_rewards
        self.scores += np.where(self.playing, rewards, 0)
        self.largest_reward = max(self.largest_reward, np.abs(rewards).max())
        self._note_success(steps)
        for row, action in taken.items():
            recorders[row].add(action, steps.observation(row), rewards[row], steps.info(row))
        return outcome

    def start_episode(self, row: int) -> None:
        self.playing[row], self.scores[row], self.succeeded[row] = True, 0, None
        if self.recorders:
            self.recorders[row].begin(self.steps.first_observation(row), self.steps.first_info(row), None)

    def on_reset(self, observation: Any, info: Info) -> None:
        pass

    def on_step(self, action: Any, step: Any) -> None:
        self._true_rewards = np.array(to_numpy(step[1]), float)

    def close(self, **options: Any) -> None:
        """Older Gymnasiums close a vector wrapper's env when the wrapper is collected."""

    def _note_success(self, steps: VectorSteps) -> None:
        """Of the rows that play on. Their infos are read as columns, since there may be thousands."""
        rows = self.playing & ~steps.ended
        if not isinstance(steps.infos, Mapping):
            for row in np.flatnonzero(rows).tolist():
                self.succeeded[row] = either(self.succeeded[row], success_in(steps.info(row)))
        elif key := next((key for key in SUCCESS_KEYS if key in steps.infos), None):
            flags = np.asarray(to_numpy(steps.infos[key])).astype(bool)
            if flags.size == len(rows):
                for row in np.flatnonzero(rows & to_numpy(steps.infos.get(f"_{key}", True))).tolist():
                    self.succeeded[row] = self.succeeded[row] or bool(flags.flat[row])


class _VectorRollouts:
    """One policy's episodes. A row without an episode goes on with the policy's actions, and does not count."""

    def __init__(self, policy: Policy, options: Options, tally: _VectorTally, count: int, seeds_each: bool) -> None:
        self._options, self._tally, self._seeds_each = options, tally, seeds_each
        self._envs: Any = options.viewed(tally)
        for playback in getattr(self._envs, "playbacks", ()):
            playback.tolerates_invalid = True
        self._space, io, rows = self._envs.single_action_space, options.io, tally.num_envs
        single_steps = len(self._space.shape or ()) < 2 if io is None else io.horizon is None
        self._driver = Driver(policy, io, single_steps, options.execute if io is None else None)
        used = self._driver.rows(rows)
        self._waiting = [deque(range(row, count, used) if row < used else ()) for row in range(rows)]
        self._indices, self._lengths, self._failed_steps = np.zeros((3, rows), int)
        self._is_failing = np.zeros(rows, bool)  # its latest output did not decode, and earns nothing
        self._starts = np.ones(rows, bool)
        self._random = [RandomActions(self._space, options.epsilon) for _ in range(rows if options.epsilon else 0)]
        self._infos: list[Info] = [{}] * rows
        self._rounds = 0

    def run(self) -> Iterator[EpisodeResult]:
        tally = self._tally
        while tally.playing.any() or any(self._waiting):
            self._reset_as_needed()
            asked = tally.playing & self._needs_output
            scores = tally.scores.copy()
            observations, *_, infos = self._envs.step(tally.reader.like_env(self._actions(asked)))
            self._see(observations, infos)
            self._lengths += asked
            if self._options.io is not None:
                invalid = infos.get("invalid_tokens", False)
                self._failed_steps += asked & invalid
                self._is_failing = np.where(asked, invalid, self._is_failing)
                tally.scores = np.where(self._is_failing, np.minimum(scores, tally.scores), tally.scores)
            is_cut = self._needs_output & (self._lengths == self._options.max_steps)
            for row in np.flatnonzero(tally.playing & (tally.steps.ended | is_cut)).tolist():
                yield self._finish(row)
            if not (self._seeds_each or self._driver.in_lockstep):
                self._start(tally.steps.began)
        self._settle()

    def _reset_as_needed(self) -> None:
        tally = self._tally
        must = tally.reader.awaits_reset & (tally.reader.mode is AutoresetMode.DISABLED)
        is_running = bool(tally.playing.any())
        if self._seeds_each:
            is_first, self._rounds = not self._rounds, 1
            due = ~tally.playing & [bool(waiting) for waiting in self._waiting]
            due &= not (is_running and self._driver.in_lockstep)
            if (mask := due | must | is_first).any():
                seeds: list[int | None] = [None] * len(due)
                for row in np.flatnonzero(due):
                    seeds[row] = self._options.episode_seed(self._waiting[row][0])
                self._see(*self._envs.reset(seed=seeds, options=None if is_first else {"reset_mask": mask}))
                self._start(due)
        elif not is_running and not self._begins_by_itself():
            self._settle()
            self._see(*self._envs.reset(seed=self._options.derived_seed(self._rounds) % _SEED_LIMIT))
            self._rounds += 1
            self._start(tally.steps.began)
        elif must.any():
            self._see(*self._envs.reset(options={"reset_mask": must}))
            self._start(must & (not self._driver.in_lockstep))

    def _begins_by_itself(self) -> bool:
        """Whether an env with episodes left has just ended one, and so needs no reset of all envs."""
        has_ended = self._tally.reader.awaits_reset
        return not self._driver.in_lockstep and any(self._waiting[row] for row in np.flatnonzero(has_ended))

    def _settle(self) -> None:
        """Step until no env awaits its reset. Without shared memory, `AsyncVectorEnv` remembers that past a reset."""
        tally = self._tally
        if tally.reader.mode is AutoresetMode.NEXT_STEP and _lacks_shared_memory(layers(tally)[-1]):
            for _ in range(_MOST_SETTLING_STEPS):
                if not tally.reader.awaits_reset.any():
                    return
                self._envs.step(tally.reader.like_env(self._latest_actions))

    def _start(self, rows: np.ndarray) -> None:
        for row in np.flatnonzero(rows & ~self._tally.playing).tolist():
            if self._waiting[row]:
                index = self._indices[row] = self._waiting[row].popleft()
                self._lengths[row] = self._failed_steps[row] = 0
                self._starts[row], self._is_failing[row] = True, False
                self._tally.start_episode(row)
                if self._random:
                    self._random[row].reset(self._options.episode_seed(index))

    def _see(self, observations: Any, infos: Any) -> None:
        steps, driver = self._tally.steps, self._driver
        self._observations = to_numpy(observations)
        self._needs_output = ~self._tally.reader.awaits_reset if self._options.io is None else infos["needs_output"]
        if driver.wants_info or driver.wants_task or self._random:
            for row in np.flatnonzero(steps.stepped | steps.began).tolist():
                self._infos[row] = _without_labels(steps.first_info(row))

    def _actions(self, asked: np.ndarray) -> Any:
        if not asked.any():  # every action will be ignored
            return self._latest_actions
        batch, io, rows = self._observations, self._options.io, len(asked)
        if self._driver.wants_task:
            batch = {"instruction": self._tasks(), **as_dict(batch)}
        output = self._driver.ask(batch, self._starts, asked, self._infos)
        actions = checked_output(output, self._space, rows, io and io.coding, io is not None)
        self._starts = np.zeros(rows, bool)
        if self._random:
            each = [row_of(self._space, actions, row) for row in range(rows)]
            for row in np.flatnonzero(asked):
                each[row] = self._random[row].choose(each[row], self._infos[row])
            actions = stacked(self._space, each)
        self._latest_actions: Any = actions
        return actions

    def _tasks(self) -> tuple[str, ...]:
        bare = layers(self._tally)[-1]
        # A worker of AsyncVectorEnv dies on a missing attribute, so each is asked for before it is read.
        names = ("task_description", "task") if isinstance(bare, SyncVectorEnv | AsyncVectorEnv | VectorEnv) else ()
        name = next((name for name in names if all(bare.call("has_wrapper_attr", name))), None)
        own = bare.call(name) if name else [""] * len(self._infos)
        texts = [info.get("instruction") or text for info, text in zip(self._infos, own, strict=True)]
        return tuple(text if isinstance(text, str) else "" for text in texts)

    def _finish(self, row: int) -> EpisodeResult:
        tally, index = self._tally, int(self._indices[row])
        info, terminated = tally.steps.info(row), bool(tally.steps.terminated[row])
        success, succeeded = success_in(info), either(tally.succeeded[row], success_in(info))
        if _is_replay(info):  # the rest, "success" too, describes the recording
            info, success, succeeded = {key: info[key] for key in info if key.endswith("_error")}, None, None
        seed = self._options.episode_seed(index) if self._seeds_each else None
        length, failed_steps = int(self._lengths[row]), int(self._failed_steps[row])
        tally.playing[row] = False
        if tally.recorders:
            tally.recorders[row].metadata.update(index=index, seed=seed, success=success)
            tally.recorders[row].save(terminated)
        score = -math.inf if failed_steps == length else float(tally.scores[row])
        numbers = final_numbers({key: info[key] for key in info if key != "env_id"})
        return EpisodeResult(index, seed, score, length, not terminated, success, failed_steps, numbers, succeeded)


def _takes_single_seeds(envs: Any) -> bool:
    """Wrappers are left out, since many refuse or mistake a reset of some envs."""
    if _lacks_shared_memory(envs) and autoreset_mode(envs) is AutoresetMode.NEXT_STEP:
        return False
    return isinstance(envs, SyncVectorEnv | AsyncVectorEnv | VectorEnv)


def _lacks_shared_memory(envs: Any) -> bool:
    return isinstance(envs, AsyncVectorEnv) and not envs.shared_memory


def _spec_of(envs: Any) -> EnvSpec | None:
    """That of the first single env, or else the vector env's own."""
    bare = layers(envs)[-1]
    spec = bare.get_attr("spec")[0] if isinstance(bare, SyncVectorEnv | AsyncVectorEnv | VectorEnv) else bare.spec
    return spec if isinstance(spec, EnvSpec) else None


def _look_inside(bare: Any) -> tuple[list[Any], list[str]]:
    """One env's description, as a config's would be so that results compare, and what in the envs hides the score."""
    if isinstance(bare, VectorEnv):
        found = list(bare.apply(_look_at))
    elif isinstance(bare, SyncVectorEnv):
        found = [_look_at(env) for env in bare.envs]
    elif isinstance(bare, AsyncVectorEnv):  # its workers run no function of ours; it builds such a spare env itself
        with closing(bare.env_fns[0]()) as env:
            found = [_look_at(env)]
    else:
        return _look_at_native(bare)
    return found[0][0], list(dict.fromkeys(name for _, hiding in found for name in hiding))


def _look_at(env: gymnasium.Env) -> tuple[list[Any], list[str]]:
    return describe(env), [type(wrapper).__name__ for wrapper in layers(env)[:-1] if _hides_score(wrapper)]


def _hides_score(wrapper: Any) -> bool:
    changes_rewards = isinstance(wrapper, gymnasium.RewardWrapper | gymnasium.wrappers.NormalizeReward)
    ends_at_a_lost_life = hasattr(wrapper, "was_real_done") or getattr(wrapper, "terminal_on_life_loss", False)
    return traits_of(wrapper).hides_score or changes_rewards or ends_at_a_lost_life


def _look_at_native(bare: Any) -> tuple[list[Any], list[str]]:
    """Its arguments are in its spec, or in EnvPool's `config`. An env that was built from its class may show none."""
    name, arguments, limit = type(bare).__name__, {}, None
    if spec := _spec_of(bare):
        name, arguments, limit = spec.id, dict(spec.kwargs), spec.max_episode_steps
    elif "EnvPool" in name:
        arguments = dict(bare.config)
    defaults = {"reward_clipping": True} if spec and _is_ale(bare) else {}
    hiding = [f"{key}=True" for key in _HIDING_ARGUMENTS if (defaults | arguments).get(key)]
    task = {key: value for key, value in arguments.items() if key not in _RUNNING_ARGUMENTS}
    return [{name: describe(task)}, *([{"TimeLimit": {"max_episode_steps": limit}}] if limit else [])], hiding


def _is_ale(bare: Any) -> bool:
    return type(bare).__module__.startswith("ale_py.")


def _is_replay(info: Info) -> bool:
    return "recorded_action" in info


def _without_labels(info: Info) -> Info:
    return {"instruction": info.get("instruction", "")} if _is_replay(info) else info
