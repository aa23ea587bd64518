"""A recording as an environment: the order of its episodes, its observations and the score of an action."""

import math
from collections.abc import Callable, Iterator, Sequence
from inspect import signature
from itertools import count
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ...actions.quantities import Quantities
from ...episodes.containers.decoders import MOST_DECODERS, Decoders
from ...episodes.dataset import Dataset
from ...episodes.decoding.pool import thread_count
from ...episodes.decoding.stream import EpisodeStep, FrameCache, ObservationStream
from ...episodes.episode import Episode
from ...episodes.opening import open_dataset
from ...episodes.selection import positions_of
from ...episodes.windows import last_observed_step
from ...frames.montage import bars, side_by_side
from ...frames.resize import Framing, Size, Sizing, as_size
from ...samples.observations import episodes_digest
from ...samples.policy_io import MAX_INSTRUCTION_LENGTH, Instruction
from ...support.arguments import flag, one_of, real_number, whole_number
from ...support.errors import ConfigError, DatasetError, SnapshotError, listed, unknown
from ...support.files import PathLike
from ...support.lazy import lazy_property

Observation = dict[str, Any]
Info = dict[str, Any]

_AHEAD_MB, _LEAST_AHEAD_MB = 48, 12
_RESERVED = ("episode", "lives")  # info keys to which loggers and wrappers give a meaning of their own
_PLAYING = {  # what a snapshot holds
    *("_playlist", "_is_chosen", "_position", "_step", "_observed_step", "_length", "_last_observed"),
    *("_wording", "_episode_info", "_kept", "_framings"),
}


