"""A set's declared cameras as tracks, and which frame of a video belongs to which row."""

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
from ...schema.roles import all_camera_names
from ...schema.scan import Scan
from .listings import Clip, Listing
from .metadata import Metadata, is_of_camera
from .rows import DataFile, Rows, count_of

if TYPE_CHECKING:
    from ....frames.video_reader import VideoReader

_LARGEST_DEPTH_CODE = 4095
_TOLERANCE = 1 / 3  # of a frame's duration; any further off, and the neighbouring frame is nearly as likely


class QuantizedDepthTrack(VideoTrack):
    """lerobot's depth video, whose 12-bit codes become millimetres. `key` is [least, greatest, shift, is_log]."""

    def picture(self, reader: "VideoReader", size: Size | None) -> np.ndarray:
        return _millimetres(self.key).take(reader.first_plane(), mode="clip")


class Cameras:
    """Makes the tracks of one episode after another."""

    def __init__(self, meta: Metadata) -> None:
        self._meta = meta
        aliases = {entry.get("original_key"): name for name, entry in meta.modality.get("video", {}).items()}
        self.marked_as_depth = {key for key in meta.features if meta.details(key).get("is_depth_map")}
        names = all_camera_names({key: "uint16" if key in self.marked_as_depth else "uint8" for key in meta.cameras})
        self.names = {key: aliases.get(key, names[key]) for key in meta.cameras}
        self._video = lru_cache(maxsize=2 * len(meta.cameras))(self._open_video)

    def unrecorded(self) -> list[str]:
        """The cameras without a folder, not even an empty one."""
        folders = {name.rpartition("/")[0] for name in self._meta.tree.files + self._meta.tree.empty_folders}
        return [name for key, name in self.names.items() if not any(is_of_camera(folder, key) for folder in folders)]

    def describe(self, scan: Scan, listing: Listing) -> None:
        """Tell a scan which of the declared cameras are depth, and why it lacks those that it does."""
        for key, name in self.names.items():
            if isinstance(scan.cameras.get(name), QuantizedDepthTrack):
                scan.assumed.append(f"{name} is given in millimetres, decoded from its 12-bit video as lerobot does")
            elif name not in scan.cameras and name not in scan.arrays:
                path = self._meta.tree.path(listing.clips[key].file)
                scan.absent_cameras[name] = f"{path}: the video of the camera {name} is missing"
            if key in self.marked_as_depth:
                scan.depth_cameras.append(name)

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
            frames = _frames_for_rows(seconds, duration, clip, count_of(rows), timestamps)
        return type(whole).inside(whole.file, whole.shape, whole.places[frames], whole.key, dtype=whole.dtype)

    def _open_video(self, key: str, name: str) -> tuple[Track, np.ndarray, float] | None:
        """The track of all frames, when each is shown, and for how long."""
        if not (file := self._meta.tree.confined(name)).exists:
            return None
        video, details = indexed_video(file), self._meta.details(key)
        track = VideoTrack.inside(file, (*video.size, 3), video.places)
        if video.bits > 8 and (video.is_gray or key in self.marked_as_depth):
            track = replace(track, shape=(*video.size, 1), dtype="uint16")
            if "depth_min" in details:
                scale = [details["depth_min"], details["depth_max"], details["shift"], details["use_log"]]
                track = QuantizedDepthTrack.inside(file, track.shape, video.places, json.dumps(scale), dtype="uint16")
        duration = float(np.median(np.diff(video.seconds[:100]))) if len(video.seconds) > 1 else 1e-3
        return track, video.seconds, duration


def _frames_for_rows(
    seconds: np.ndarray, duration: float, clip: Clip, rows: int, timestamps: np.ndarray | None
) -> slice | np.ndarray:
    """Each row's frame number in a video whose frames are shown at `seconds`, each for `duration`.

    Where the video or the clip has a frame for each row, clocks are ignored, since they drift and writers round
    them. Otherwise every row's timestamp must point clearly at a frame of its own.
    """
    has_times = not math.isnan(clip.start)
    has_frame_per_row = len(seconds) == clip.all_rows and clip.rows_before + rows <= len(seconds)
    if has_frame_per_row and (not has_times or abs(seconds[clip.rows_before] - clip.start) < 1.5 * duration):
        return slice(clip.rows_before, clip.rows_before + rows)
    if not has_times:
        raise ValueError(f"it has {len(seconds)} frames for {clip.all_rows} rows, and meta/episodes gives no times")
    first, end, limit = seconds.searchsorted(np.array([clip.start, clip.end, clip.next_start]) - duration / 2).tolist()
    if end < first + rows <= limit:  # lerobot never looks at the stated end
        end = first + rows
    shown = seconds[first:end] - clip.start
    if len(shown) and abs(shown[0]) > _TOLERANCE * duration:
        raise ValueError(f"the episode starts at {clip.start} s, which lies between two frames")
    if len(shown) == rows:
        return slice(first, end)
    if len(shown) > rows and timestamps is not None:
        nearest = np.searchsorted(shown, timestamps.reshape(rows) - duration / 2).clip(max=len(shown) - 1)
        is_clear = np.abs(shown[nearest] - timestamps.reshape(rows)) <= _TOLERANCE * duration
        if is_clear.all() and (np.diff(nearest) > 0).all():
            return first + nearest
    raise ValueError(
        f"it has {len(shown)} frames for {rows} rows, and the timestamps do not tell which belong together"
    )


@lru_cache(maxsize=16)
def _millimetres(scale: str) -> np.ndarray:
    """The depth that each code stands for. Codes are evenly spaced in metres, or in the log of metres plus a shift."""
    least, greatest, shift, is_log = json.loads(scale)
    low, high = (math.log(least + shift), math.log(greatest + shift)) if is_log else (least, greatest)
    # In single precision and in lerobot's order, so that halves round as they do there.
    spaced = np.arange(_LARGEST_DEPTH_CODE + 1, dtype=np.float32) * ((high - low) / _LARGEST_DEPTH_CODE) + low
    metres = np.exp(spaced.astype(float)).astype(np.float32) - shift if is_log else spaced
    return np.rint(metres.clip(least, greatest) * 1000).clip(0, 65535).astype(np.uint16)
