"""The env that an evaluation plays in: numbered episodes, each of which ends with its record."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ...envs.atari import quicken_resets
from ...envs.replay import ReplayEnv
from ...episodes.export.lerobot.recorder import Recorders
from ...frames.rates import checked_fps, step_fps
from ...samples.coding import ActionCoding, groups_of
from ...samples.playback import Playback
from ...support.success import is_number, success_in
from ...wrappers.coded_actions import ActionPlayer, StepListener, playback_of
from ...wrappers.parts.base import Info, Step, close_env
from ...wrappers.parts.layers import WrapperTraits, layers
from ..journal import EpisodeRecord, checksum
from ..policies.outputs import failed_step_errors
from .options import Options
from .whole_games import Tally, WholeGames, either, listening

_CHECKSUM_PERIOD = 7
_LATENESS = ("late_outputs", "held_steps")  # in the info of a view with overlap


class EvaluationEnv(gymnasium.Wrapper):
    """The user's env as one row of an evaluation. `reset(options={"index": i})` starts episode i.

    A reset's other options are "record", the folder that gets the episode, and "info" and "task", whether the policy
    wants those. An info holds "record" at an episode's end. Before that, "seen" holds what the policy may see.
    """

    def __init__(self, options: Options, registered_wrappers: int, renders: bool = False) -> None:
        env = options.make_env(renders)
        quicken_resets(env)
        env = options.viewed(env if options.record is None else _Recorded(env))
        self._overlapping_view: Any = env if options.overlap else None
        self._games = WholeGames(env, registered_wrappers)
        super().__init__(self._games)
        self._options, self._max_steps, self._undo = options, options.max_steps, ExitStack()
        self._replay = self.unwrapped if isinstance(self.unwrapped, ReplayEnv) else None
        self._random_actions = RandomActions(self.action_space, options.epsilon) if options.epsilon else None
        self._playback = playback_of(env)
        if self._playback is not None:
            self._undo.callback(setattr, self._playback, "tolerates_invalid", self._playback.tolerates_invalid)
            self._playback.tolerates_invalid = True
        self._players = [layer for layer in layers(env) if isinstance(layer, ActionPlayer)]
        self._listeners: list[StepListener] = []
        self._recorder: _Recorder | None = None
        self._episodes = 0
        self._single_steps = self._games.tally
        if self._players:
            self._single_steps = Tally()
            self.listen(self._single_steps)

    @property
    def beneath_chunks(self) -> gymnasium.Env:
        """The layer that takes one action at a time, in the robot's own units."""
        return self._players[-1].env if self._players else self.env

    def listen(self, listener: StepListener) -> None:
        """Tell `listener` of each step of `beneath_chunks`."""
        if self._players:
            self._undo.enter_context(listening(self, self.beneath_chunks, listener))
        else:
            self._listeners.append(listener)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._index, self._shows_info, self._shows_task = options["index"], options.get("info"), options.get("task")
        seed = self._options.episode_seed(self._index)
        self._seed = seed if can_be_seeded(self) else None
        self._length = self._failed_steps = self._idle_steps = self._clipped_labels = 0
        self._succeeded: bool | None = None
        self._actions: list[Any] = []
        self._checksum = np.zeros(2)
        if self._random_actions is not None:
            self._random_actions.reset(seed)
        self._prepare_recorder(options.get("record"))
        if self._overlapping_view:
            self._overlapping_view.overlap = True
        recording = None if self._replay is None else {"episode": self._index % len(self._replay.dataset)}
        observation, self._info = self.env.reset(seed=self._seed, options=recording)
        self._single_steps.start_episode()
        # Settled once an episode, since a cheap env's step takes no longer than these questions.
        wanted = self._options.videos, self._options.output, self._random_actions, self._playback, *self._listeners
        self._is_plain = all(each is None for each in wanted) and self._replay is None
        self._shows_any = self._shows_info or self._shows_task or self._replay is not None
        self._task = _instruction(observation, self._info)
        for listener in self._listeners:
            listener.on_reset(observation, self._info)
        return observation, self._seen()

    def step(self, action: Any) -> Any:
        step = self.env.step(action) if self._is_plain else self._step_with_options(action)
        observation, _, terminated, truncated, self._info = step
        self._length += 1
        if self._info:
            self._succeeded = either(self._succeeded, success_in(self._info))
        if not (terminated or truncated or self._length - self._idle_steps == self._max_steps):
            return observation, 0.0, False, False, self._seen() if self._shows_any else {}
        self._episodes += 1
        if self._recorder is not None:
            self._recorder.save(bool(terminated))
        return observation, 0.0, terminated, not terminated, {"record": self._record(not terminated)}

    def close(self) -> None:
        try:
            self._undo.close()
        finally:
            close_env(self.env)

    def _step_with_options(self, action: Any) -> Step:
        options = self._options
        if options.videos is not None:
            self._actions.append(self.action_space.to_jsonable([action]))
        if options.output is not None:
            self._checksum += checksum(action) * (1 + self._length % _CHECKSUM_PERIOD)
        if self._random_actions is not None:
            action = self._random_actions.choose(action, self._info)
        if "label_clipped" in self._info:
            self._clipped_labels += bool(np.any(self._info["label_clipped"]))
        if self._overlapping_view and self._length - self._idle_steps + 1 == options.max_steps:
            self._overlapping_view.overlap = False  # or it would play on after the episode's last step
        taken = deepcopy(action) if self._listeners else action  # an env may change it in place
        step = self.env.step(action) if self._playback is None else self._coded_step(self._playback, action)
        for listener in self._listeners:
            listener.on_step(taken, step)
        return step

    def _prepare_recorder(self, folder: Path | None) -> None:
        if self._recorder is None and folder is not None:
            self._recorder = _Recorder(self.beneath_chunks, folder)
            self._undo.callback(self._recorder.close)
            self.listen(self._recorder)
        if self._recorder is not None:
            recorded_success = {} if self._replay is None else {"success": None}  # it is not the policy's
            self._recorder.metadata = {"seed": self._seed, "index": self._index, **recorded_success}

    def _coded_step(self, playback: Playback, output: Any) -> Step:
        """A step whose output does not decode may cost, but earns nothing, and never spares the policy a cost."""
        tally = self._games.tally
        score, steps, invalid_outputs = tally.score, tally.steps, playback.invalid_outputs
        observation, reward, terminated, truncated, info = step = self.env.step(output)
        if playback.invalid_outputs == invalid_outputs:
            return step
        self._failed_steps += 1
        is_token_env = self._replay is not None and playback is playback_of(self._replay)
        is_idle = self._failed_steps > self._length and not is_token_env  # an env waits for the first valid output
        self._idle_steps += is_idle
        is_given_up = is_idle and truncated
        if self._replay is not None and not is_token_env:
            # The held action may well be nearer to the recording than what the policy would have said.
            missed = len(self._replay.replayed_step()[0]) if is_given_up else tally.steps - steps
            tally.score = min(tally.score, score - missed * self._failed_replay_errors["action_error"])
            return observation, reward, terminated, truncated, info | self._failed_replay_errors
        tally.score = -math.inf if is_given_up else min(score, tally.score)
        return step

    @cached_property
    def _failed_replay_errors(self) -> dict[str, float]:
        assert self._replay is not None
        assert self._playback is not None
        return self._replay.errors_of(failed_step_errors(self._playback.coding, self._replay.dataset))

    def _seen(self) -> Info:
        """Of a replay env only the instruction, since the rest are labels."""
        if self._replay is not None:
            return {"seen": {"instruction": self._info.get("instruction", "")}}
        if self._shows_task:
            return {"seen": {"instruction": _instruction(None, self._info) or _task_description(self.env)}}
        return {"seen": self._info} if self._shows_info else {}

    def _record(self, truncated: bool) -> EpisodeRecord:
        info, succeeded = dict(self._info), self._succeeded
        lateness = {name: info.pop(name) for name in _LATENESS if name in info}
        if self._single_steps.steps > self._length:  # a chunk's info is that of its last step
            succeeded = either(succeeded, self._single_steps.succeeded)
        if self._replay is not None:  # the rest, "success" too, describes the recording, not the policy
            info, succeeded = {key: value for key, value in info.items() if key.endswith("_error")}, None
        record = {
            "index": self._index,
            "seed": self._seed,
            "score": self._games.tally.score,
            "length": self._length,
            "truncated": truncated,
            "success": success_in(info),
            "any_success": succeeded,
            "failed_steps": self._failed_steps,
            "clipped_labels": self._clipped_labels,
            **lateness,
            "info": final_numbers(info),
            "turn": self._episodes,
        }
        if self._options.output is not None:
            record.update(checksum=self._checksum.tolist(), task=self._task)
        if self._options.videos is not None:
            record["actions"] = self._actions
        return record


