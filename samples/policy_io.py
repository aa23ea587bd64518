"""`PolicyIO`: one saved description of what a policy sees and gives."""

import math
import multiprocessing
import string
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from ..actions import Tokenizer
from ..actions.layout import MAX_HORIZON, ActionLayout, chunk_space, described, shapes, unbounded_box
from ..actions.loading import tokenizer_from_dict
from ..actions.quantities import Quantities
from ..actions.recoding import Offsets, Recoding
from ..actions.samples import recorded_names
from ..episodes import Dataset
from ..episodes.windows import History, as_history, history_offsets
from ..frames.resize import RESIZE_MODES, Framing, Size, as_size, framed_shape
from ..support.arguments import one_of, positive_number, whole_number
from ..support.errors import ConfigError, listed
from ..support.files import PathLike
from ..support.json_files import FileFormat, plain, write_json
from ..support.lazy import lazy_property
from ..support.spaces import ByteSlots
from .coding import ActionCoding, Normalizer

MAX_INSTRUCTION_LENGTH = 16_384
IO_FILE = FileFormat("gymreel.io", 2, "a saved PolicyIO")


class Signal(NamedTuple):
    """One entry of an observation, as the robot gives it at one step."""

    shape: tuple[int, ...]
    dtype: str
    normalizer: Normalizer | None = None
    recoding: Recoding | None = None  # for a state with rotations, before the normalizer

    def to_dict(self) -> dict[str, Any]:
        rotations = {"rotations": self.recoding.rotations_to_dict()} if self.recoding else {}
        return {"shape": list(self.shape), "dtype": self.dtype, "normalizer": plain(self.normalizer), **rotations}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Signal":
        shape, normalizer = tuple(map(int, fields["shape"])), fields["normalizer"]
        recoding = Recoding.from_dict(None, fields.get("rotations"), math.prod(shape))
        signal = cls(shape, np.dtype(fields["dtype"]).name, None, recoding)
        return signal._replace(normalizer=normalizer and Normalizer.from_dict(normalizer, signal.policy_shape))

    def for_policy(self, values: Any) -> np.ndarray:
        """A new array, from values in the robot's units."""
        values = self.recoding.encode(np.asarray(values, self.dtype)) if self.recoding else values
        return self.normalizer.apply(values) if self.normalizer else np.array(values, self.dtype, order="C")

    def for_robot(self, values: Any) -> np.ndarray:
        """The way back from `for_policy`."""
        values = self.normalizer.undo(values) if self.normalizer else np.array(values)
        return self.recoding.decode(values) if self.recoding else values

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return (len(self.recoding.sources),) if self.recoding else self.shape

    @property
    def policy_dtype(self) -> np.dtype:
        return np.dtype("float32" if self.normalizer else self.dtype)

    @property
    def nbytes(self) -> int:
        """As the policy has it."""
        return math.prod(self.policy_shape) * self.policy_dtype.itemsize


