"""The videos beside Diffusion Policy's real-robot buffer: `videos/EPISODE/CAMERA.mp4`, faster than the rows."""

import posixpath
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from ..containers.video import VideoTrack, indexed_video
from ..files import FileTree, natural_order
from .reader import Scan

_BUFFER = "replay_buffer.zarr"
_MOST_REPEATS = 10  # of the last frame, as in Diffusion Policy's converter: filming stops a little before the rows do
_TOLERANCE_S = 1e-3


class EpisodeVideos:
    """The videos of the store `store_name`, if it has any."""

    def __init__(self, tree: FileTree, store_name: str) -> None:
        self._tree, self._folder = tree, posixpath.normpath(posixpath.join(store_name, "../videos"))
        videos = tree.path(self._folder)
        has_videos = (posixpath.basename(store_name) or tree.name).startswith(_BUFFER) and tree.storage.is_folder(
            videos
        )
        found = FileTree.walk(videos, tree.storage).with_suffix(".mp4") if has_videos else []
        self._videos = {(posixpath.dirname(name), PurePosixPath(name).stem): name for name in found}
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


def timestamp_rate(seconds: np.ndarray | None) -> float | None:
    """The rows a second that a column of times shows."""
    if seconds is None or seconds.dtype.kind != "f" or seconds.size != len(seconds) or len(seconds) < 2:
        return None
    step = float(np.median(np.diff(seconds.ravel())))
    return round(1 / step, 2) if 1e-3 <= step < 1 else None
