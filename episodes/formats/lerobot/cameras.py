"""A set's cameras and large columns as tracks. What each is follows from its stored type and its metadata."""

import json
import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ....frames.resize import Size
from ...containers.tracks import Track
from ...containers.video import VideoTrack, indexed_video
from ...files import reading
from ..columns import all_camera_names, camera_names, sensor_name
from ..kinds import frame_shape
from ..reader import Scan
from .listings import Listing
from .metadata import Metadata
from .pairing import frame_duration, frames_for_rows
from .paths import is_of_camera
from .rows import DataFile, Rows, count_of

if TYPE_CHECKING:
    from ....frames.video_reader import VideoReader

_LARGEST_DEPTH_CODE = 4095


class QuantizedDepthTrack(VideoTrack):
    """lerobot's depth video, whose 12-bit codes become millimetres. `key` is [least, greatest, shift, is_log]."""

    def picture(self, reader: "VideoReader", size: Size | None) -> np.ndarray:
        return _millimetres(self.key).take(reader.first_plane(), mode="clip")


class Cameras:
    """Makes the tracks of one episode after another."""

    def __init__(self, meta: Metadata) -> None:
        self._meta = meta
        aliases = {entry.get("original_key"): name for name, entry in meta.modality.get("video", {}).items()}
        self._marked_as_depth = {key for key in meta.features if meta.details(key).get("is_depth_map")}
        names = all_camera_names({key: "uint16" if key in self._marked_as_depth else "uint8" for key in meta.cameras})
        self.names = {key: aliases.get(key, names[key]) for key in meta.cameras}
        self._video = lru_cache(maxsize=2 * len(meta.cameras))(self._open_video)

    def unrecorded(self) -> list[str]:
        """The cameras without a folder, not even an empty one."""
        folders = {name.rpartition("/")[0] for name in self._meta.tree.files + self._meta.tree.empty_folders}
        return [name for key, name in self.names.items() if not any(is_of_camera(folder, key) for folder in folders)]

    def add_to(self, scan: Scan, listing: Listing, file: DataFile, rows: Rows, large: list[str]) -> None:
        """Give a scan the declared cameras, and the `large` columns."""
        for key, name in self.names.items():
            if track := self.track(key, listing, file, rows):
                scan.cameras[name] = track
                if isinstance(track, QuantizedDepthTrack):
                    scan.assumed.append(
                        f"{name} is given in millimetres, decoded from its 12-bit video as lerobot does"
                    )
            else:
                path = self._meta.tree.path(listing.clips[key].file)
                scan.absent_cameras[name] = f"{path}: the video of the camera {name} is missing"
            if key in self._marked_as_depth:
                scan.depth_cameras.append(name)
        for key in large:
            if (track := file.track(key, rows)) is None:
                scan.left_out.append(key)
            elif shape := self._depth_shape(key, track):
                name = camera_names([key])[key]
                scan.cameras[key if name in scan.cameras else name] = replace(track, shape=shape)
            else:
                scan.arrays[key if sensor_name(key) in scan.arrays else sensor_name(key)] = track

    def track(self, key: str, listing: Listing, file: DataFile, rows: Rows) -> Track | None:
        """A feature's track, whatever dtype is declared for it. None where its video is missing."""
        if key in file.images or key in file.large or key not in listing.clips:
            return file.track(key, rows)
        clip = listing.clips[key]
        if (opened := self._video(key, clip.file)) is None:
            return None
        whole, seconds, duration = opened
        timestamps = file.numbers("timestamp", rows) if "timestamp" in file.small else None
        with reading(f"{whole.path}, episode {listing.number}"):
            frames = frames_for_rows(seconds, duration, clip, count_of(rows), timestamps)
        return type(whole).inside(whole.file, whole.shape, whole.places[frames], whole.key, dtype=whole.dtype)

    def _depth_shape(self, key: str, track: Track) -> tuple[int, ...] | None:
        """The (H, W, 1) of a column of numbers that holds depth maps."""
        sizes = [track.shape[:2]] if key in self._marked_as_depth else []
        shape = frame_shape(track.shape, track.dtype, sizes)
        return shape if shape and shape[2] == 1 else None

    def _open_video(self, key: str, name: str) -> tuple[Track, np.ndarray, float] | None:
        """The track of all frames, when each is shown, and for how long."""
        if not (file := self._meta.tree.confined(name)).exists:
            return None
        video, details = indexed_video(file), self._meta.details(key)
        track = VideoTrack.inside(file, (*video.size, 3), video.places)
        if video.bits > 8 and (video.is_gray or key in self._marked_as_depth):
            track = replace(track, shape=(*video.size, 1), dtype="uint16")
            if "depth_min" in details:
                scale = [details["depth_min"], details["depth_max"], details["shift"], details["use_log"]]
                track = QuantizedDepthTrack.inside(file, track.shape, video.places, json.dumps(scale), dtype="uint16")
        return track, video.seconds, frame_duration(video.seconds)


@lru_cache(maxsize=16)
def _millimetres(scale: str) -> np.ndarray:
    """The depth that each code stands for. Codes are evenly spaced in metres, or in the log of metres plus a shift."""
    least, greatest, shift, is_log = json.loads(scale)
    low, high = (math.log(least + shift), math.log(greatest + shift)) if is_log else (least, greatest)
    # In single precision and in lerobot's order, so that halves round as they do there.
    spaced = np.arange(_LARGEST_DEPTH_CODE + 1, dtype=np.float32) * ((high - low) / _LARGEST_DEPTH_CODE) + low
    metres = np.exp(spaced.astype(float)).astype(np.float32) - shift if is_log else spaced
    return np.rint(metres.clip(least, greatest) * 1000).clip(0, 65535).astype(np.uint16)
