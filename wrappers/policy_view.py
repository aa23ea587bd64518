"""An env as a policy's io describes it, with the policy's latency and the robot's own rate."""

import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from ..episodes import Dataset
from ..episodes.containers.decoders import shared_decoders
from ..episodes.windows import last_observed_step
from ..samples import PolicyIO, as_io
from ..samples.observations import Observer
from ..samples.playback import Pacer, Playback
from ..samples.policy_io import is_same_rate
from ..support.arguments import flag, positive_number
from ..support.errors import ConfigError, SnapshotError, option
from ..support.files import PathLike
from .coded_actions import CodedActions, env_actions
from .parts.base import Info, Reset, Step, layers
from .parts.layers import WrapperTraits, traits_of
from .parts.vector_steps import FINAL_OBSERVATION_KEYS, StepReader, VectorSteps, to_numpy

MoveLimits = float | Sequence[float | None] | Mapping[str, float]

_FASTEST_FPS = 200  # stands for an unknown rate, in telling a robot from a simulator that does not keep time
_LONGEST_HOLD = 10  # seconds. After that, a view that was forgotten sends no more commands.


class PolicyView(CodedActions):
    """Gives the observations that a policy was trained on, and takes its outputs: in a simulator, a robot or a replay.

    Over a replay env, `info["recorded_action"]` is the label as the policy should give it. Given a vector env, this
    makes a `VectorPolicyView`.

    Args:
        io: What `fit_io` returned, or its saved file.
        execute: How many actions of each chunk a step plays; by default all. The history keeps every inner step.
        ensemble: ACT's temporal ensembling, one action a step: the ith oldest prediction weighs `exp(-ensemble * i)`.
        keys: The env's name for each of the io's, such as {"state": "agent_pos", "cam_high": "pixels.top"}.
        instruction: The task in words. By default the env's own, or else the only one that the io was fitted to.
        delay: The policy's latency in the io's steps. An output takes over that long after its observation, from its
            action of that number, and the chunk before plays until then. An episode's first output has no delay.
        overlap: Play those steps on a thread while the policy thinks, so that a robot never waits. If the policy is
            later still, the robot holds, and `info["late_outputs"]` and `info["held_steps"]` count that.
        env_fps: The env's rate, where it differs from the io's. Targets are interpolated, and moves are divided.
        max_move: The most that a target may change in one of the env's steps. One number holds for all but the
            grippers. A dict or a list gives it by joint.
    """

    traits = WrapperTraits(place=8.3)
    _STATE = (*CodedActions._STATE, "_outcome", "_counts")

    def __init__(
        self,
        env: gymnasium.Env,
        io: PolicyIO | PathLike,
        execute: int | None = None,
        ensemble: float | None = None,
        keys: Mapping[str, str] | None = None,
        instruction: str | None = None,
        *,
        delay: int = 0,
        overlap: bool = False,
        env_fps: float | None = None,
        max_move: MoveLimits | None = None,
    ) -> None:
        control: dict[str, Any] = {"execute": execute, "ensemble": ensemble, "keys": keys, "instruction": instruction}
        timing = {"delay": delay or None, "overlap": overlap or None, "env_fps": env_fps, "max_move": max_move}
        # Defaults are left out, so that a journal from before these options knows the same view.
        given: dict[str, Any] = {name: value for name, value in timing.items() if value is not None}
        super().__init__(env, io=io, **control, **given)
        self.io = io = as_io(io)
        self._require_single_steps()
        # A recording's frames are decoded as in training, straight to the io's size, unless a wrapper may change them.
        # The env does that itself, but where a recorder beneath needs its own frames, the view reads them again.
        lookers = [traits for traits in map(traits_of, layers(env)[:-1]) if traits.looks_at_frames or traits.renders]
        sees_recording = bool(self._replay) and all(traits.records or traits.is_transparent for traits in lookers)
        self._asks_for_frames, self._reads_frames = sees_recording and not lookers, sees_recording and bool(lookers)
        self._labels = _at_rate_of(io, self._replay.dataset, env_fps) if self._replay else None
        if self._labels is not None and (sees_recording or not keys):
            io.check_fits(self._labels, keys if isinstance(keys, Mapping) else None)
        elif self._labels is not None and (difference := io.rate_difference(self._labels.fps)):
            raise ConfigError(f"the io does not fit {self._labels.path}: {difference}")
        self._controller = _Controller(
            io, env.observation_space, env.action_space, sees_recording, delay, env_fps, max_move, **control
        )
        self.playback, self.overlap = self._controller.playback, flag("overlap", overlap)
        self.execute, self.ensemble = self.playback.execute, self.playback.ensemble
        if self.overlap and not 0 < self.playback.delay <= self.execute:
            raise ConfigError(
                f"overlap needs a delay from 1 to execute ({self.execute}): the policy thinks for that many steps, "
                "about one observation at a time"
            )
        self._framings = {(keys or {}).get(name, name): framing for name, framing in io.framings.items()}
        self._decoders = shared_decoders()
        self.observation_space, self.action_space = io.observation_space, io.action_space
        self._outcome: tuple[float, bool, bool, Info] = (0.0, False, False, {})  # since the last observation
        self._counts: Info = {}
        self._meanwhile: _Meanwhile | None = None

    @wraps(__init__)  # type: ignore[misc]  # so that the class keeps that signature
    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        return VectorPolicyView(env, *arguments, **options) if isinstance(env, VectorEnv) else super().__new__(cls)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self._stop_thread()
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        step = super().step(self.io.narrowed_output(action))
        if self.overlap and len(self.playback.committed) and not (step[2] or step[3]):
            self._meanwhile = _Meanwhile(partial(self._play_while_thinking, self.playback.committed))
        return step

    def close(self) -> None:
        self._stop_thread()
        super().close()

    def get_snapshot(self) -> Any:
        if self._meanwhile:
            raise SnapshotError("PolicyView", "with overlap=True the env moves on between steps: use delay= alone")
        return super().get_snapshot(), self._controller.get_snapshot()

    def set_snapshot(self, state: Any) -> None:
        if self._meanwhile:
            raise SnapshotError("PolicyView", "with overlap=True the env moves on between steps: reset it first")
        super().set_snapshot(state[0])
        self._controller.set_snapshot(state[1])

    def _begin(self, seed: int | None, options: Info | None) -> Reset:
        if self._asks_for_frames:
            options = {**(options or {}), "framings": self._framings}
        observation, info = self._reset_env(seed, options)
        self._controller.reset(self._with_frames(observation), info, warns=not self._replay)
        self._outcome = 0.0, False, False, info
        self._counts = {"late_outputs": 0, "held_steps": 0} if self.overlap else {}
        return self._controller.observation(), info | self._counts

    def _execute(self, actions: Any) -> Step:
        if meanwhile := self._meanwhile:
            self._meanwhile, actions = None, actions[self.playback.delay :]
            meanwhile.finish()
        self._run(actions)
        (reward, terminated, truncated, info), self._outcome = self._outcome, (0.0, False, False, self._outcome[3])
        return self._controller.observation(), reward, terminated, truncated, info | self._counts

    def _run(self, actions: Iterable[np.ndarray]) -> bool:
        """Step the env through these actions, and say whether the episode goes on."""
        controller, (total, terminated, truncated, _) = self._controller, self._outcome
        controller.queue(actions)
        while not (terminated or truncated) and (command := controller.next_command()) is not None:
            observation, reward, terminated, truncated, info = self._step_env(command)
            controller.record(self._with_frames(observation), info, terminated or truncated)
            total += float(reward)
            self._outcome = total, terminated, truncated, info
        return not (terminated or truncated)

    def _play_while_thinking(self, actions: Sequence[np.ndarray], meanwhile: "_Meanwhile") -> None:
        """Play the steps of the delay, and then hold for as long as the output is late."""
        began = time.monotonic()
        for action in actions:
            if meanwhile.is_cancelled or not self._run([action]):
                return
        due, now = began + len(actions) / (self.io.fps or _FASTEST_FPS), time.monotonic()
        keeps_time = now - began > (due - began) / 2  # a simulator that does not, stands still by itself
        if meanwhile.has_output.wait(max(0, due - now)):
            return
        self._counts["late_outputs"] += 1
        pacer = self._controller.pacer
        held = pacer.held(actions[-1])
        while keeps_time and pacer.can_hold and meanwhile.is_awaited and time.monotonic() < due + _LONGEST_HOLD:
            self._counts["held_steps"] += 1
            if not self._run([held]):
                return

    def _stop_thread(self) -> None:
        if meanwhile := self._meanwhile:
            self._meanwhile, meanwhile.is_cancelled = None, True
            meanwhile.finish()

    def _with_frames(self, observation: Any) -> Any:
        if not (self._reads_frames and self._replay):
            return observation
        episode, step = self._replay.replayed_step()
        steps = [min(step, last_observed_step(episode))]
        read = {name: episode.track(name).read(steps, of, None, self._decoders) for name, of in self._framings.items()}
        return observation | {name: frames[0] for name, frames in read.items()}

    def _labelled(self, info: Info) -> Info:
        assert self._replay and self._labels is not None
        (episode, step), labeller = self._replay.replayed_step(), self.playback.labeller
        if self._labels is not self._replay.dataset:
            episode, is_over = self._labels[info["episode_index"]], step == len(episode)
            step = len(episode) if is_over else min(round(step / self._controller.ratio), len(episode) - 1)
        _, mask, output, is_clipped = labeller.at(episode, step)
        info = info | {"recorded_action": self.io.widened_output(output), "recorded_mask": mask}
        return info | {"recorded_tokens": output.copy(), "label_clipped": is_clipped} if self.io.tokenizer else info