@dataclass(frozen=True, eq=False, repr=False)
class PolicyIO:
    """What a policy sees and gives, as `fit_io` and `load_io` return it.

    Training batches, both evaluators and `PolicyView` all follow it, so a sample means the same in each.
    """

    camera_signals: Mapping[str, Signal]
    sensor_signals: Mapping[str, Signal]
    image_size: Size | None
    resize: str
    history: History | None
    normalize: str | None
    coding: ActionCoding
    classes: range | None  # of a discrete action
    action_names: list[str] | None
    state_names: list[str] | None
    instruction: str | None  # None: the policy gets none. Else the only one of the fit, or "" if there were several
    fps: float | None  # the steps in a second, where the recording tells

    @property
    def cameras(self) -> list[str]:
        return list(self.camera_signals)

    @property
    def sensors(self) -> list[str]:
        return list(self.sensor_signals)

    @property
    def history_axis(self) -> tuple[int, ...]:
        """What a history adds in front of a sensor's or a camera's shape."""
        return () if self.history is None else (len(history_offsets(self.history)),)

    @property
    def horizon(self) -> int | None:
        return self.coding.horizon

    @property
    def action_start(self) -> int:
        """The offset of a chunk's first action from the newest observation."""
        return self.coding.start

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.coding.tokenizer

    @property
    def relative(self) -> list[str]:
        """The joints that the policy gives as offsets from the state."""
        offsets, names = self.coding.relative, self.action_names or self.coding.layout.labels
        return np.compress(offsets.joints, names).tolist() if offsets else []

    @property
    def has_instruction(self) -> bool:
        return self.instruction is not None

    @lazy_property
    def policy_names(self) -> dict[str, str]:
        """The policy's name for each of the robot's sensors and cameras. They differ only in a mixture."""
        return {name: name for name in (*self.sensors, *self.cameras)}

    @lazy_property
    def framings(self) -> dict[str, Framing]:
        """Each camera's size for the policy, and how an image gets to it."""
        sizes = {name: self.image_size or (shape[0], shape[1]) for name, (shape, *_) in self.camera_signals.items()}
        return {name: Framing(size, self.resize) for name, size in sizes.items()}

    @lazy_property
    def frame_signals(self) -> dict[str, Signal]:
        """One frame of each camera, at the policy's size."""
        return {
            name: Signal(framed_shape(signal.shape, self.framings[name]), signal.dtype)
            for name, signal in self.camera_signals.items()
        }

    @property
    def number_bytes(self) -> int:
        """The size of one training sample without its cameras, at most."""
        sensors = sum(signal.nbytes for signal in self.sensor_signals.values())
        return sensors * math.prod(self.history_axis) + 8 * math.prod(self.coding.shape)

    @property
    def observation_space(self) -> spaces.Dict:
        """One observation as the policy has it."""
        entries: dict[str, spaces.Space] = {"instruction": Instruction()} if self.has_instruction else {}
        for name, signal in {**self.sensor_signals, **self.frame_signals}.items():
            entries[name] = unbounded_box((*self.history_axis, *signal.policy_shape), signal.policy_dtype)
        return spaces.Dict(entries)

    @property
    def action_space(self) -> spaces.Space:
        """One output as the policy gives it."""
        if self.classes:
            return chunk_space(spaces.Discrete(len(self.classes), start=self.classes.start), self.horizon)
        return deepcopy(self.coding.space)

    def encode(self, actions: Any, state: Any = None) -> np.ndarray:
        """Actions in the robot's units as the policy gives them.

        Args:
            actions: (..., A), or (..., horizon, A) with a horizon. A dict action may be flat, or a dict.
            state: (..., S) in the robot's units, of each chunk's newest observation. Only relative actions need it.
        """
        layout = self.coding.layout
        flat = self.coding.flat(actions)
        return self.coding.encode(flat.astype(np.int64 if self.classes else layout.dtype, copy=False), state)

    def decode(self, output: Any, state: Any = None) -> Any:
        """The policy's output as actions in the robot's units. One that stands for none is a ValueError."""
        return self.coding.layout.structure(self.coding.decode(output, state))

    def valid(self, output: Any) -> np.ndarray:
        """Whether each output, along the leading axes, can be decoded."""
        return self.coding.valid(output)

    def allowed_tokens(self, prefix: Any) -> np.ndarray:
        """Which tokens may come next, as bools of shape (..., vocabulary). A row that keeps to this always decodes.

        Args:
            prefix: (..., length): the tokens so far. Those of a binned kind run step by step, as one flat row.
        """
        if self.tokenizer is None:
            raise ConfigError("allowed_tokens is for an io with a tokenizer")
        return self.tokenizer.allowed_tokens(prefix, self.horizon or 1)

    def joined(self, output: Any) -> np.ndarray:
        """An output as one array, where it is a dict of named groups such as GR00T's."""
        return self.coding.joined(output)

    def normalized(self, sensors: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The policy's sensors, as new arrays, from those in the robot's units. They may have any leading axes."""
        return {name: signal.for_policy(sensors[name]) for name, signal in self.sensor_signals.items()}

    def denormalized(self, observation: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The sensors of the policy's observation, or of a batch, in the robot's units again."""
        return {name: signal.for_robot(observation[name]) for name, signal in self.sensor_signals.items()}

    def assemble(self, sensors: Mapping[str, Any], instruction: Any, leading: tuple[int, ...] = ()) -> dict[str, Any]:
        """The policy's observation without its cameras, from the robot's sensors. A batch has `leading` axes."""
        observation: dict[str, Any] = self.normalized(sensors)
        return observation | {"instruction": instruction} if self.has_instruction else observation

    def assemble_frames(self, frames: Mapping[str, Any], leading: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
        """The policy's cameras, from the robot's frames at the policy's size."""
        return {name: frames[name] for name in self.camera_signals}

    def output_mask(self, steps: np.ndarray) -> np.ndarray:
        """Where a batch of outputs is no padding, from the mask of its steps."""
        return steps

    def widened_output(self, output: np.ndarray) -> np.ndarray:
        """The policy's output from this robot's part of it."""
        return output

    def narrowed_output(self, output: Any) -> Any:
        """This robot's part of the policy's output."""
        return output

    def check_fits(self, dataset: Dataset, keys: Mapping[str, str] | None = None) -> None:
        """Raise a ConfigError that says what differs, unless a recording has the io's rate, joints and inputs.

        Args:
            keys: The recording's name for each of the io's sensors and cameras, where they differ.
        """
        own = {name: (keys or {}).get(name, name) for name in (*self.sensors, *self.cameras)}
        differences = self._action_differences(dataset.action_layout.space)
        if difference := self.rate_difference(dataset.fps):
            differences.append(difference)
        state_names = dataset.state_names if own.get("state") == "state" and are_named(dataset.state_names) else None
        for what, ours, theirs in (
            ("action's", self.action_names, recorded_names(dataset)),
            ("state's", self.state_names, state_names),
        ):
            if ours and theirs and ours != theirs:
                differences.append(f"the {what} joints are {listed(theirs)}, and the io's {listed(ours)}")
        found = {name: space.shape for name, space in dataset.observation_space([]).items()}
        cameras = [*dataset.cameras, *dataset.depth_cameras, *dataset.absent_cameras]
        for name in dataset.choose_cameras([own[name] for name in self.cameras if own[name] in cameras]):
            found[name] = dataset[0].track(name).shape
        for name, recorded in own.items():
            if recorded not in found:
                differences.append(f"it has no {recorded}, only {listed(dict.fromkeys([*found, *cameras]))}")
            elif difference := self._shape_difference(name, found[recorded]):
                differences.append(difference)
        differences = differences or list(self._rotation_differences(dataset, own.get("state") == "state"))
        offsets = self.coding.recoding and self.coding.recoding.offsets
        if offsets and not differences and own.get("state", "state") == "state":
            differences += filter(None, [offsets.difference(dataset)])
        if differences:
            raise ConfigError(f"the io does not fit {dataset.path}: {'; '.join(differences)}")

    def check_fits_env(self, action_space: spaces.Space, seen: Mapping[str, spaces.Space], any_size: bool) -> None:
        """The same for an env. `seen` has its space for each sensor and camera, whose size may be `any_size`."""
        names = self.sensors if any_size else [*self.sensors, *self.cameras]
        differences = self._action_differences(action_space)
        differences += filter(None, (self._shape_difference(name, seen[name].shape) for name in names))
        for name, signal in self.camera_signals.items():
            if seen[name].dtype != signal.dtype:
                differences.append(f"its {name} is {seen[name].dtype}, and the io's {signal.dtype}")
        if differences:
            raise ConfigError(f"the io does not fit the env: {'; '.join(differences)}")

    def rate_difference(self, fps: float | None) -> str | None:
        """How a recording's rate differs from the io's, if both are known and it does."""
        if not (fps and self.fps) or is_same_rate(fps, self.fps):
            return None
        advice = f"use ds.resample({self.fps:g})" if fps > self.fps else f"fit an io to train.resample({fps:g})"
        return f"it runs at {fps:g} Hz, and the io at {self.fps:g} Hz ({advice})"

    def _action_differences(self, space: spaces.Space) -> list[str]:
        """How an env's or a recording's action differs from the one that was fitted to."""
        ours, theirs = shapes(self.coding.layout.space), shapes(space)
        return [] if ours == theirs else [f"it takes {described(theirs)}, and the io gives {described(ours)}"]

    def _rotation_differences(self, dataset: Dataset, has_state: bool) -> Iterator[str]:
        """Where a recording of the same shapes writes its rotations in another convention or unit."""
        recoding = self.sensor_signals["state"].recoding if has_state else None
        for what, ours in (("action", self.coding.quantities), ("state", recoding and recoding.quantities)):
            if ours and ours.has_rotations:  # or else the recording's schema need not be found
                for columns, own, theirs in ours.disagreements(getattr(dataset.schema, what)):
                    yield f"its {what} has {columns} as {theirs}, and the io's as {own}"

    def _shape_difference(self, name: str, shape: Any) -> str | None:
        """How a sensor or camera of this shape differs from the io's, if it does."""
        ours = {**self.sensor_signals, **self.camera_signals}[name].shape
        is_resized = name in self.camera_signals and self.image_size is not None
        compared = slice(2 if is_resized else 0, None)
        if shape is not None and len(shape) == len(ours) and shape[compared] == ours[compared]:
            return None
        difference = f"its {name} has shape {shape}, and the io's {ours}"
        if name in self.cameras and not is_resized:
            return f"{difference} (an io that is fitted with image_size= takes any size)"
        return difference

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        coding, offsets = self.coding, self.coding.recoding and self.coding.recoding.offsets
        settings = ["image_size", "resize", "history", "horizon", "normalize", "instruction"]
        settings += ["action_names", "state_names"]
        parts = [("".join(part.path), part.space.shape, part.space.dtype.name) for part in coding.layout.parts]
        since_version_2 = {
            "fps": self.fps,
            "action": coding.quantities and coding.quantities.to_dict(),
            "action_start": coding.start,
            "rotations": coding.recoding and coding.recoding.rotations_to_dict(),
        }
        added = {name: value for name, value in since_version_2.items() if value}
        return {
            **IO_FILE.header,
            "version": IO_FILE.version if added or isinstance(self.history, list) else 1,
            **added,
            **{name: plain(getattr(self, name)) for name in settings},
            "cameras": {name: signal.to_dict() for name, signal in self.camera_signals.items()},
            "sensors": {name: signal.to_dict() for name, signal in self.sensor_signals.items()},
            "action_parts": plain(parts),
            "action_groups": plain(coding.groups),
            "classes": self.classes and [self.classes.start, self.classes.stop],
            "offsets": offsets and offsets.to_dict(),
            "action_normalizer": plain(coding.normalizer),
            "tokenizer": coding.tokenizer and coding.tokenizer.to_dict(),
        }

    def settings(self) -> dict[str, Any]:
        """`to_dict` without what only describes the recording, so that a journal of version 1 knows the same fit."""
        return {name: value for name, value in self.to_dict().items() if name not in ("fps", "action")} | {"version": 1}

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> "PolicyIO":
        """The io whose `to_dict` gave `document`."""
        fields = IO_FILE.content(document)
        layout = ActionLayout.recorded(tuple((name, tuple(shape), of) for name, shape, of in fields["action_parts"]))
        offsets = fields["offsets"] and Offsets(layout, **fields["offsets"])
        recoding = Recoding.from_dict(offsets, fields.get("rotations"), layout.width)
        width = len(recoding.sources) if recoding else layout.width
        coding = ActionCoding(
            layout,
            as_horizon(fields["horizon"]),
            fields["tokenizer"] and tokenizer_from_dict(fields["tokenizer"]),
            recoding,
            fields["action_normalizer"] and Normalizer.from_dict(fields["action_normalizer"], (width,)),
            fields["action_groups"],
            as_action_start(fields.get("action_start", 0), fields["horizon"]),
            fields.get("action") and Quantities.from_dict(fields["action"]),
        )
        return PolicyIO(
            camera_signals={name: Signal.from_dict(entry) for name, entry in fields["cameras"].items()},
            sensor_signals={name: Signal.from_dict(entry) for name, entry in fields["sensors"].items()},
            image_size=as_size("image_size", fields["image_size"]),
            resize=one_of("resize", fields["resize"], RESIZE_MODES),
            history=as_history(fields["history"]),
            normalize=fields["normalize"],
            coding=coding,
            classes=fields["classes"] and range(*fields["classes"]),
            action_names=fields["action_names"],
            state_names=fields["state_names"],
            instruction=fields["instruction"],
            fps=fields.get("fps") and positive_number("fps", fields["fps"]),
        )

    def save(self, path: PathLike) -> None:
        """Write a JSON file, from which `load_io` gives back the very same io. Keep it beside the weights."""
        write_json(path, self.to_dict())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PolicyIO) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.history_axis, self.coding.shape, *self.cameras))

    def __deepcopy__(self, memo: dict[int, Any]) -> "PolicyIO":
        return self  # it never changes, and Gymnasium copies every argument of a wrapper

    def __repr__(self) -> str:
        action = f"{self.tokenizer.kind} tokens" if self.tokenizer else "actions"
        sees = listed([*self.sensors, *self.cameras, *["instruction"] * self.has_instruction])
        sees += f" over {self.history_axis[0]} steps" if self.history else ""
        return f"<PolicyIO: sees {sees}; gives {'relative ' * bool(self.relative)}{action} {self.coding.shape}>"


