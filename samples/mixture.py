"""Several datasets to train on together, and what one policy sees and gives across their robots."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

from ..actions.layout import chunk_space, unbounded_box
from ..actions.tokenizer import token_prefix
from ..episodes import Dataset, open_dataset
from ..episodes.windows import History
from ..frames.resize import Framing
from ..support.arguments import positive_number, real_number, whole_number
from ..support.errors import ConfigError, listed
from ..support.files import PathLike
from ..support.json_files import FileFormat, write_json
from ..support.lazy import lazy_property
from .policy_io import Instruction, PolicyIO, is_same_rate

MIXTURE_IO_FILE = FileFormat("gymreel.mixture_io", 1, "a saved MixtureIO")


@dataclass(frozen=True, eq=False)
class Mixture:
    """What `mix` returns, for `fit_io` and `batches`.

    Attributes:
        datasets: The sources, in the order of `batch.source`.
        weights: Each one's share of the samples. They add up to 1.
        keys: For each one, its own names for the policy's cameras and sensors, where they differ.
    """

    datasets: tuple[Dataset, ...]
    weights: tuple[float, ...]
    keys: tuple[dict[str, str], ...]

    @property
    def shares(self) -> list[int]:
        """How many samples each source gives to an epoch, which has as many as all of them have steps."""
        total = sum(int(dataset.lengths.sum()) for dataset in self.datasets)
        return np.diff(np.rint(np.cumsum(self.weights) * total).astype(np.int64), prepend=0).tolist()


def mix(
    datasets: Sequence[Dataset | PathLike],
    weights: Sequence[float] | None = None,
    keys: Sequence[Mapping[str, str] | None] | None = None,
    *,
    fps: float | None = None,
) -> Mixture:
    """Datasets to train on together. Their robots and cameras may differ.

    Args:
        datasets: Datasets, or their paths.
        weights: `[3, 1]` draws three samples from the first for one from the second. By default all steps count alike.
        keys: For each dataset, its names for the policy's, such as `{"wrist": "cam_left_wrist"}`, or None.
        fps: Resamples each dataset to this rate. Without it they must have one rate, or a chunk would span other times.
    """
    if not isinstance(datasets, list | tuple) or not datasets:
        raise ConfigError(f"mix takes a list of datasets or of their paths, not {datasets!r:.200}")
    opened = tuple(data if isinstance(data, Dataset) else open_dataset(data) for data in datasets)
    for dataset in opened:
        if not len(dataset):
            raise ConfigError(f"no episode of {dataset.path} is selected")
    opened = _at_one_rate(opened, fps)
    amounts = _checked_weights(
        [dataset.lengths.sum() for dataset in opened] if weights is None else weights, len(opened)
    )
    return Mixture(opened, tuple((amounts / amounts.sum(dtype=float)).tolist()), _checked_keys(keys, len(opened)))


def _at_one_rate(datasets: tuple[Dataset, ...], fps: float | None) -> tuple[Dataset, ...]:
    if fps is not None:
        fps = positive_number("fps", fps)
        return tuple(data if data.fps and is_same_rate(data.fps, fps) else data.resample(fps) for data in datasets)
    rates = [data.fps for data in datasets if data.fps]
    if rates and not is_same_rate(min(rates), max(rates)):
        each = listed(f"{data.path} at {data.fps:g} Hz" for data in datasets if data.fps)
        raise ConfigError(f"the datasets run at different rates ({each}): give mix fps={min(rates):g}")
    return datasets


def _checked_weights(weights: Any, count: int) -> np.ndarray:
    is_list = isinstance(weights, list | tuple) or np.ndim(weights) == 1
    amounts = np.array([real_number("each of weights", weight, 0) for weight in weights] if is_list else [])
    if len(amounts) != count or not amounts.any():
        raise ConfigError(f"weights must be {count} numbers, none negative and not all 0, not {weights!r:.200}")
    return amounts


def _checked_keys(keys: Any, count: int) -> tuple[dict[str, str], ...]:
    keys = [None] * count if keys is None else keys
    if not isinstance(keys, list | tuple) or len(keys) != count or not all(isinstance(k or {}, Mapping) for k in keys):
        raise ConfigError(f"keys must list a dict or None for each of the {count} datasets, not {keys!r:.200}")
    return tuple(dict(names or {}) for names in keys)


class CommonSignal(NamedTuple):
    """A sensor or a camera at one step, as a policy for several robots has it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_camera: bool
    is_masked: bool = False  # whether some robot lacks it, or has less of it

    @property
    def mask_shape(self) -> tuple[int, ...]:
        return () if self.is_camera else self.shape