class VectorPolicyView(VectorWrapper):
    """`PolicyView` over any Gymnasium vector env, in its own autoreset mode. It gives tensors if the env does.

    Each env gets the very actions that it would get alone. The envs step together, so a step ends as soon as one of
    them needs an output or ends its episode. Another may then be in mid-chunk: its row of the next outputs is ignored,
    and `info["needs_output"]` is false for it.

    Attributes:
        playbacks: Each env's `Playback`.
    """

    traits = WrapperTraits(place=8.3)

    def __init__(
        self,
        env: VectorEnv,
        io: PolicyIO | PathLike,
        execute: int | None = None,
        ensemble: float | None = None,
        keys: Mapping[str, str] | None = None,
        instruction: str | None = None,
        *,
        overlap: bool = False,
        **timing: Any,
    ) -> None:
        super().__init__(env)
        self.io = io = as_io(io)
        if flag("overlap", overlap):
            raise ConfigError("overlap is for one robot; in a vector env, delay alone gives the same actions")
        spaces = env.single_observation_space, env.single_action_space
        options = {"execute": execute, "ensemble": ensemble, "keys": keys, "instruction": instruction, **timing}
        self._controllers = [_Controller(io, *spaces, **options) for _ in range(env.num_envs)]
        if self._controllers[0].ratio < 1:
            raise ConfigError(f"a vector env may not be slower than its io, which runs at {io.fps:g} Hz")
        self.playbacks = [controller.playback for controller in self._controllers]
        self._reader, self._seen = StepReader(env), list[Any]([None] * env.num_envs)
        self.single_observation_space, self.single_action_space = io.observation_space, io.action_space
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = (options or {}).get("reset_mask")
        steps = self._reader.after_reset(*self.env.reset(seed=seed, options=options), mask)
        return self._observations(steps), self._infos(steps.infos, {})

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        if not all(self._seen):
            raise gymnasium.error.ResetNeeded("PolicyView: call reset before step")
        is_invalid, rewards = self._take(actions), np.zeros(self.num_envs)
        while True:
            steps = self._step_envs()
            rewards += steps.rewards
            if steps.ended.any() or steps.began.any() or any(controller.is_idle for controller in self._controllers):
                break
        finals = np.full(self.num_envs, None)
        for row in np.flatnonzero(steps.stepped & steps.began).tolist():
            if steps.observation(row) is not None:
                finals[row] = self._reader.like_env(self._controllers[row].observation())
        observations = self._observations(steps)
        added = {"final_obs": (finals, np.not_equal(finals, None)), "invalid_tokens": (is_invalid, is_invalid)}  # type: ignore[call-overload]
        rewards, terminated, truncated = self._reader.like_env((rewards, steps.terminated, steps.truncated))
        return observations, rewards, terminated, truncated, self._infos(steps.infos, added)

    def get_snapshot(self) -> Any:
        envs = [(of.get_snapshot(), of.playback.get_snapshot()) for of in self._controllers]
        return envs, self._seen, self._reader.awaits_reset

    def set_snapshot(self, state: Any) -> None:
        envs, self._seen, self._reader.awaits_reset = state
        for controller, (own, playback) in zip(self._controllers, envs, strict=True):
            controller.set_snapshot(own)
            controller.playback.set_snapshot(playback)

    def _needs_output(self) -> np.ndarray:
        return np.array([controller.is_idle for controller in self._controllers]) & ~self._reader.awaits_reset

    def _take(self, outputs: Any) -> np.ndarray:
        """Queue the outputs that are needed, all or none, and say which of them were invalid."""
        outputs = self.io.narrowed_output(to_numpy(outputs))
        outputs = self.io.joined(outputs) if isinstance(outputs, Mapping) else outputs
        if not hasattr(outputs, "__len__") or len(outputs) != self.num_envs:
            raise ValueError(f"got outputs of shape {np.shape(outputs)}; expected shape {self.action_space.shape}")
        decoded = {row: self.playbacks[row].decode(outputs[row]) for row in np.flatnonzero(self._needs_output())}
        is_invalid = np.zeros(self.num_envs, bool)
        for row, actions in decoded.items():
            playback, is_invalid[row] = self.playbacks[row], actions is None
            playback.take(actions)
            planned = playback.advance(playback.execute)
            self._controllers[row].queue(planned if len(planned) else [self._controllers[row].resting_action()])
        return is_invalid

    def _step_envs(self) -> VectorSteps:
        # An env that awaits its reset ignores its action, but needs one.
        commands = [of.resting_command() if of.is_idle else of.next_command() for of in self._controllers]
        space = self.env.single_action_space
        batch = concatenate(space, commands, create_empty_array(space, self.num_envs))  # type: ignore[arg-type]
        steps = self._reader.after_step(*self.env.step(self._reader.like_env(batch)))
        for row in np.flatnonzero(steps.stepped).tolist():
            if (observation := steps.observation(row)) is not None:
                self._controllers[row].record(
                    observation, steps.info(row), steps.terminated[row] or steps.truncated[row]
                )
        return steps

    def _observations(self, steps: VectorSteps) -> Any:
        """The policy's batch, after starting the episodes that began."""
        for row, controller in enumerate(self._controllers):
            if steps.began[row]:
                controller.playback.reset()
                controller.reset(steps.first_observation(row), steps.first_info(row), warns=row == 0)
            if steps.began[row] or steps.stepped[row]:
                self._seen[row] = controller.observation()
        if not all(self._seen):
            raise gymnasium.error.ResetNeeded("PolicyView: reset all envs before some of them")
        columns = {name: [seen[name] for seen in self._seen] for name in self._seen[0]}
        batch = {name: tuple(rows) if name == "instruction" else np.stack(rows) for name, rows in columns.items()}
        return self._reader.like_env(batch)

    def _infos(self, infos: Any, added: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Info:
        """The env's infos without its own final observations, and with these entries, each with its mask."""
        if not isinstance(infos, Mapping):
            raise ConfigError("PolicyView needs a vector env whose infos are a dict: put DictInfoToList above it")
        infos = {key: value for key, value in infos.items() if str(key).removeprefix("_") not in FINAL_OBSERVATION_KEYS}
        for key, (values, mask) in {
            **added,
            "needs_output": (self._needs_output(), np.ones(self.num_envs, bool)),
        }.items():
            if mask.any():
                infos |= {key: values, f"_{key}": mask}
        return infos


def _at_rate_of(io: PolicyIO, dataset: Dataset, env_fps: float | None) -> Dataset:
    """The recording of a replay env as the policy meets it, which is where its labels come from."""
    if env_fps is None:
        return dataset
    if not (dataset.fps and is_same_rate(dataset.fps, positive_number("env_fps", env_fps))):
        rate = f"runs at {dataset.fps:g} Hz" if dataset.fps else "has no rate"
        raise ConfigError(f"{option('env_fps')} is {env_fps}, but {dataset.path} {rate}")
    return dataset.resample(io.fps) if io.fps and io.fps < dataset.fps and io.rate_difference(dataset.fps) else dataset


class _Controller:
    """All that lies between a policy and one env: its history, its planned actions and the commands that are due.

    Args:
        sees_recording: The frames are a recording's, which come new and at the io's size.
    """

    def __init__(
        self,
        io: PolicyIO,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        sees_recording: bool = False,
        delay: int = 0,
        env_fps: float | None = None,
        max_move: MoveLimits | None = None,
        *,
        execute: int | None,
        ensemble: float | None,
        keys: Mapping[str, str] | None,
        instruction: str | None,
    ) -> None:
        self._io, self.ratio = io, _rate_ratio(io, env_fps)
        self.playback = Playback(io.coding, execute, ensemble, delay)
        self.pacer = Pacer(io.coding, self.ratio, max_move)
        self._observer = Observer(io, observation_space, keys, instruction, not sees_recording)
        io.check_fits_env(action_space, self._observer.spaces, any_size=sees_recording)
        self._for_env = env_actions(io.coding.layout, action_space)
        self._actions: deque[np.ndarray] = deque()  # one for each of the io's steps
        self._commands: deque[np.ndarray] = deque()  # the rest of the step that is under way

    def reset(self, observation: Any, info: Info, warns: bool) -> None:
        self._observer.reset(observation, info)
        self.pacer.reset(self._observer.state)
        self._actions, self._commands = deque(), deque()
        if warns and self._io.has_instruction and not self._observer.instruction:
            advice = f"give {option('instruction')}"
            warnings.warn(f"the policy was trained with instructions, and gets none: {advice}", stacklevel=5)

    @property
    def is_idle(self) -> bool:
        """Whether all queued actions have been played."""
        return not (self._actions or self._commands)

    def resting_action(self) -> np.ndarray:
        """For an env that must be stepped with no output: its targets are where it is, and all else is 0."""
        io = self._io
        return np.array(io.classes.start) if io.classes else self.pacer.at_rest(self._observer.state)

    def resting_command(self) -> Any:
        return self._for_env(self.resting_action())

    def queue(self, actions: Iterable[np.ndarray]) -> None:
        """Have these actions played next, in place of any that an error or the episode's end left over."""
        self._actions, self._commands = deque(actions), deque()

    def next_command(self) -> Any:
        """The env's next action, or None if the queue has run out."""
        while not self._commands and self._actions:
            self._commands.extend(self.pacer.commands(self._actions.popleft()))
            if not self._commands:
                self._observer.repeat()
        return self._for_env(self._commands.popleft()) if self._commands else None

    def record(self, observation: Any, info: Info, is_over: bool) -> None:
        """Take what the env answered. The history counts the io's steps, so it keeps only the last answer of each."""
        if is_over:
            self.queue(())
        if not self._commands:
            self._observer.add(observation, info)

    def observation(self) -> dict[str, Any]:
        """What the policy sees now. Its next offsets start from this state."""
        if self._io.coding.relative:
            self.playback.observe(self._observer.state)
        return self._observer.observation()

    def get_snapshot(self) -> Any:
        return self._observer.get_snapshot(), self.pacer.get_snapshot(), self._actions, self._commands

    def set_snapshot(self, state: Any) -> None:
        self._observer.set_snapshot(state[0])
        self.pacer.set_snapshot(state[1])
        self._actions, self._commands = state[2:]


def _rate_ratio(io: PolicyIO, env_fps: float | None) -> float:
    """How many of the env's steps one of the io's takes."""
    if env_fps is None:
        return 1
    env_fps = positive_number("env_fps", env_fps)
    if io.fps is None:
        raise ConfigError(
            f"{option('env_fps')} needs an io that knows its own rate. Fit it again, to a recording that has one "
            "or with a robot profile that gives fps"
        )
    return 1 if is_same_rate(env_fps, io.fps) else env_fps / io.fps


class _Meanwhile:
    """A thread that steps the env while the policy thinks."""

    def __init__(self, job: Callable[["_Meanwhile"], None]) -> None:
        self.has_output, self.is_cancelled = threading.Event(), False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(job,), name="gymreel-overlap")
        self._thread.start()

    @property
    def is_awaited(self) -> bool:
        """Whether an output may yet come."""
        return not self.has_output.is_set() and threading.main_thread().is_alive()

    def finish(self) -> None:
        """Wait for the thread, and raise what the env raised there."""
        self.has_output.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self, job: Callable[["_Meanwhile"], None]) -> None:
        try:
            job(self)
        except BaseException as error:
            self._error = error
