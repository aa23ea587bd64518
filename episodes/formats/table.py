"""Named arrays with a row a step, as HDF5 and Zarr hold them, sorted into the parts of a scan."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..containers.arrays import ArrayColumn
from ..containers.tracks import Track, image_type, is_marked_rgb
from .columns import all_camera_names, is_sensor, joined, sensor_name, sort_columns
from .ends import add_reward_and_end
from .fields import MAX_FIELD_VALUES, add_fields, as_text
from .instructions import (
    add_instruction_columns,
    field_instruction,
    names_instruction,
    pop_coded_instructions,
    texts_from_codes,
)
from .kinds import frame_shape, is_large
from .reader import Scan

_ALWAYS_PER_STEP = ("qvel", "effort")  # any other array of another length is a constant, such as a calibration

FrameType = tuple[tuple[int, ...], str]


class Table:
    """Sorts columns once, and then cuts episodes from them.

    `cameras` and `arrays` give the frame type of each column that is read lazily, and `fields` the values that are
    stored once. Readers may adjust these before they scan.
    """

    def __init__(
        self,
        columns: Mapping[str, ArrayColumn],
        action: Sequence[str],
        state: Sequence[str],
        is_observed: Callable[[str], bool] = is_sensor,
        is_per_step: Callable[[str], bool] = lambda name: sensor_name(name) in _ALWAYS_PER_STEP,
    ) -> None:
        self.columns, self.action, self.state, self.is_observed = columns, list(action), list(state), is_observed
        self.steps = len(columns[action[0]])
        self.numbers = list(dict.fromkeys([*action, *state]))
        self.cameras: dict[str, FrameType] = {}
        self.arrays: dict[str, FrameType] = {}
        self.texts: list[str] = []
        self.fields: dict[str, Any] = {}
        self.swaps_encoded_images = False
        pictures = camera_types({name: column for name, column in columns.items() if name not in self.numbers})
        for name, column in columns.items():
            has_steps = bool(column.shape) and (len(column) == self.steps or is_per_step(name))
            if name in self.numbers:
                continue
            if name in pictures and (has_steps or pictures[name][1] == "uint8"):
                self.cameras[name] = pictures[name]
            elif has_steps and column.dtype.kind in "fiub" and is_large(column.shape[1:], is_observed(name)):
                self.arrays[name] = column.shape[1:], column.dtype.name
            elif has_steps and column.dtype.kind in "fiub":
                self.numbers.append(name)
            elif has_steps and column.dtype.kind in "SUOT" and math.prod(column.shape[1:]) == 1:
                self.texts.append(name)
            else:
                self.fields[name] = read_field(column, name)

    def scan(self, episode_id: str, rows: range | None = None, fields: Mapping[str, Any] = {}) -> Scan:
        """The episode in these rows, or in all. `fields` are those that its container holds besides the columns."""
        values = {name: self.columns[name].read(rows) for name in self.numbers}
        texts = {name: [as_text(text) for text in self.columns[name].read(rows)] for name in self.texts}
        texts |= pop_coded_instructions(values, self.action + self.state)
        sensors, labels = sort_columns(values, self.action, self.state, self.is_observed)
        scan = Scan(episode_id, joined(values, self.action), sensors, labels=labels)
        for name, camera in self.camera_names().items():
            scan.cameras[camera] = self.track(name, rows, self.cameras[name])
        scan.arrays = {sensor_name(name): self.track(name, rows, frame) for name, frame in self.arrays.items()}
        add_reward_and_end(scan)
        fields = {**fields, **self.fields}
        add_fields(scan, fields)
        scan.instruction = field_instruction(fields)
        return add_instruction_columns(scan, texts)

    def observe_action(self, scan: Scan, rows: range | None = None) -> None:
        """Keep the action's columns as sensors too, where the action is made from what was observed."""
        observed = {name: self.columns[name].read(rows) for name in self.action if self.is_observed(name)}
        scan.observations |= sort_columns(observed, (), (), self.is_observed)[0]

    def camera_names(self) -> dict[str, str]:
        return all_camera_names({name: dtype for name, (_, dtype) in self.cameras.items()})

    def track(self, name: str, rows: range | None, frame: FrameType) -> Track:
        column = self.columns[name]
        track = column.track(range(len(column)) if rows is None else rows, *frame)
        image = column.first_image if self.swaps_encoded_images and frame[1] == "uint8" else None
        return replace(track, swapped=True) if image and not is_marked_rgb(image) else track


def numeric_names(columns: Mapping[str, ArrayColumn]) -> list[str]:
    """The columns that could be an action or a state."""
    return [
        name
        for name, column in columns.items()
        if column.shape and column.dtype.kind in "fiub" and not (column.dtype == np.uint8 and _own_type(column))
    ]


def camera_types(columns: Mapping[str, ArrayColumn]) -> dict[str, FrameType]:
    """The frames' shape and dtype for each column that holds pictures."""
    sizes = [frame[0][:2] for frame in map(_own_type, columns.values()) if frame and frame[1] == "uint8"]
    return {name: frame for name, column in columns.items() if (frame := _own_type(column, sizes))}


def read_field(column: ArrayColumn, name: str) -> Any:
    """A constant's value, or None where it is too large to be a field."""
    if names_instruction(name) and len(column.shape) == 1 and column.dtype.kind in "iu":
        for text in texts_from_codes(column.read()[None]) or ():
            return text
    return column.load(range(len(column))) if math.prod(column.shape) <= MAX_FIELD_VALUES else None


def _own_type(column: ArrayColumn, camera_sizes: Sequence[tuple[int, ...]] = ()) -> FrameType | None:
    if len(column.shape) <= 2:
        return image_type(column.first_image) if column.first_image else None
    shape = frame_shape(column.shape[1:], column.dtype, camera_sizes)
    return (shape, column.dtype.name) if shape else None
