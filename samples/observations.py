"""Assembling what a policy sees, from a recording or from a running env.

Both take the steps that `history_offsets` names, and have the io's `assemble` and `assemble_frames` finish them.
"""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from gymnasium import Space

from ..episodes import Dataset
from ..episodes.windows import history_offsets, history_steps
from ..support.errors import ConfigError, listed, option, unknown
from ..support.spaces import KeyPath, leaves, value_at
from .policy_io import PolicyIO

_DIGESTED_STEPS = 8
_OPTIONAL = ("state", "instruction")  # entries of an env that are of use even where the io does not need them


class Source:
    """A dataset under an io that fits it: the samples at any steps, but for their frames.

    Args:
        keys: The dataset's name for each of the io's sensors and cameras, where they differ.

    Attributes:
        cameras: The dataset's name for each of the policy's cameras that it has.
        framings: For the same cameras, how a recorded frame gets the policy's size.
    """

    def __init__(self, dataset: Dataset, io: PolicyIO, keys: Mapping[str, str] | None = None) -> None:
        if not len(dataset):
            raise ConfigError(f"no episode of {dataset.path} is selected")
        io.check_fits(dataset, keys)
        self._own = {name: (keys or {}).get(name, name) for name in ("state", *io.sensors, *io.cameras)}
        self.dataset, self.io, self.lengths = dataset, io, dataset.lengths
        self.cameras = {io.policy_names[name]: self._own[name] for name in io.cameras}
        self.framings = {io.policy_names[name]: io.framings[name] for name in io.cameras}

    def observations(self, episode: np.ndarray, step: np.ndarray) -> dict[str, Any]:
        """The policy's observations at these steps of the episodes at these positions, without cameras."""
        dataset, io = self.dataset, self.io
        seen = (episode, step) if io.history is None else (episode[:, None], history_steps(step, io.history))
        sensors = {name: dataset.sensor_columns[self._own[name]].at(*seen) for name in io.sensors}
        texts = tuple(dataset.instructions_at(episode, step)) if io.has_instruction else None
        return io.assemble(sensors, texts, step.shape)

    def labels(self, episode: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the policy should give there, and where that is no padding."""
        dataset, io = self.dataset, self.io
        steps, mask = io.coding.label_steps(step, self.lengths[episode])
        actions = dataset.action_column.at(episode if io.horizon is None else episode[:, None], steps)
        state = dataset.sensor_columns[self._own["state"]].at(episode, step) if io.coding.relative else None
        return io.encode(actions, state), io.output_mask(mask)


def episodes_digest(dataset: Dataset) -> str:
    """Tells these episodes from others, by their ids, their lengths and the numbers of a few steps of each.

    It stays the same where the recording is moved or copied.
    """
    digest, lengths = hashlib.sha256(ascii(dataset.ids).encode()), dataset.lengths
    digest.update(lengths.astype("<i8").tobytes())
    columns = filter(None, [dataset.action_column, dataset.sensor_columns.get("state")])
    for column, share in product(columns, np.linspace(0, 1, _DIGESTED_STEPS)):
        digest.update(column.at(np.arange(len(dataset)), (share * (lengths - 1)).astype(int)).tobytes())
    return digest.hexdigest()[:16]


class HasState:
    """A part of an env or a wrapper, whose snapshot is the attributes in `_STATE`."""

    _STATE: tuple[str, ...]

    def get_snapshot(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._STATE}

    def set_snapshot(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Observer(HasState):
    """Follows one running env, and keeps as many of its steps as the policy's history needs.

    Args:
        space: The env's observation space.
        keys: The env's name for each of the io's, with dots between the levels of a Dict.
        instruction: Stands in place of the env's own.
        copies_frames: False for an env that is known to give new frames at every step.

    Attributes:
        spaces: The env's space for each of the io's names.
    """

    _STATE = ("_readings", "_step", "instruction")

    def __init__(
        self,
        io: PolicyIO,
        space: Space,
        keys: Mapping[str, str] | None,
        instruction: str | None,
        copies_frames: bool = True,
    ) -> None:
        if instruction is not None and not isinstance(instruction, str):
            raise ConfigError(f"instruction must be one text, not {instruction!r:.200}")
        self._io, self._given_instruction, self._copies_frames = io, instruction, copies_frames
        needed = dict.fromkeys([*io.sensors, *["state"] * bool(io.relative), *io.cameras])
        found = _find_entries(space, list(needed), keys)
        self._numbers = [name for name in found if name != "instruction" and name not in io.cameras]
        self._paths = {name: path for name, (path, _) in found.items()}
        self.spaces = {name: leaf for name, (_, leaf) in found.items()}
        self._readings: list[Any] = [None] * (1 - history_offsets(io.history)[0])  # a ring, by step
        self._step, self.instruction = 0, ""

    @property
    def state(self) -> np.ndarray | None:
        """The newest state in the robot's units, if the env has one, whether the policy sees it or not."""
        return self._readings[self._step % len(self._readings)].get("state")

    def reset(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Begin an episode."""
        self._step, self.instruction = -1, self._io.instruction or ""
        self.add(observation, info)

    def add(self, observation: Any, info: Mapping[str, Any]) -> None:
        """Take the next step. Arrays are copied, since an env may write into the same ones again."""
        entries = {name: value_at(observation, path) for name, path in self._paths.items()}
        readings = {name: np.array(entries[name]) for name in self._numbers}
        for name, framing in self._io.framings.items():
            image = np.asarray(entries[name])
            framed = framing.fit(image)
            readings[name] = image.copy() if framed is image and self._copies_frames else framed
        self._step += 1
        self._readings[self._step % len(self._readings)] = readings
        own = entries.get("instruction", info.get("instruction"))
        self.instruction = self._given_instruction or (self.instruction if own is None else own)

    def repeat(self) -> None:
        """Take a step in which the env gave nothing new."""
        ring = self._readings
        ring[(self._step + 1) % len(ring)] = ring[self._step % len(ring)]
        self._step += 1

    def observation(self) -> dict[str, Any]:
        """What the policy sees now."""
        io, ring = self._io, self._readings
        if io.history is None:
            seen = ring[0]
        else:
            window = [ring[max(self._step + offset, 0) % len(ring)] for offset in history_offsets(io.history)]
            seen = {name: np.array([readings[name] for readings in window]) for name in window[0]}
        return io.assemble(seen, self.instruction) | io.assemble_frames(seen)


def _find_entries(
    space: Space, names: Sequence[str], keys: Mapping[str, str] | None
) -> dict[str, tuple[KeyPath, Space]]:
    """For each of `names`, and any state or instruction: the keys that lead to it in an observation, and its space."""
    if not isinstance(keys or {}, Mapping):
        raise ConfigError(f'keys must map the io\'s names to the env\'s, as {{"state": "agent_pos"}}, not {keys!r}')
    keys = dict(keys or {})
    entries = {".".join(map(str, path)): (path, leaf) for path, leaf in leaves(space)}
    for name, key in keys.items():
        if name not in (*names, *_OPTIONAL):
            raise ConfigError(f"keys: {unknown('name in the io', name, names)}")
        if key not in entries:
            raise ConfigError(f"keys: {unknown('key of the env', key, entries)}")
    if len(names) == 1 and "" in entries:
        keys[names[0]] = ""
    if missing := [name for name in names if keys.get(name, name) not in entries]:
        raise ConfigError(
            f"the io does not fit the env: its observation has no {listed(missing)}, only "
            f"{listed(key or 'one array' for key in entries)}. Map the names with {option('keys')}, or fit "
            "the io with the cameras= and sensors= that the env has"
        )
    return {name: entries[key] for name in (*names, *_OPTIONAL) if (key := keys.get(name, name)) in entries}
