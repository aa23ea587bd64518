"""Cameras that are missing, damaged, black or frozen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from ...support.errors import DatasetError
from ..containers.decoders import Decoders
from ..containers.tracks import Track
from ..containers.video import VideoTrack
from ..dataset import Dataset
from ..decoding.stream import ObservationStream
from ..episode import Episode
from ..index.shapes import arms_by_name
from .findings import Finding, is_shared
from .motion import FEWEST_STEPS, Joints, Motion, runs

_THUMBNAIL = (60, 80)
# Grey levels in a thumbnail: the brightest of a black frame; less than a live sensor's noise; and what a video's
# keyframes change in a frozen picture. A live but still scene changes as little, so frames must also often repeat.
_BLACK, _NOISE, _KEYFRAME_NOISE = 16, 2, 24
_REPEATS = 0.25
_MOVED = 0.1  # of the robot's range


class CameraChecks:
    """The checks on a dataset's cameras. Only the frames of `chosen`, by default all, are decoded."""

    def __init__(self, dataset: Dataset, chosen: Sequence[str] | None) -> None:
        self._dataset = dataset
        self._lacking = {name: dict.fromkeys(dataset.episodes_without(name)) for name in dataset.absent_cameras}
        stored = [*dataset.cameras, *dataset.depth_cameras]
        self.names = [name for name in stored if len(self._lacking.get(name, ())) < len(dataset)]
        self._chosen = self.names if chosen is None else dataset.choose_cameras(chosen)
        self.unchecked = [name for name in self.names if name not in self._chosen]
        self.decoded = 0
        self._shows_nothing: Counter[str] = Counter()

    @property
    def empty(self) -> list[str]:
        """Cameras that have no files, or have shown nothing in most episodes."""
        count = len(self._dataset)
        missing = [name for name in self._lacking if name not in self.names and not self._is_only_declared(name)]
        return missing + [name for name, n in self._shows_nothing.items() if n == count or is_shared(n, count)]

    def absent(self) -> Iterator[Finding]:
        for name, why in self._dataset.absent_cameras.items():
            if self._is_only_declared(name):
                message = f"the metadata lists the camera {name}, which has no video folder"
                yield Finding("declared_camera", message, camera=name)
            elif name in self.names:
                message = f"the video of the camera {name} is missing"
                yield from (Finding("missing_camera", message, episode, camera=name) for episode in self._lacking[name])
            else:
                yield Finding("missing_camera", why, camera=name)

    def of_episode(self, episode: Episode, motion: Motion) -> list[Finding]:
        cameras = [name for name in self._chosen if episode.id not in self._lacking.get(name, ())]
        steps = len(episode) + episode.has_final_observation
        self.decoded += len(cameras) * steps
        findings = list(_watch(episode, motion, cameras)) if cameras else []
        whole = (f for f in findings if f.kind != "bad_frame" and (f.step, f.last_step) == (0, steps - 1))
        self._shows_nothing.update(str(finding.camera) for finding in whole)
        return findings

    def _is_only_declared(self, name: str) -> bool:
        return bool(self.names) and name in self._dataset.unrecorded_cameras


def _watch(episode: Episode, motion: Motion, cameras: Sequence[str]) -> Iterator[Finding]:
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
        self._decoders = Decoders(1)
        self._errors: dict[int, str] = {}
        self._is_black, self._is_blank, self._is_still, self._is_repeat = np.zeros((4, steps), bool)
        self._previous: np.ndarray | None = None
        self._anchor: np.ndarray | None = None  # the last frame that differed, so that slow change adds up

    def read_alone(self, step: int) -> None:
        try:
            self.see(step, self._track.read([step], _THUMBNAIL, decoders=self._decoders)[0])
        except DatasetError as error:
            self._errors[step] = str(error)

    def see(self, step: int, thumbnail: np.ndarray) -> None:
        if thumbnail.dtype != np.uint8:  # a depth image has no grey levels to judge by
            return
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
        steps, finding = len(self._is_blank), partial(Finding, episode=motion.id, camera=self.camera)
        if bad := list(self._errors):
            message = f"{len(bad)} of {steps} frames of {self.camera} cannot be decoded: {self._errors[bad[0]]}"
            yield finding("bad_frame", message, step=bad[0], last_step=bad[-1])
        for first, last in runs(self._is_blank):
            message = f"{self.camera} is {'black' if self._is_black[first] else 'one flat colour'}"
            extent = "throughout: it is a placeholder, or was off" if last - first + 1 == steps else "for some steps"
            yield finding("black_camera", message, step=first, last_step=last, pattern=f"{message} {extent}")
        for second, last in runs(self._is_still):
            first, count = second - 1, last - second + 2
            if count < FEWEST_STEPS or self._is_repeat[second : last + 1].mean() < _REPEATS:
                continue
            if count == steps:
                message = pattern = f"{self.camera} shows one frame throughout"
            elif _carrier(self.camera, motion.pose).distance_from_start(slice(first, last + 1)).max() > _MOVED:
                message = f"{self.camera} shows one frame for {count} steps, while the {motion.pose.column} changes"
                pattern = f"{self.camera} freezes while the {motion.pose.column} changes"
            else:
                continue
            yield finding("frozen_camera", message, step=first, last_step=last, pattern=pattern)


def _carrier(camera: str, pose: Joints) -> Joints:
    """The joints whose motion a camera must see. One on the left wrist may well miss the right arm's."""
    for side, joints in arms_by_name(list(pose.names)).items():
        if side in camera.lower():
            return pose.only(joints)
    return pose


def _alike(one: np.ndarray, other: np.ndarray | None, tolerance: int) -> bool:
    return other is not None and bool(np.abs(one - other).max() <= tolerance)