class ReplayEnv(gymnasium.Env[Observation, Any]):
    """Plays recorded episodes, and scores each action against the recorded one.

    The recording goes on whatever the agent does. `info["recorded_action"]` is the label for the observation
    just returned.

    Args:
        dataset: A path or a `Dataset`; by default a generated demo.
        cameras: The cameras to decode; by default all.
        image_size: (height, width) of every camera.
        shuffle: Whether resets walk a seeded shuffle, or the dataset's order.
        reward: "match", "recorded", or a function of (action, recorded action).
        instruction_sampling: "original", or "mixed" to draw among the instruction's rewordings.
        cache_mb: Memory for decoded frames, to play the same episodes again faster.
        opening: Any arguments of `open_dataset`, such as `robot`, `split`, or `episodes`, which lists ids.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012 (Gymnasium's convention)

    def __init__(
        self,
        dataset: PathLike | Dataset | None = None,
        *,
        cameras: Sequence[str] | None = None,
        image_size: Size | None = None,
        shuffle: bool = True,
        reward: str | Callable[[Any, Any], float] = "match",
        instruction_in_observation: bool = False,
        instruction_sampling: str = "original",
        cache_mb: float = 0,
        render_mode: str | None = None,
        **opening: Any,
    ) -> None:
        self._reward = reward if callable(reward) else one_of("reward", reward, ("match", "recorded"))
        self._draws_wording = one_of("instruction_sampling", instruction_sampling, ("original", "mixed")) == "mixed"
        self.render_mode = render_mode and one_of("render_mode", render_mode, self.metadata["render_modes"])
        cache_mb = real_number("cache_mb", cache_mb, 0)
        self.dataset = _opened(dataset, opening)
        if reward == "recorded" and self.dataset[0].rewards is None:
            raise DatasetError(f'{self.dataset.path}: it holds no rewards, so reward="recorded" cannot replay them')
        self.cameras = self.dataset.choose_cameras(cameras)
        self.metadata = self.metadata | {"render_fps": self.dataset.fps or self.metadata["render_fps"]}
        self.observation_space: spaces.Dict = self.dataset.observation_space(self.cameras, image_size)
        self._shows_instruction = flag("instruction_in_observation", instruction_in_observation)
        if self._shows_instruction:
            self.observation_space = spaces.Dict({**self.observation_space, "instruction": Instruction()})
        self._layout = self.dataset.action_layout
        self._steps_an_action = 1
        self._error_names, self._error_weights = _error_weights(self._set_up_actions(), self.dataset.arms)
        self._image_size, self._cache_mb, self._sharers = as_size("image_size", image_size), cache_mb, 1
        self._framings: dict[str, Framing] | None = None
        self._reader = self._new_reader()
        self._shuffle = flag("shuffle", shuffle)
        self._positions: Sequence[int] = range(len(self.dataset))
        self._playlist: _Playlist | None = None
        self._episode, self._position, self._step = self.dataset[0], 0, -1

    def share(self, index: int, count: int) -> None:
        """Play only the `index`-th of `count` parts of the dataset, as one env of a vector."""
        self._positions = range(index % len(self.dataset), len(self.dataset), count)
        self._playlist, self._sharers = None, count
        self._reader.close()
        self._reader = self._new_reader()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        """Start the next episode, or `options["episode"]` (a position in the dataset) at `options["start"]`.

        `options["framings"]` is how `PolicyView` asks for this episode's frames: a `Framing` for each camera it needs.
        """
        super().reset(seed=seed)
        options = options or {}
        if others := list(options.keys() - {"episode", "start", "framings"}):
            raise ConfigError(unknown("reset option", others[0], ("episode", "start")))
        if seed is not None or self._playlist is None:
            self._playlist = _Playlist(self._positions, int(self.np_random.integers(2**63)) if self._shuffle else None)
        self._use_framings(options.get("framings"))
        self._is_chosen = options.get("episode") is not None
        if self._is_chosen:
            self._position = whole_number("episode", options["episode"], 0, len(self.dataset) - 1)
        else:
            self._position = self._playlist.take()
        self._episode, self._step = self.dataset[self._position], -1  # no stepping on if the start is refused
        self._step = whole_number("start", options.get("start", 0), 0, len(self._episode) - 1)
        self._begin_episode()
        return self._observe()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        episode, start = self._episode, self._step
        if not 0 <= start < self._length:
            raise gymnasium.error.ResetNeeded("the episode is over or has not begun: call reset()")
        stop = min(start + self._steps_an_action, self._length)
        flat, reward, scores = self._score(action, start, stop)
        if self._reward == "recorded" and episode.rewards is not None:
            reward = float(episode.rewards[start:stop].sum())
        elif callable(self._reward) and flat is not None:
            pairs = zip(flat, episode.actions[start:stop], strict=True)
            reward = sum(float(self._reward(*map(self._layout.structure, pair))) for pair in pairs)
        self._step = stop
        observation, info = self._observe()
        is_over = stop == self._length
        return observation, reward, is_over and episode.terminated, is_over and not episode.terminated, info | scores

    def render(self) -> Any:
        """The cameras of the last observation, side by side; without cameras, the recorded action as bars."""
        if self.render_mode is None:
            return None
        if self._step < 0:
            raise gymnasium.error.ResetNeeded("call reset() before render()")
        if frames := [self._kept[camera] for camera in self.cameras if camera in self._kept]:
            return side_by_side(frames)
        actions = self._episode.actions.reshape(len(self._episode), -1)
        low, high = actions.min(axis=0).astype(float), actions.max(axis=0)
        return bars((actions[min(self._step, len(actions) - 1)] - low) / np.where(high > low, high - low, 1))

    def close(self) -> None:
        self._reader.close()

    def replayed_step(self) -> tuple[Episode, int]:
        """The episode, and the step whose observation was given last."""
        return self._episode, self._step

    def errors_of(self, misses: np.ndarray) -> dict[str, float]:
        """The errors in `info` for a flat action, or a chunk, that is this far off. A discrete one's is 0 or 1."""
        if self._layout.is_discrete:
            return {"action_error": float(np.mean(misses != 0))}
        errors = np.abs(misses) @ self._error_weights
        return dict(zip(self._error_names, (errors if errors.ndim == 1 else errors.mean(axis=0)).tolist(), strict=True))

    def get_snapshot(self) -> Any:
        return {name: value for name, value in vars(self).items() if name in _PLAYING} | {"_digest": self._digest}

    def set_snapshot(self, state: Any) -> None:
        if state["_digest"] != self._digest:
            raise SnapshotError(type(self).__name__, f"the snapshot is of other episodes than those of {self.dataset}")
        self._use_framings(state["_framings"])
        vars(self).update(state)
        self._episode = self.dataset[self._position]
        self._reader.close()

    @lazy_property
    def _meaning(self) -> Quantities:
        return self.dataset.schema.action

    @lazy_property
    def _digest(self) -> str:
        return episodes_digest(self.dataset)

    def _new_reader(self) -> "_Reader":
        cameras = self.cameras if self._framings is None else list(self._framings)
        size = self._framings or self._image_size
        return _Reader(self.dataset, cameras, size, self._steps_an_action, self._cache_mb, self._sharers)

    def _use_framings(self, framings: dict[str, Framing] | None) -> None:
        if framings != self._framings:
            self._reader.close()
            self._framings = framings
            self._reader = self._new_reader()

    def _set_up_actions(self) -> np.ndarray:
        """Set the action space, and give each joint's range."""
        self.action_space = self.dataset.action_space
        return self._recorded_ranges()

    def _recorded_ranges(self) -> np.ndarray:
        low, high = self.dataset.whole.bounds("action")
        return high.astype(float) - low

    def _begin_episode(self) -> None:
        self._length, self._last_observed = len(self._episode), last_observed_step(self._episode)
        wording, self._wording = _draw_wording(self._episode, self.np_random) if self._draws_wording else (0, "")
        self._episode_info = {"episode_id": self._episode.id, "episode_index": self._position}
        if embedding := self._episode.language_embedding(wording):
            self._episode_info["lang_embed"] = embedding
        self._kept: Observation = {}  # a copy of the last observation, where it will be needed again
        self._observed_step = -1

    def _score(self, action: Any, start: int, stop: int) -> tuple[np.ndarray | None, float, Info]:
        """The action as one flat row a recorded step (None if it has no meaning), its reward, and its errors."""
        flat, recorded = self._layout.flatten(action), self._episode.actions[start]
        if self._layout.is_discrete and not self.action_space.contains(action):
            raise ValueError(f"the action {action!r} is not in {self.action_space}")
        if flat.shape != recorded.shape:
            raise ValueError(f"an action has shape {recorded.shape}, not {flat.shape}")
        errors = self.errors_of(self._misses(flat, recorded))
        if not math.isfinite(errors["action_error"]):
            joints = np.compress(~np.isfinite(flat), self.dataset.action_names)
            raise ValueError(f"the action is NaN or infinite at {listed(joints)}")
        return flat[None], self._layout.is_discrete - errors["action_error"], errors

    def _misses(self, actions: np.ndarray, recorded: np.ndarray) -> np.ndarray:
        """How far flat actions are off. An angle or a rotation goes the short way round."""
        return np.subtract(self._meaning.nearest(actions, recorded), recorded, dtype=float)

    def _labels(self, row: int) -> Info:
        actions = self._episode.actions
        return {"recorded_action": self._layout.structure(actions[row]), "recorded_mask": self._step < len(actions)}

    def _observe(self) -> tuple[Observation, Info]:
        episode, step, last = self._episode, self._step, self._last_observed
        if step > last and self._observed_step == last:
            observation = _copied(self._kept)  # decoding it again could mean going back to a keyframe
        elif self._reader.cameras:
            observation = self._reader.observe(episode, min(step, last), self._coming())
        else:
            observation = episode.sensors_at(min(step, last))
        if step == last or self.render_mode:
            self._kept = _copied(observation)
        self._observed_step = step
        row = min(step, self._length - 1)
        instruction = self._wording or episode.instruction_at(row)
        if self._shows_instruction:
            if len(instruction) > MAX_INSTRUCTION_LENGTH:
                raise DatasetError(f"{episode.path}: its instruction has over {MAX_INSTRUCTION_LENGTH} characters")
            observation["instruction"] = instruction
        labels = {name: values[row].copy() for name, values in episode.labels.items() if name not in _RESERVED}
        return observation, labels | self._episode_info | {"step": step, "instruction": instruction} | self._labels(row)

    def _coming(self) -> Iterator[int]:
        if self._playlist is None or self._is_chosen:  # whoever chooses episodes most often goes through them in order
            episodes = len(self.dataset)
            return (position % episodes for position in count(self._position + 1))
        return self._playlist.coming()


