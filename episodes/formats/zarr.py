"""Zarr replay buffers, as Diffusion Policy, UMI and DP3 write them: episodes end to end, in a folder or a zip."""

import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...support.errors import DatasetError, listed
from ..containers.video import VideoTrack, indexed_video
from ..containers.zarr import ZarrArray, ZarrStore, find_stores, holds_pixels
from ..files import FileTree, natural_order, reading
from ..schema.roles import ColumnKeys, choose_columns, is_sensor, joined_names
from ..schema.scan import MAX_FIELD_VALUES, Scan, measured_rate
from ..schema.table import Table, read_field, stored_type
from .reader import MAX_EPISODES, Damage, Part, Reader, attempt

_ENDS = "meta/episode_ends"
_REAL_STATE = "robot_eef_pose"  # of Diffusion Policy's real robot
_ROBOT_SENSOR = re.compile(r"robot\d*_(?!demo_).*")  # UMI's `robot0_demo_end_pose` tells the future
_UMI_PARTS = ("eef_pos", "eef_rot_axis_angle", "gripper_width")
_UMI_FPS = 59.94
_BUFFER = "replay_buffer.zarr"
_MOST_REPEATS = 10  # of the last frame, as in Diffusion Policy's converter: filming stops a little before the rows do
_TOLERANCE_S = 1e-3


class Zarr(Reader):
    name = "zarr"

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self._store_name, *others = find_stores(tree, _ENDS)
        if others:
            raise DatasetError(
                f"{tree.root} holds several recordings; open one of them: {listed([self._store_name, *others])}"
            )
        self._videos = _EpisodeVideos(tree, self._store_name)
        store = self._store()
        with reading(store.path):
            ends = store.array(_ENDS)
            if len(ends.shape) != 1 or ends.dtype.kind not in "iu" or len(ends) > MAX_EPISODES:
                raise ValueError(f"{_ENDS} must be a list of at most {MAX_EPISODES} whole numbers")
            self._count, columns = len(ends), store.arrays("data")
            poses = _umi_poses(list(columns))
            named = keys._replace(action=keys.action or (() if "action" in columns else tuple(poses)))
            stored = {name: stored_type(array) for name, array in columns.items() if array.shape}
            self._action, self._state = choose_columns(stored, named, _is_observed)
            self._state = self._state or ([_REAL_STATE] if _REAL_STATE in columns else poses)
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
        columns, keys = store.arrays("data"), ColumnKeys(tuple(self._action), tuple(self._state))
        table = Table(columns, keys, _is_observed, is_per_step=lambda name: True)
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
        for name in (*table.numbers, *table.tracks):
            if rows.stop > len(column := table.columns[name]):
                raise ValueError(f"it ends at row {rows.stop}, but {name} has only {len(column)} rows")
            if not store.check_chunks(column, rows, name in vital):
                assumed.append(f"the chunks of {name} that are not stored hold only its fill value")
        scan = table.scan_rows(str(number), rows, fields)
        scan.assumed += assumed
        scan.fps = scan.fps or measured_rate(scan.labels)
        if self._is_umi:
            table.observe_action(scan, rows)
            scan.action_names = joined_names({name: table.columns[name].shape[1:] for name in self._action})
            scan.state_names = scan.action_names if self._state == self._action else None
        self._videos.add_cameras(scan, len(rows))
        return scan

    def _store(self) -> ZarrStore:
        return ZarrStore(self.tree, self._store_name, _ENDS)


class _EpisodeVideos:
    """The videos beside Diffusion Policy's real-robot buffer, `videos/EPISODE/CAMERA.mp4`, faster than the rows."""

    def __init__(self, tree: FileTree, store_name: str) -> None:
        self._tree, self._folder = tree, posixpath.normpath(posixpath.join(store_name, "../videos"))
        videos, is_buffer = tree.path(self._folder), (posixpath.basename(store_name) or tree.name).startswith(_BUFFER)
        has_videos = is_buffer and tree.storage.is_folder(videos)
        found = FileTree.walk(videos, tree.storage).with_suffix(".mp4") if has_videos else []
        self._videos = {posixpath.split(posixpath.splitext(name)[0]): name for name in found}
        self._cameras = sorted({camera for episode, camera in self._videos if episode.isdigit()}, key=natural_order)
        self.files = [f"{self._folder}/{name}" for name in self._videos.values()]

    def add_cameras(self, scan: Scan, steps: int) -> None:
        """Give each of a scan's steps the first frame at or after its time."""
        for camera in self._cameras:
            name, file = f"camera_{camera}", self._videos.get((scan.id, camera))
            source = self._tree.file(f"{self._folder}/{file or f'{scan.id}/{camera}.mp4'}")
            if name in scan.cameras:
                continue
            if file is None:
                scan.absent_cameras[name] = f"{source}: the file is missing"
                continue
            seconds, video = indexed_video(source).seconds, VideoTrack.whole(source)
            if scan.fps:
                frames = np.searchsorted(seconds, np.arange(steps) / scan.fps - _TOLERANCE_S)
            else:
                frames = np.arange(steps) * max(1, round(len(seconds) / steps))
                scan.assumed.append("the videos span their episodes, since the rows have no timestamps")
            if (beyond := int((frames >= len(seconds)).sum())) > _MOST_REPEATS:
                raise ValueError(f"{source} is cut off: it ends {beyond} steps before the episode does")
            if beyond:
                scan.assumed.append("a video that ends a few steps early repeats its last frame")
            scan.cameras[name] = replace(video, places=video.places[frames.clip(max=len(seconds) - 1)])


def _is_observed(name: str) -> bool:
    return is_sensor(name) or bool(_ROBOT_SENSOR.fullmatch(name))


def _umi_poses(columns: list[str]) -> list[str]:
    names = (f"robot{number}_{part}" for number in range(len(columns)) for part in _UMI_PARTS)
    return [name for name in names if name in columns] if f"robot0_{_UMI_PARTS[1]}" in columns else []


def _starts_with_pixels(array: ZarrArray) -> bool:
    """Whether floats stand for 8-bit colours. Floats from 0 to 1, and those of a black picture, do not show it."""
    first = array.load(range(min(array.chunk_rows, len(array))))
    return array.dtype.kind == "f" and bool(first.max(initial=0) > 1) and holds_pixels(first)


def _is_per_episode(array: ZarrArray, episodes: int) -> bool:
    return array.shape[:1] == (episodes,) and math.prod(array.shape[1:]) <= MAX_FIELD_VALUES