@dataclass(frozen=True, repr=False)
class MixtureIO:
    """What `fit_io` returns for a mixture: statistics for each source, and spaces that hold all of them.

    A narrower action or sensor is padded with zeros at its end, and a missing camera is black. An entry that a source
    lacks or pads has a `<name>_mask` beside it. `source(n)` is the io with which the policy runs on one robot.
    """

    sources: tuple[PolicyIO, ...]  # each as if fitted alone
    keys: tuple[dict[str, str], ...]

    def __post_init__(self) -> None:
        _ = self.signals, self.action_space  # refuses sources that have no common form

    @lazy_property
    def signals(self) -> dict[str, CommonSignal]:
        """The policy's sensors and cameras by name."""
        return _common_signals(self.sources, self.keys)

    @property
    def history(self) -> History | None:
        return self.sources[0].history

    @property
    def horizon(self) -> int | None:
        return self.sources[0].horizon

    @property
    def action_start(self) -> int:
        return self.sources[0].action_start

    @property
    def fps(self) -> float | None:
        return next((io.fps for io in self.sources if io.fps), None)

    @property
    def cameras(self) -> list[str]:
        return [name for name, signal in self.signals.items() if signal.is_camera]

    @property
    def has_instruction(self) -> bool:
        return any(io.has_instruction for io in self.sources)

    @property
    def observation_space(self) -> spaces.Dict:
        """One observation as the policy has it."""
        found: dict[str, spaces.Space] = {"instruction": Instruction()} if self.has_instruction else {}
        for name, signal in self.signals.items():
            found[name] = unbounded_box(self.sources[0].history_axis + signal.shape, signal.dtype)
            if signal.is_masked:
                found[f"{name}_mask"] = unbounded_box(signal.mask_shape, np.dtype(bool))
        return spaces.Dict(found)

    @property
    def action_space(self) -> spaces.Space:
        """One output as the policy gives it."""
        return deepcopy(self._output_space)

    @lazy_property
    def _output_space(self) -> Any:
        return _common_output_space(self.sources)

    def source(self, number: int) -> "SourceIO":
        """The io for the robot of the `number`-th dataset, for `PolicyView`, both evaluators and `batches`."""
        own = self.sources[whole_number("source", number, 0, len(self.sources) - 1)]
        return SourceIO(**{field.name: getattr(own, field.name) for field in fields(own)}, mixture=self, number=number)

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        return {**MIXTURE_IO_FILE.header, "keys": list(self.keys), "sources": [io.to_dict() for io in self.sources]}

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> "MixtureIO | SourceIO":
        """The io whose `to_dict` gave `document`."""
        content = MIXTURE_IO_FILE.content(document)
        io = MixtureIO(tuple(map(PolicyIO.from_dict, content["sources"])), tuple(map(dict, content["keys"])))
        return io.source(content["source"]) if "source" in content else io

    def save(self, path: PathLike) -> None:
        """Write a JSON file, from which `load_io` gives back the very same io. Keep it beside the weights."""
        write_json(path, self.to_dict())

    def __hash__(self) -> int:
        return hash(self.sources)

    def __repr__(self) -> str:
        return f"<MixtureIO: {len(self.sources)} sources; gives {self._output_space.shape}>"


