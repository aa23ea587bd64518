"""Cameras that are missing, damaged, black or frozen."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from ...support.errors import DatasetError
from ..dataset import Dataset
from ..decoding.stream import ObservationStream
from ..episode import Episode
from ..index.schema import arms_by_name
from ..storage.tracks import Track
from ..storage.video import VideoTrack
from .findings import Finding
from .motion import FEWEST_STEPS, Column, Motion, runs

_THUMBNAIL = (60, 80)
# Grey levels in a thumbnail: the brightest of a black frame; less than a live sensor's noise; and what a video's
# keyframes change in a frozen picture. A live but still scene changes as little, so frames must also often repeat.
_BLACK, _NOISE, _KEYFRAME_NOISE = 16, 2, 24
_REPEATS = 0.25
_MOVED = 0.1  # of the robot's range


def absent_cameras(dataset: Dataset) -> Iterator[Finding]:
    for name, why in dataset.absent_cameras.items():
        folder = Path(why.rpartition(": ")[0]).parent
        if dataset.cameras and name not in dataset.cameras and not folder.exists():
            yield Finding("declared_camera", f"the camera {name} is declared, but has no files: there is no {folder}")
        else:
            yield Finding("missing_camera", why)


def frames(episode: Episode, motion: Motion, cameras: Sequence[str]) -> Iterator[Finding]:
    """Decode every frame, since damage inside one shows no sooner."""
    steps = range(len(episode) + episode.has_final_observation)
    watches = [_Watch(camera, episode.track(camera), len(steps)) for camera in cameras]
    with closing(ObservationStream(((episode, step) for step in steps), cameras, _THUMBNAIL)) as stream:
        for step in steps:
            try:
                observation = next(stream)
            except DatasetError:  # it names only the first camera that failed
                for watch in watches:
                    watch.read_alone(step)
            else:
                for watch in watches:
                    watch.see(step, observation[watch.camera])
    for watch in watches:
        yield from watch.findings(motion)


class _Watch:
    """What one camera shows through one episode."""

    def __init__(self, camera: str, track: Track, steps: int) -> None:
        self.camera, self._track = camera, track
        self._tolerance = _KEYFRAME_NOISE if isinstance(track, VideoTrack) else _NOISE
        self._errors: dict[int, str] = {}
        self._is_black, self._is_blank, self._is_still, self._is_repeat = np.zeros((4, steps), bool)
        self._previous: np.ndarray | None = None
        self._anchor: np.ndarray | None = None  # the last frame that differed, so that slow change adds up

    def read_alone(self, step: int) -> None:
        try:
            self.see(step, self._track.read([step], _THUMBNAIL)[0])
        except DatasetError as error:
            self._errors[step] = str(error)

    def see(self, step: int, thumbnail: np.ndarray) -> None:
        frame = thumbnail.astype(np.int16)
        self._is_black[step] = thumbnail.max() <= _BLACK
        is_one_colour = _alike(frame[0], frame[0, 0], _NOISE) and _alike(frame[1:], frame[0], _NOISE)
        self._is_blank[step] = self._is_black[step] or is_one_colour
        if not self._is_blank[step] and _alike(frame, self._anchor, self._tolerance):
            self._is_still[step], self._is_repeat[step] = True, _alike(frame, self._previous, _NOISE)
        else:
            self._anchor = frame
        self._previous = frame

    def findings(self, motion: Motion) -> Iterator[Finding]:
        steps = len(self._is_blank)
        if bad := list(self._errors):
            message = f"{len(bad)} of {steps} frames of {self.camera} cannot be decoded: {self._errors[bad[0]]}"
            yield Finding("bad_frame", message, motion.id, bad[0], bad[-1])
        for first, last in runs(self._is_blank):
            look = "black" if self._is_black[first] else "one flat colour"
            yield Finding("black_camera", f"{self.camera} is {look}", motion.id, first, last)
        for second, last in runs(self._is_still):
            count = last - second + 2
            if count < FEWEST_STEPS or self._is_repeat[second : last + 1].mean() < _REPEATS:
                continue
            if count == steps:
                yield Finding("frozen_camera", f"{self.camera} shows one frame throughout", motion.id, 0, last)
            elif _carrier(self.camera, motion.pose).distance_from_start(slice(second - 1, last + 1)).max() > _MOVED:
                message = f"{self.camera} shows one frame for {count} steps, while the {motion.pose.name} changes"
                yield Finding("frozen_camera", message, motion.id, second - 1, last)


def _carrier(camera: str, pose: Column) -> Column:
    """The joints whose motion a camera must see. One on the left wrist may well miss the right arm's."""
    for side, joints in arms_by_name(list(pose.joints)).items():
        if side in camera.lower():
            return Column(pose.name, [pose.joints[joint] for joint in joints], pose.values[:, joints])
    return pose


def _alike(one: np.ndarray, other: np.ndarray | None, tolerance: int) -> bool:
    return other is not None and bool(np.abs(one - other).max() <= tolerance)