class RandomActions:
    """Takes a random action in place of the policy's, with probability `epsilon`."""

    def __init__(self, space: gymnasium.Space, epsilon: float) -> None:
        self._space, self._epsilon = deepcopy(space), epsilon

    def reset(self, seed: int) -> None:
        self._dice = np.random.default_rng([seed, 1])  # streams of their own, which do not move in step with the env's
        self._space.seed(int(self._dice.integers(2**32)))

    def choose(self, action: Any, info: Info) -> Any:
        if self._dice.random() >= self._epsilon:
            return action
        is_masked = info.get("action_mask") is not None and isinstance(self._space, gymnasium.spaces.Discrete)
        return self._space.sample(np.asarray(info["action_mask"], np.int8)) if is_masked else self._space.sample()


class _Recorded(gymnasium.Wrapper):
    """Tells a `PolicyView` above that the frames are recorded, so that a replay env gives them at full size."""

    traits = WrapperTraits(records=True, is_transparent=True)


class _Recorder:
    """Adds whole episodes to a LeRobot set, as `RecordEpisodes` does."""

    def __init__(self, env: gymnasium.Env, folder: Path) -> None:
        self._recorders = recorders_for(1, env.observation_space, env.action_space, env.metadata, folder)
        self.metadata: dict[str, Any] = {}

    def on_reset(self, observation: Any, info: Info) -> None:
        self._recorders[0].begin(observation, info, None)

    def on_step(self, action: Any, step: Step) -> None:
        observation, reward, _, _, info = step
        self._recorders[0].add(self._recorders.flat_action(action), observation, reward, info)

    def save(self, terminated: bool) -> None:
        self._recorders[0].metadata.update(self.metadata)
        self._recorders[0].save(terminated)

    def close(self) -> None:
        self._recorders.close()


