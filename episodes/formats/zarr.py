"""Zarr replay buffers, as Diffusion Policy, UMI and DP3 write them: episodes end to end, in a folder or a zip."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...support.errors import DatasetError, listed
from ..containers.zarr import ZarrArray, ZarrStore, find_stores, holds_pixels
from ..files import FileTree, reading
from .columns import action_columns, bare_observation, is_sensor, joined_names, state_columns
from .fields import MAX_FIELD_VALUES, stored_rate
from .reader import MAX_EPISODES, ColumnKeys, Damage, Part, Reader, Scan, attempt
from .table import Table, numeric_names, read_field
from .zarr_videos import EpisodeVideos, timestamp_rate

_ENDS = "meta/episode_ends"
_STATES = ("agent_pos", "robot_eef_pose")  # of DP3, and of Diffusion Policy's real robot
_ROBOT_SENSOR = re.compile(r"agent_pos|robot\d*_(?!demo_).*")  # UMI's `robot0_demo_end_pose` tells the future
_UMI_PARTS = ("eef_pos", "eef_rot_axis_angle", "gripper_width")
_UMI_FPS = 59.94


class Zarr(Reader):
    name = "zarr"
    scans_in_workers = True

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self._store_name, *others = find_stores(tree, _ENDS)
        if others:
            raise DatasetError(
                f"{tree.root} holds several recordings; open one of them: {listed([self._store_name, *others])}"
            )
        self._videos = EpisodeVideos(tree, self._store_name)
        store = self._store()
        with reading(store.path):
            ends = store.array(_ENDS)
            if len(ends.shape) != 1 or ends.dtype.kind not in "iu" or len(ends) > MAX_EPISODES:
                raise ValueError(f"{_ENDS} must be a list of at most {MAX_EPISODES} whole numbers")
            self._count, columns = len(ends), store.arrays("data")
            numeric = numeric_names(columns)
            poses = _umi_poses(numeric)
            self._action = poses if poses and not keys.action and "action" not in numeric else []
            self._action = self._action or action_columns(numeric, keys.action)
            self._state = state_columns(numeric, keys.state) or _usual_state(numeric) or poses
        self._is_umi = self._action == poses
        if self._is_umi:
            self.usual_fps = _UMI_FPS
            self.assumed = ["no action is stored, so each step's pose and gripper width is its action, as UMI has it"]
        self._files = [*store.files, *self._videos.files]

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        return [""] if find_stores(tree, _ENDS) else []

    @classmethod
    def claims(cls, folder: str, file: str) -> bool:
        return False  # no other format would take a store's files

    def parts(self) -> list[Part]:
        return [Part(self._store_name or ".", [str(number) for number in range(self._count)], self._files)]

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        store = self._store()
        store.check_chunks(ends := store.array(_ENDS), range(len(ends)), is_vital=True)
        bounds = [0, *ends.read().tolist()]
        if (np.diff(bounds) < 0).any():
            raise ValueError(f"{_ENDS} does not rise: it is corrupt")
        columns = store.arrays("data")
        table = Table(columns, self._action, self._state, _is_observed, is_per_step=lambda name: True)
        for name, (shape, dtype) in table.cameras.items():
            if dtype != "uint8" and shape[2] == 3 and _starts_with_pixels(columns[name]):
                table.cameras[name] = shape, "uint8"  # Diffusion Policy's Push-T keeps them as floats
        facts = {name: array for name, array in store.arrays("meta").items() if f"meta/{name}" != _ENDS}
        per_episode = {name: array.read() for name, array in facts.items() if _is_per_episode(array, self._count)}
        table.fields |= store.attributes() | {n: read_field(a, n) for n, a in facts.items() if n not in per_episode}
        for number, episode_id in enumerate(part.ids):
            rows, fields = range(*bounds[number : number + 2]), {name: v[number] for name, v in per_episode.items()}
            scan = attempt(episode_id, self.where(part, episode_id), self._scan, store, table, number, rows, fields)
            if isinstance(scan, Scan) and table.steps > bounds[-1]:
                scan.left_out.append(f"{self._action[0]}, from row {bounds[-1]} on, after the last episode's end,")
            yield scan

    def _scan(self, store: ZarrStore, table: Table, number: int, rows: range, fields: dict[str, Any]) -> Scan:
        vital = {*self._action, *(name for name, (_, dtype) in table.cameras.items() if dtype == "uint8")}
        assumed = []
        for name in (*table.numbers, *table.cameras, *table.arrays):
            if rows.stop > len(column := table.columns[name]):
                raise ValueError(f"it ends at row {rows.stop}, but {name} has only {len(column)} rows")
            if not store.check_chunks(column, rows, name in vital):
                assumed.append(f"the chunks of {name} that are not stored hold only its fill value")
        scan = table.scan(str(number), rows, fields)
        scan.assumed += assumed
        scan.fps = stored_rate(table.fields) or timestamp_rate(scan.labels.get("timestamp"))
        if self._is_umi:
            table.observe_action(scan, rows)
            scan.action_names = joined_names({name: table.columns[name].shape[1:] for name in self._action})
            scan.state_names = scan.action_names if self._state == self._action else None
        self._videos.add_cameras(scan, len(rows))
        return scan

    def _store(self) -> ZarrStore:
        return ZarrStore(self.tree, self._store_name, _ENDS)


def _is_observed(name: str) -> bool:
    return is_sensor(name) or bool(_ROBOT_SENSOR.fullmatch(name))


def _usual_state(columns: list[str]) -> list[str]:
    return bare_observation(columns) or [name for name in _STATES if name in columns][:1]


def _umi_poses(columns: list[str]) -> list[str]:
    names = (f"robot{number}_{part}" for number in range(len(columns)) for part in _UMI_PARTS)
    return [name for name in names if name in columns] if f"robot0_{_UMI_PARTS[1]}" in columns else []


def _starts_with_pixels(array: ZarrArray) -> bool:
    """Whether floats stand for 8-bit colours. Floats from 0 to 1, and those of a black picture, do not show it."""
    first = array.load(range(min(array.chunk_rows, len(array))))
    return array.dtype.kind == "f" and bool(first.max(initial=0) > 1) and holds_pixels(first)


def _is_per_episode(array: ZarrArray, episodes: int) -> bool:
    return array.shape[:1] == (episodes,) and math.prod(array.shape[1:]) <= MAX_FIELD_VALUES