def as_horizon(horizon: Any) -> int | None:
    """A user's `horizon=`, checked."""
    return None if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON)


def as_action_start(start: Any, horizon: int | None) -> int:
    """A user's `action_start=`, checked. A chunk must reach the present step."""
    start = whole_number("action_start", start, -MAX_HORIZON, MAX_HORIZON)
    if start and horizon is None:
        raise ConfigError("action_start is the offset of a chunk's first action: give horizon= too")
    if start <= -(horizon or 1):
        raise ConfigError(f"with action_start={start}, a chunk of {horizon} steps has no action to play")
    return start


def is_same_rate(one: float, other: float) -> bool:
    """Rates that are measured from timestamps differ a little, as do 29.97 and 30 Hz."""
    return math.isclose(one, other, rel_tol=0.02)


def are_named(state_names: list[str]) -> bool:
    """Whether a state's joints have names, and are not only numbered for want of any."""
    return state_names != [f"state_{number}" for number in range(len(state_names))]


class Instruction(spaces.Text):
    """Any text. Gymnasium's own `Text` has a fixed alphabet, and turns to filler in a vector env's shared memory."""

    def __init__(self) -> None:
        super().__init__(MAX_INSTRUCTION_LENGTH, min_length=0, charset=f"{string.ascii_letters} ")

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def __repr__(self) -> str:
        return "Instruction()"


class _TextSlots(ByteSlots):
    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index).decode()


@create_shared_memory.register
def _create(space: Instruction, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return _TextSlots(4 * space.max_length, n, ctx)


@read_from_shared_memory.register
def _read(space: Instruction, shared_memory: _TextSlots, n: int = 1) -> Any:
    return shared_memory


@write_to_shared_memory.register
def _write(space: Instruction, index: int, value: str, shared_memory: _TextSlots) -> None:
    shared_memory[index] = value.encode()
