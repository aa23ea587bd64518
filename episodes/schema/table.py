"""Named arrays with one row per step, as HDF5 and Zarr hold them, read as episodes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..containers.arrays import ArrayColumn
from ..containers.tracks import Track, image_type, is_marked_rgb
from .roles import ColumnKeys, FrameType, Roles, Stored, choose_columns, frames_shape, is_sensor, sensor_name
from .scan import MAX_FIELD_VALUES, Scan, as_text, instruction_names, texts_from_codes


class Table(Roles):
    """Arrays by name, of which `scan_rows` makes episodes. One of another length than the action is a field.

    Args:
        is_per_step: Whether a column of another length is damage, and not a constant such as a calibration.
    """

    swaps_encoded_images = False  # whether the writer handed RGB to OpenCV's encoder, which expects BGR

    def __init__(
        self,
        columns: Mapping[str, ArrayColumn],
        keys: ColumnKeys,
        is_observed: Callable[[str], bool] = is_sensor,
        is_per_step: Callable[[str], bool] = lambda name: sensor_name(name) in ("qvel", "effort"),
    ) -> None:
        self.columns = columns
        stored = {name: stored_type(column) for name, column in columns.items() if _may_have_steps(column)}
        action, state = choose_columns(stored, keys, is_observed)
        self.steps = steps = len(columns[action[0]])
        observed = {name for name in stored if is_observed(name) or frames_shape(stored[name]) or name in state}
        has_final_row = all(len(columns[name]) != steps for name in observed if name not in action)

        def has_steps(name: str) -> bool:
            if len(columns[name]) == steps + 1 and (has_final_row or name not in observed):
                return True
            is_vital = name in action or name in state or bool(frames_shape(stored[name]))
            return len(columns[name]) == steps or is_vital or is_per_step(name)

        stored = {name: stored[name] for name in filter(has_steps, stored)}
        self.fields = {name: read_field(column, name) for name, column in columns.items() if name not in stored}
        can_join = not has_final_row and hasattr(columns[action[0]], "followed_by")
        super().__init__(
            stored, ColumnKeys(tuple(action), tuple(state)), is_observed, transposes=True, joins_tracks=can_join
        )

    def scan_rows(self, episode_id: str, rows: range | None = None, fields: Mapping[str, Any] = {}) -> Scan:
        """The episode in these rows, or in all. `fields` are those that its container holds besides the columns."""
        values = {name: self.columns[name].read(rows) for name in self.numbers}
        texts = {name: [as_text(text) for text in self.columns[name].read(rows)] for name in self.texts}
        tracks = {name: self._track(name, rows, frame) for name, frame in self.tracks.items()}
        return self.scan(episode_id, values, tracks, texts, {**fields, **self.fields})

    def observe_action(self, scan: Scan, rows: range | None = None) -> None:
        """Keep the action's columns as sensors too, where the action is made from what was observed."""
        for name in filter(self.is_observed, self.action):
            scan.observations[sensor_name(name)] = self.columns[name].read(rows)

    def _track(self, name: str, rows: range | None, frame: FrameType) -> Track:
        column: Any = self.columns[name]
        rows = range(len(column)) if rows is None else rows
        track = column.track(rows, *frame)
        if self.swaps_encoded_images and frame[1] == "uint8" and column.first_image:
            track = replace(track, swapped=not is_marked_rgb(column.first_image))
        return column.followed_by(track, rows, self.columns[self.following[name]]) if name in self.following else track


def stored_type(column: ArrayColumn) -> Stored:
    """One step of an array. Of JPEGs and PNGs, that is the decoded frame."""
    if len(column.shape) <= 2 and column.first_image:
        shape, dtype = image_type(column.first_image)
        return Stored(shape, np.dtype(dtype), "picture")
    return Stored(column.shape[1:], column.dtype)


def read_field(column: ArrayColumn, name: str) -> Any:
    """A constant's value, or None where it is too large to be a field."""
    is_coded = len(column.shape) == 1 and column.dtype.kind in "iu" and instruction_names([name])
    if is_coded and (texts := texts_from_codes(column.read()[None])):
        return texts[0]
    return column.load(range(len(column))) if math.prod(column.shape) <= MAX_FIELD_VALUES else None


def _may_have_steps(column: ArrayColumn) -> bool:
    """Whether each row holds numbers, one text or an encoded image."""
    if not column.shape or column.dtype.kind in "fiub":
        return bool(column.shape)
    return (column.dtype.kind in "SUOT" and math.prod(column.shape[1:]) == 1) or bool(column.first_image)