def recorders_for(
    count: int, observations: gymnasium.Space, actions: gymnasium.Space, metadata: Mapping[str, Any], folder: Path
) -> Recorders:
    """Recorders that keep only whole episodes."""
    fps = checked_fps(None, step_fps(metadata))
    return Recorders(count, observations, actions, folder, "", fps, lossless=None, keep_unfinished=False)


def can_be_seeded(env: gymnasium.Env) -> bool:
    """False for a Gym env that takes no seed, as `GymToGymnasium` tells."""
    return vars(env.unwrapped).get("can_be_seeded", True)


def output_coding(env: gymnasium.Env) -> ActionCoding | None:
    """What the policy's outputs mean in `env`, where its tokens, its io or its recording tell."""
    if playback := playback_of(env):
        hides_tokens = playback.coding.tokenizer and not isinstance(env.action_space, gymnasium.spaces.MultiDiscrete)
        return None if hides_tokens else playback.coding
    if isinstance(env.unwrapped, ReplayEnv):
        return ActionCoding(env.unwrapped.dataset.action_layout, None, None, groups=groups_of(env.unwrapped.dataset))
    return None


def final_numbers(info: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The single numbers of an episode's last info, with nested keys joined by "/"."""
    numbers = {}
    for key, value in info.items():
        if key == "episode" and not prefix:  # a wrapper's statistics hold wall-clock times, and may count one life
            continue
        if isinstance(value, Mapping):
            numbers.update(final_numbers(value, f"{prefix}{key}/"))
        elif is_number(value):
            numbers[f"{prefix}{key}"] = float(np.asarray(value).item())
    return numbers


def _instruction(observation: Any, info: Info) -> str:
    shown = observation.get("instruction") if isinstance(observation, Mapping) else None
    return next((text for text in (shown, info.get("instruction")) if isinstance(text, str)), "")


def _task_description(env: gymnasium.Env) -> str:
    """The task in words, where lerobot's evaluation looks for it."""
    for name in ("task_description", "task"):
        with suppress(AttributeError, NotImplementedError):
            found = env.get_wrapper_attr(name)
            if isinstance(text := found() if callable(found) else found, str):
                return text
    return ""
