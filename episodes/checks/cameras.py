"""Cameras that are missing, damaged, black or frozen."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from ...support.arguments import name_list
from ...support.errors import DatasetError
from ...support.executors import map_on_ray
from ...support.terminal import counted
from ..containers.decoders import Decoders
from ..containers.tracks import Track
from ..containers.video import VideoTrack
from ..dataset import Dataset
from ..decoding.stream import ObservationStream
from ..episode import Episode
from ..index.shapes import arms_by_name
from .findings import Finding, is_shared
from .motion import FEWEST_STEPS, Motion, Reference, runs

_THUMBNAIL = (60, 80)
# Grey levels in a thumbnail: the brightest of a black frame; less than a live sensor's noise; and what a video's
# keyframes change in a frozen picture. A live but still scene changes as little, so frames must also often repeat.
_BLACK, _NOISE, _KEYFRAME_NOISE = 16, 2, 24
_FRAMES_AT_ONCE = 64
_REPEATS = 0.25
_MOVED = 0.1  # of the robot's range


class CameraChecks:
    """The checks on a dataset's cameras. Only the frames of `chosen`, by default all, are decoded."""

    def __init__(self, dataset: Dataset, chosen: Sequence[str] | None, reference: Reference) -> None:
        self._dataset, self._reference = dataset, reference
        self._lacking = {name: dict.fromkeys(dataset.episodes_without(name)) for name in dataset.absent_cameras}
        stored = [*dataset.cameras, *dataset.depth_cameras]
        self.names = [name for name in stored if len(self._lacking.get(name, ())) < len(dataset)]
        self._chosen = self.names if chosen is None else dataset.choose_cameras(name_list("cameras", chosen))
        self.unchecked = [name for name in self.names if name not in self._chosen]
        self.decoded = 0
        self._blank: Counter[str] = Counter()  # by camera, the episodes in which it is so throughout
        self._frozen: Counter[str] = Counter()

    @property
    def dead(self) -> list[str]:
        """Cameras that have no files, or are blank in every frame."""
        missing = [name for name in self._lacking if name not in self.names and not self._is_only_declared(name)]
        return missing + [name for name, count in self._blank.items() if count == len(self._dataset)]

    @property
    def empty(self) -> list[str]:
        """The dead cameras, and those that are blank or frozen throughout most episodes."""
        counts, episodes = self._blank + self._frozen, len(self._dataset)
        mostly = [name for name, count in counts.items() if count == episodes or is_shared(count, episodes)]
        return list(dict.fromkeys([*self.dead, *mostly]))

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

    def watches(self, executor: str) -> Generator[list["_Watch"], None, None]:
        """What the cameras show in each episode in turn."""
        episodes = ((each, self._cameras_of(each)) for each in self._dataset)
        if executor == "local" or not self._chosen:
            yield from (_watch(episode, cameras) if cameras else [] for episode, cameras in episodes)
            return
        work = [({name: each.track(name) for name in cameras}, _frame_count(each)) for each, cameras in episodes]
        early, turn = {}, 0
        with closing(map_on_ray(_watch_tracks, work, lambda found: any(watch.errors for watch in found))) as results:
            for position, found in results:
                early[position] = found
                while turn in early:
                    yield early.pop(turn)
                    turn += 1

    def of_episode(self, motion: Motion, watches: Sequence["_Watch"]) -> list[Finding]:
        findings: list[Finding] = []
        for watch in watches:
            self.decoded += len(watch.is_blank)
            frozen = watch.frozen_runs(self._pose_seen(watch.camera, motion))
            findings += watch.findings(motion, frozen)
            self._blank.update([watch.camera] if watch.is_blank.all() else [])
            self._frozen.update([watch.camera] if frozen == [(0, len(watch.is_blank) - 1)] else [])
        return findings

    def _cameras_of(self, episode: Episode) -> list[str]:
        return [name for name in self._chosen if episode.id not in self._lacking.get(name, ())]

    def _pose_seen(self, camera: str, motion: Motion) -> np.ndarray:
        """The joints whose motion a camera must see, in shares of their range. A left one may miss the right arm."""
        pose, usual = motion.pose, self._reference.usual[motion.pose.column]
        is_seen = ~(usual.is_rate | usual.is_gripper)  # fingers are small, and often hidden
        for side, joints in arms_by_name(list(pose.names)).items():
            if side in camera.lower():
                is_seen &= np.isin(range(len(is_seen)), joints)
        if not motion.state:  # what it is told to do is all there is to go by
            is_seen |= usual.is_rate
        return pose.values / usual.scales(pose) * is_seen

    def _is_only_declared(self, name: str) -> bool:
        return bool(self.names) and name in self._dataset.unrecorded_cameras


def _watch(episode: Episode, cameras: Sequence[str]) -> list["_Watch"]:
    """Decode every frame, since damage inside one shows no sooner."""
    steps = range(_frame_count(episode))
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
    return watches