def _copied(observation: Observation) -> Observation:
    return {key: value.copy() for key, value in observation.items()}


def opening_defaults() -> dict[str, Any]:
    """The keywords of `open_dataset`, with their defaults."""
    _, *options = signature(open_dataset).parameters.values()
    return {option.name: option.default for option in options}


def _opened(dataset: Any, opening: dict[str, Any]) -> Dataset:
    defaults = opening_defaults()
    if others := [name for name in opening if name not in defaults]:
        *own, _ = signature(ReplayEnv).parameters
        raise ConfigError(unknown("argument", others[0], [*own, *defaults]))
    if dataset is None:
        from .demo import demo_recording

        dataset = demo_recording()
    if not isinstance(dataset, Dataset):
        return open_dataset(dataset, **opening)
    robot, episodes = opening.get("robot"), opening.get("episodes")
    harmless = ("robot", "episodes", "on_error", "executor")
    given = [name for name in opening if name not in harmless and opening[name] not in (None, defaults[name])]
    if robot is not None and dataset.robot is None:
        dataset = dataset.with_robot(robot)
    elif robot is not None and str(robot) != dataset.robot:
        given.append("robot")
    if given:
        raise ConfigError(f"{listed(given)} cannot change a Dataset that is open already; give that to open_dataset")
    return dataset if episodes is None else dataset.select(positions_of(dataset.ids, episodes, dataset.path))


