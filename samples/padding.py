"""The smallest observation and action that hold those of several robots."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

from ..actions.chunks import chunk_space
from ..actions.layout import unbounded_box
from ..frames.sizing import framed_shape
from ..support.errors import ConfigError, listed
from .policy_io import PolicyIO


class CommonSignal(NamedTuple):
    """A sensor or a camera at one step, as a policy for several robots has it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_camera: bool
    is_masked: bool = False  # whether some robot lacks it, or has less of it

    @property
    def mask_shape(self) -> tuple[int, ...]:
        return () if self.is_camera else self.shape

    def shape_with(self, history: int | None) -> tuple[int, ...]:
        return self.shape if history is None else (history, *self.shape)

    def spaces(self, name: str, history: int | None) -> dict[str, spaces.Space]:
        """Its own, and its mask's."""
        found: dict[str, spaces.Space] = {name: unbounded_box(self.shape_with(history), self.dtype)}
        return found | {f"{name}_mask": unbounded_box(self.mask_shape, np.dtype(bool))} if self.is_masked else found


def padded(values: np.ndarray | None, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`values` at the start of each axis of an array of zeros."""
    whole = np.zeros(shape, dtype)
    if values is not None:
        whole[tuple(map(slice, values.shape))] = values
    return whole


def common_signals(ios: Sequence[PolicyIO], keys: Sequence[Mapping[str, str]]) -> dict[str, CommonSignal]:
    """Every sensor and camera of any source. A camera has the size that it has in the first source that has it."""
    found: dict[str, list[CommonSignal]] = {}
    for number, (io, names) in enumerate(zip(ios, keys, strict=True)):
        renamed, own = {own: name for name, own in names.items()}, _signals(io)
        if len({renamed.get(name, name) for name in own}) < len(own):
            raise ConfigError(f"keys gives two of source {number}'s {listed(own)} one name")
        for name, signal in own.items():
            found.setdefault(renamed.get(name, name), []).append(signal)
    common = {name: _common(name, signals, len(ios)) for name, signals in found.items()}
    for name in (name for name, signal in common.items() if signal.is_masked and f"{name}_mask" in common):
        raise ConfigError(f"the mask of {name} needs the name {name}_mask, which is taken: rename one with keys=")
    return common


def common_output_space(ios: Sequence[PolicyIO]) -> spaces.Space:
    """The widest of the sources' outputs."""
    if len({(io.history, io.horizon) for io in ios}) != 1:
        raise ConfigError("a mixture's sources must agree in history and horizon")
    if classes := [io.classes for io in ios if io.classes]:
        if len(classes) < len(ios):
            raise ConfigError("a mixture cannot hold both discrete and continuous actions")
        start, stop = min(of.start for of in classes), max(of.stop for of in classes)
        return chunk_space(spaces.Discrete(stop - start, start=start), ios[0].horizon)
    own: list[Any] = [io.action_space for io in ios]
    shape = max((space.shape for space in own), key=lambda shape: shape[-1])
    if ios[0].tokenizer:
        return spaces.MultiDiscrete(
            np.max([padded(space.start + space.nvec, shape, np.int64) for space in own], axis=0)
        )
    return unbounded_box(shape, np.result_type(*(space.dtype for space in own)))


def _signals(io: PolicyIO) -> dict[str, CommonSignal]:
    signals = {
        name: CommonSignal(shape, np.dtype("float32" if normalizer else dtype), is_camera=False)
        for name, (shape, dtype, normalizer) in io.sensor_signals.items()
    }
    for name, (shape, dtype, _) in io.camera_signals.items():
        signals[name] = CommonSignal(framed_shape(shape, io.framings[name]), np.dtype(dtype), is_camera=True)
    return signals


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
