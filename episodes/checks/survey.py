"""Running every check over a recording, one episode at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from ...support.arguments import name_list
from ...support.errors import ConfigError, listed
from ...support.executors import Executor
from ...support.files import PathLike
from ...support.terminal import counted, progress
from ..dataset import Dataset
from ..formats.reader import Damage, DamageError, unfailing
from ..opening import SkipFor, open_dataset
from .cameras import CameraChecks
from .columns import clock_names, clocks, duplicates, failure, leaks, not_finite
from .findings import CheckResult, Finding, merged, ranked, shared_patterns
from .joints import ConstantJoints, idleness, jumps, stale_start
from .motion import FEWEST_STEPS, Motion, Reference
from .streams import stream_findings, stream_timing
from .tracking import Tracking


def check_recording(
    path: PathLike, cameras: Sequence[str] | None = None, split: str | None = None, **options: Any
) -> CheckResult:
    """Check a recording, by default all of its splits. `options` are those of `open_dataset`."""
    options["on_error"] = SkipFor([] if cameras is None else name_list("cameras", cameras))
    try:
        dataset = open_dataset(path, split="all" if split is None else split, **options)
    except DamageError as error:
        return CheckResult(_unreadable(error.damage), len(error.damage), ids=[damage.id for damage in error.damage])
    return check_dataset(dataset, cameras, executor=options.get("executor", "local"))


def check_dataset(dataset: Dataset, cameras: Sequence[str] | None = None, *, executor: str = "local") -> CheckResult:
    """Check the episodes of an open dataset. Every frame of `cameras`, by default all, is decoded.

    Each episode is judged beside a sample of the whole recording, so it has the same findings in every selection.
    With `executor="ray"`, the frames are decoded on the cluster that `ray.init` connected to.
    """
    executor = Executor(executor).name
    if not isinstance(dataset, Dataset):
        raise ConfigError(f"dataset must come from open_dataset, not be {dataset!r:.80}; check_recording takes a path")
    with unfailing(dataset.readers):
        return _checked(dataset, cameras, executor)


def _checked(dataset: Dataset, cameras: Sequence[str] | None, executor: str) -> CheckResult:
    reference = Reference(dataset)
    images, numbers = CameraChecks(dataset, cameras, reference), _NumberChecks(reference)
    of_numbers, of_images = [], list(images.absent())
    with closing(images.watches(executor)) as watches:
        for episode in progress(dataset, "Checking", "episode"):
            motion = Motion.of(dataset, episode)
            of_numbers += numbers.of_episode(motion)
            of_images += images.of_episode(motion, next(watches))
    found = [
        *_unreadable(dataset.skipped),
        *merged(of_images, shared_patterns(of_images, len(dataset)), len(dataset)),
        *merged(of_numbers, numbers.patterns, len(dataset)),
        *duplicates(dataset, reference, images.unchecked),
        *numbers.of_recording(),
    ]
    ids, empty = [*dataset.ids, *(damage.id for damage in dataset.skipped)], images.empty
    streams, camera_skew = stream_timing(dataset)
    return CheckResult(
        ranked(found),
        episodes=len(ids),
        steps=int(dataset.lengths.sum()),
        frames=images.decoded,
        notes=dataset.notes,
        ids=ids,
        not_checked=list(_not_checked(dataset, images.unchecked)),
        cameras=[name for name in images.names if name not in empty],
        empty_cameras=empty,
        unchecked_cameras=images.unchecked,
        dead_cameras=images.dead,
        lags=numbers.tracking.lags,
        fps=dataset.fps,
        streams=streams,
        camera_skew=camera_skew,
    )


class _NumberChecks:
    """The checks that need no frame.

    Attributes:
        patterns: Those of their findings that the recording as a whole has.
    """

    def __init__(self, reference: Reference) -> None:
        self._reference, self.tracking, self._constants = reference, Tracking(reference), ConstantJoints(reference)
        found, count = [f for motion in reference.sample for f in self.of_episode(motion)], len(reference.sample)
        self.patterns = shared_patterns(found, count) | self.tracking.patterns | self._constants.patterns
        if count == 1:  # a lone demonstration that failed leaves none that succeeded
            self.patterns |= {(f.kind, f.pattern) for f in found if f.kind == "failed_episode"}

    def of_recording(self) -> list[Finding]:
        return [*self.tracking.of_recording(), *leaks(self._reference)]

    def of_episode(self, motion: Motion) -> list[Finding]:
        episode, reference = motion.episode, self._reference
        found = [*not_finite(episode, reference), *failure(episode), *clocks(episode, reference.fps)]
        found += stream_findings(episode)
        stale = stale_start(motion, reference)
        idle = list(idleness(motion, reference, (stale.last_step or 0) + 1 if stale else 0))
        found += [*filter(None, [stale]), *idle]
        if any(finding.kind == "idle_episode" for finding in idle):
            return found
        found += [*self.tracking.of_episode(motion), *self._constants.findings(motion)]
        return [*found, *jumps(motion, reference, [f for f in found if f.kind in ("stale_start", "stalled_joint")])]


def _unreadable(skipped: Iterable[Damage]) -> list[Finding]:
    return [Finding("unreadable", damage.reason, damage.id, damage.step) for damage in skipped]


def _not_checked(dataset: Dataset, cameras: Sequence[str]) -> Iterator[str]:
    if cameras:
        yield f"the images of {listed(cameras)}"
    if not dataset.is_whole:
        has_other_splits = len(dataset.splits) > 1 and dataset.split_name != "all"
        yield "the episodes that were not selected" + (
            f" (the split is {dataset.split_name})" if has_other_splits else ""
        )
    if dataset.arrays:
        yield f"the values of {listed(dataset.arrays)}"
    if short := int((dataset.lengths < FEWEST_STEPS).sum()):
        yield f"the motion in {counted(short, 'episode')} of under {FEWEST_STEPS} steps"
    if all(position is None for position in dataset.position_columns(same_units=False)):
        yield "whether the robot followed its actions, since no state column is an action's position"
    if len(dataset) and not clock_names(dataset[0]):
        yield "the timing, since there are no timestamps"