class _Playlist:
    """Endless passes over some episodes. Looking ahead changes nothing, so decoding may run past an episode's end."""

    def __init__(self, positions: Sequence[int], shuffle_seed: int | None) -> None:
        self._positions = np.asarray(positions)
        self._seed = shuffle_seed
        self._played = 0
        self._order = (-1, self._positions)

    def take(self) -> int:
        """The next episode's position in the dataset."""
        self._played += 1
        return self._at(self._played - 1)

    def coming(self) -> Iterator[int]:
        """What `take` will give from now on."""
        return map(self._at, count(self._played))

    def _at(self, turn: int) -> int:
        lap, place = divmod(turn, len(self._positions))
        if self._seed is not None and self._order[0] != lap:
            self._order = lap, np.random.default_rng([self._seed, lap]).permutation(self._positions)
        return int(self._order[1][place])


def _draw_wording(episode: Episode, random: np.random.Generator) -> tuple[int, str]:
    """One of the episode's wordings, each kind equally likely, and its number among them all."""
    groups = [group for group in episode.wordings if group]
    kind = random.integers(len(groups))
    choice = int(random.integers(len(groups[kind])))
    return sum(map(len, groups[:kind])) + choice, groups[kind][choice]


def _error_weights(ranges: np.ndarray, arms: dict[str, list[int]]) -> tuple[list[str], np.ndarray]:
    """The errors' names, and what makes each the mean share of its joints' ranges: overall, and for each arm."""
    groups = {"action": list(range(len(ranges))), **arms}
    weights = np.zeros((len(ranges), len(groups)))
    for column, joints in enumerate(groups.values()):
        weights[joints, column] = 1 / np.where(ranges > 0, ranges, 1)[joints] / len(joints)
    return [f"{name}_error" for name in groups], weights


class _Reader:
    """Gives any observation that is asked for. Those that the env is expected to play next are decoded ahead."""

    def __init__(self, dataset: Dataset, cameras: list[str], size: Sizing, stride: int, mb: float, envs: int) -> None:
        """It takes only its own part of the memory, and of a cache of `mb`, among as many `envs`."""
        self._dataset, self.cameras, self._size, self._stride = dataset, cameras, size, stride
        self._ahead_mb = max(_AHEAD_MB / envs, _LEAST_AHEAD_MB)
        wanted = max(2 * len(cameras), thread_count() // envs)  # an episode's videos, and the next one's
        self._decoder_room = min(wanted, MOST_DECODERS // envs)
        self._decoders, self._cache = Decoders(self._decoder_room), FrameCache(mb / envs) if mb else None
        self._stream: ObservationStream | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None}

    def observe(self, episode: Episode, step: int, coming: Iterator[int]) -> dict[str, Any]:
        """A new observation. `coming` is a guess at the positions of the episodes that follow."""
        if self._stream is None or self._stream.upcoming != (episode, step):
            moments = _moments(self._dataset, episode, step, coming, self._stride)
            planned = moments, self.cameras, self._size, self._ahead_mb, self._cache
            stale, self._stream = self._stream, ObservationStream(*planned, decoders=self._decoders)
            if stale:
                stale.close()  # only now, so that the threads stay
        return next(self._stream)

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._decoders.close()
        self._stream, self._decoders = None, Decoders(self._decoder_room)


def _moments(
    dataset: Dataset, episode: Episode, start: int, coming: Iterator[int], stride: int
) -> Iterator[EpisodeStep]:
    while True:
        last = last_observed_step(episode)
        yield from ((episode, step) for step in range(start, last, stride))
        yield episode, last
        episode, start = dataset[next(coming)], 0