@dataclass(frozen=True, eq=False, repr=False)
class SourceIO(PolicyIO):
    """One robot of a mixture: its own names, units and statistics, and the mixture's spaces for the policy."""

    mixture: MixtureIO
    number: int

    @lazy_property
    def policy_names(self) -> dict[str, str]:
        renamed = {own: name for name, own in self.mixture.keys[self.number].items()}
        return {own: renamed.get(own, own) for own in (*self.sensors, *self.cameras)}

    @lazy_property
    def framings(self) -> dict[str, Framing]:
        shapes = {own: self.mixture.signals[self.policy_names[own]].shape for own in self.cameras}
        return {own: Framing((shape[0], shape[1]), self.resize) for own, shape in shapes.items()}

    @property
    def number_bytes(self) -> int:
        sensors = (math.prod(of.shape) * of.dtype.itemsize for of in self.mixture.signals.values() if not of.is_camera)
        return sum(sensors) * math.prod(self.history_axis) + 9 * math.prod(self.mixture._output_space.shape)

    @property
    def observation_space(self) -> spaces.Dict:
        return self.mixture.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self.mixture.action_space

    def encode(self, actions: Any, state: Any = None) -> np.ndarray:
        return self.widened_output(super().encode(actions, state))

    def decode(self, output: Any, state: Any = None) -> Any:
        return super().decode(self.narrowed_output(output), state)

    def valid(self, output: Any) -> np.ndarray:
        return super().valid(self.narrowed_output(output))

    def allowed_tokens(self, prefix: Any) -> np.ndarray:
        """In the mixture's wider rows, where this robot's padding is token 0."""
        space, width = self.mixture._output_space, self.coding.shape[-1]
        if self.tokenizer is None:
            return super().allowed_tokens(prefix)
        tokens = token_prefix(prefix, int(space.nvec.max()), space.nvec.size)
        is_own = np.arange(tokens.shape[-1] + 1) % space.shape[-1] < width
        allowed = np.zeros((*tokens.shape[:-1], space.nvec.max()), bool)
        if is_own[-1]:
            own = super().allowed_tokens(tokens[..., is_own[:-1]])
            allowed[..., : own.shape[-1]] = own
        else:
            allowed[..., 0] = True
        return allowed

    def denormalized(self, observation: Mapping[str, Any]) -> dict[str, np.ndarray]:
        real: dict[str, Any] = {
            own: (..., *map(slice, signal.policy_shape)) for own, signal in self.sensor_signals.items()
        }
        return super().denormalized({own: np.asarray(observation[self.policy_names[own]])[real[own]] for own in real})

    def assemble(self, sensors: Mapping[str, Any], instruction: Any, leading: tuple[int, ...] = ()) -> dict[str, Any]:
        ours = {self.policy_names[own]: values for own, values in self.normalized(sensors).items()}
        real = {
            self.policy_names[own]: np.ones(signal.policy_shape, bool) for own, signal in self.sensor_signals.items()
        }
        real |= {self.policy_names[own]: np.ones((), bool) for own in self.cameras}
        observation: dict[str, Any] = {}
        for name, signal in self.mixture.signals.items():
            if not signal.is_camera:
                observation[name] = _padded(ours.get(name), leading + self.history_axis + signal.shape, signal.dtype)
            if signal.is_masked:
                mask = _padded(real.get(name), signal.mask_shape, bool)
                observation[f"{name}_mask"] = np.broadcast_to(mask, leading + mask.shape).copy()
        if self.has_instruction:
            observation["instruction"] = instruction
        elif self.mixture.has_instruction:
            observation["instruction"] = ("",) * leading[0] if leading else ""
        return observation

    def assemble_frames(self, frames: Mapping[str, Any], leading: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
        cameras = {self.policy_names[own]: frames[own] for own in self.cameras}
        for name, signal in self.mixture.signals.items():
            if signal.is_camera and name not in cameras:
                cameras[name] = np.zeros(leading + self.history_axis + signal.shape, signal.dtype)
        return cameras

    def widened_output(self, output: np.ndarray) -> np.ndarray:
        if self.classes:
            return output
        space = self.mixture._output_space
        return _padded(output, (*output.shape[:-1], space.shape[-1]), space.dtype)

    def narrowed_output(self, output: Any) -> Any:
        if self.classes or isinstance(output, Mapping):
            return output
        values, width = np.asarray(output), self.mixture._output_space.shape[-1]
        if values.shape[-1:] != (width,):
            raise ValueError(f"got an output of shape {values.shape}; the mixture's has {width} along its last axis")
        return values[..., : self.coding.shape[-1]]

    def output_mask(self, steps: np.ndarray) -> np.ndarray:
        if self.classes:
            return steps
        shape = len(steps), *self.coding.shape
        is_by_step = steps.ndim == len(shape) - 1  # FAST's tokens stand for a whole chunk
        real = np.broadcast_to(steps[..., None] if is_by_step else True, shape)
        return _padded(real, (*shape[:-1], self.mixture._output_space.shape[-1]), bool)

    def to_dict(self) -> dict[str, Any]:
        return self.mixture.to_dict() | {"source": self.number}

    def settings(self) -> dict[str, Any]:
        return self.to_dict() | {"sources": [io.settings() for io in self.mixture.sources]}

    def __repr__(self) -> str:
        return f"<SourceIO {self.number} of {self.mixture!r}>"


def _padded(values: np.ndarray | None, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`values` at the start of each axis of an array of zeros."""
    whole = np.zeros(shape, dtype)
    if values is not None:
        whole[tuple(map(slice, values.shape))] = values
    return whole


def _common_signals(ios: Sequence[PolicyIO], keys: Sequence[Mapping[str, str]]) -> dict[str, CommonSignal]:
    """Every sensor and camera of any source. A camera has the size that it has in the first source that has it."""
    found: dict[str, list[CommonSignal]] = {}
    for number, (io, names) in enumerate(zip(ios, keys, strict=True)):
        renamed, own = {own: name for name, own in names.items()}, {**io.sensor_signals, **io.frame_signals}
        if len({renamed.get(name, name) for name in own}) < len(own):
            raise ConfigError(f"keys gives two of source {number}'s {listed(own)} one name")
        for name, of in own.items():
            signal = CommonSignal(of.policy_shape, of.policy_dtype, name in io.cameras)
            found.setdefault(renamed.get(name, name), []).append(signal)
    common = {name: _common(name, signals, len(ios)) for name, signals in found.items()}
    for name, signal in common.items():
        if signal.is_masked and f"{name}_mask" in common:
            raise ConfigError(f"the mask of {name} needs the name {name}_mask, which is taken: rename one with keys=")
    return common


def _common_output_space(ios: Sequence[PolicyIO]) -> spaces.Space:
    """The widest of the sources' outputs."""
    if len({(str(io.history), io.horizon, io.action_start) for io in ios}) != 1:
        raise ConfigError("a mixture's sources must agree in history, horizon and action_start")
    if classes := [io.classes for io in ios if io.classes]:
        if len(classes) < len(ios):
            raise ConfigError("a mixture cannot hold both discrete and continuous actions")
        start, stop = min(of.start for of in classes), max(of.stop for of in classes)
        return chunk_space(spaces.Discrete(stop - start, start=start), ios[0].horizon)
    own: list[Any] = [io.action_space for io in ios]
    shape = max((space.shape for space in own), key=lambda shape: shape[-1])
    if ios[0].tokenizer:
        return spaces.MultiDiscrete(np.max([_padded(of.start + of.nvec, shape, np.int64) for of in own], axis=0))
    return unbounded_box(shape, np.result_type(*(space.dtype for space in own)))


def _common(name: str, signals: list[CommonSignal], sources: int) -> CommonSignal:
    forms = {(of.shape[2:], of.dtype) if of.is_camera else len(of.shape) for of in signals}
    if len(forms) > 1:
        kinds = listed(dict.fromkeys(f"{signal.dtype} {signal.shape}" for signal in signals))
        raise ConfigError(
            f"the sources' {name} are of different kinds ({kinds}): rename one with keys=, or leave it out"
        )
    if signals[0].is_camera:
        return signals[0]._replace(is_masked=len(signals) < sources)
    shapes = [signal.shape for signal in signals]
    shape, dtype = tuple(map(max, zip(*shapes, strict=True))), np.result_type(*(signal.dtype for signal in signals))
    return CommonSignal(shape, dtype, is_camera=False, is_masked=shapes != [shape] * sources)