def _watch_tracks(work: tuple[dict[str, Track], int]) -> list["_Watch"]:
    """The same on one core of a cluster. It takes tracks, since an episode would need the index there."""
    tracks, steps = work
    watches = [_Watch(camera, track, steps) for camera, track in tracks.items()]
    for watch in watches:
        watch.read_all()
    return watches


def _frame_count(episode: Episode) -> int:
    return len(episode) + episode.has_final_observation


class _Watch:
    """What one camera shows through one episode."""

    def __init__(self, camera: str, track: Track, steps: int) -> None:
        self.camera, self._track = camera, track
        self._tolerance = _KEYFRAME_NOISE if isinstance(track, VideoTrack) else _NOISE
        self._decoders = Decoders(1)
        self.errors: dict[int, str] = {}
        self._is_black, self.is_blank, self._is_still, self._is_repeat = np.zeros((4, steps), bool)
        self._previous: np.ndarray | None = None
        self._anchor: np.ndarray | None = None  # the last frame that differed, so that slow change adds up

    def read_all(self) -> None:
        for start in range(0, len(self.is_blank), _FRAMES_AT_ONCE):
            steps = range(len(self.is_blank))[start : start + _FRAMES_AT_ONCE]
            try:
                for step, frame in zip(steps, self._track.read(steps, _THUMBNAIL, None, self._decoders), strict=True):
                    self.see(step, frame)
            except DatasetError:
                for step in steps:
                    self.read_alone(step)
        self._decoders.close()
        self._previous = self._anchor = None

    def read_alone(self, step: int) -> None:
        try:
            self.see(step, self._track.read([step], _THUMBNAIL, decoders=self._decoders)[0])
        except DatasetError as error:
            self.errors[step] = str(error)

    def see(self, step: int, thumbnail: np.ndarray) -> None:
        if thumbnail.dtype != np.uint8:  # a depth image has no grey levels to judge by
            return
        frame = thumbnail.astype(np.int16)
        self._is_black[step] = thumbnail.max() <= _BLACK
        is_one_colour = _alike(frame[0], frame[0, 0], _NOISE) and _alike(frame[1:], frame[0], _NOISE)
        self.is_blank[step] = self._is_black[step] or is_one_colour
        if not self.is_blank[step] and _alike(frame, self._anchor, self._tolerance):
            self._is_still[step], self._is_repeat[step] = True, _alike(frame, self._previous, _NOISE)
        else:
            self._anchor = frame
        self._previous = frame

    def frozen_runs(self, pose: np.ndarray) -> list[tuple[int, int]]:
        """The first and last step of each stretch of one frame that lasts throughout, or in which the robot moves."""
        found = []
        for second, last in runs(self._is_still):
            first, count = second - 1, last - second + 2
            if count >= FEWEST_STEPS and self._is_repeat[second : last + 1].mean() >= _REPEATS:
                has_moved = np.abs(pose[first : last + 1] - pose[first]).max() > _MOVED
                found += [(first, last)] if has_moved or count == len(self.is_blank) else []
        return found

    def findings(self, motion: Motion, frozen: Sequence[tuple[int, int]]) -> Iterator[Finding]:
        """At most one of each kind, from its first step to its last."""
        steps, finding = len(self.is_blank), partial(Finding, episode=motion.id, camera=self.camera)
        if bad := list(self.errors):
            message = f"{len(bad)} of {steps} frames of {self.camera} cannot be decoded: {self.errors[bad[0]]}"
            yield finding("bad_frame", message, step=bad[0], last_step=bad[-1])
        if blank := list(runs(self.is_blank)):
            text = f"{self.camera} is {'black' if self._is_black[blank[0][0]] else 'one flat colour'}"
            extent = "throughout: it is a placeholder, or was off" if self.is_blank.all() else "for some steps"
            message = text if self.is_blank.all() else f"{text} {_extent(blank)}"
            yield finding("black_camera", message, step=blank[0][0], last_step=blank[-1][1], pattern=f"{text} {extent}")
        if frozen:
            message = f"{self.camera} shows one frame {_extent(frozen)}, while the {motion.pose.column} changes"
            pattern = f"{self.camera} freezes while the {motion.pose.column} changes"
            if frozen[0] == (0, steps - 1):
                message = pattern = f"{self.camera} shows one frame throughout"
            yield finding("frozen_camera", message, step=frozen[0][0], last_step=frozen[-1][1], pattern=pattern)


def _extent(stretches: Sequence[tuple[int, int]]) -> str:
    steps = counted(sum(last - first + 1 for first, last in stretches), "step")
    return f"for {steps}" if len(stretches) == 1 else f"{len(stretches)} times, for {steps} in all"


def _alike(one: np.ndarray, other: np.ndarray | None, tolerance: int) -> bool:
    return other is not None and bool(np.abs(one - other).max() <= tolerance)
