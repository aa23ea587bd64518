"""Running every check over a recording, one episode at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...actions.quantities import Positions
from ...support.errors import listed
from ...support.files import PathLike
from ...support.terminal import counted, progress
from ..dataset import Dataset
from ..episode import Episode
from ..formats.reader import Damage, DamageError
from ..opening import open_dataset
from .cameras import CameraChecks
from .columns import Duplicates, clock_names, clocks, leaks, not_finite
from .findings import CheckResult, Finding, merged, ranked
from .joints import ConstantJoints, idle_start, jumps, stale_start
from .motion import FEWEST_STEPS, Motion
from .tracking import Scales, copied_state, reversed_moves, stalls

_SAMPLE = 16  # episodes


def check_recording(
    path: PathLike, cameras: Sequence[str] | None = None, split: str | None = None, **options: Any
) -> CheckResult:
    """Check a recording, by default all of its splits. `options` are those of `open_dataset`."""
    try:
        dataset = open_dataset(path, split=split or "all", on_error="skip", **options)
    except DamageError as error:
        return CheckResult(_unreadable(error.damage), len(error.damage), ids=[damage.id for damage in error.damage])
    return check_dataset(dataset, cameras)


def check_dataset(dataset: Dataset, cameras: Sequence[str] | None = None) -> CheckResult:
    """Check the episodes of an open dataset. Every frame of `cameras`, by default all, is decoded."""
    images, numbers = CameraChecks(dataset, cameras), _Numbers(dataset)
    found = [*_unreadable(dataset.skipped), *images.absent()]
    for episode in progress(dataset, "Checking", "episode"):
        motion = Motion.of(dataset, episode)
        found += [*numbers.of_episode(episode, motion), *images.of_episode(episode, motion)]
    ids = [*dataset.ids, *(damage.id for damage in dataset.skipped)]
    empty = images.empty
    return CheckResult(
        ranked(merged([*found, *numbers.of_recording()], len(dataset))),
        len(ids),
        int(dataset.lengths.sum()),
        images.decoded,
        dataset.notes,
        ids,
        list(_not_checked(dataset, images.unchecked, numbers.positions)),
        [name for name in images.names if name not in empty],
        empty,
        images.unchecked,
    )


class _Numbers:
    """The checks that need no frame."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._schema, self._fps = dataset, dataset.schema, dataset.fps
        self.positions = dataset.position_columns(same_units=False)
        self._constants, self._scales = ConstantJoints(self.positions), Scales(self.positions)
        self._duplicates = Duplicates()
        self._stalls: list[Finding] = []
        self._before: Motion | None = None

    def of_episode(self, episode: Episode, motion: Motion) -> list[Finding]:
        stale, self._before = stale_start(motion, self._before), motion
        first_step = (stale.last_step or 0) + 1 if stale else 0
        stalled = list(stalls(motion, self._schema.action, self._fps))
        self._stalls += stalled
        self._constants.add(motion)
        self._scales.add(motion, [joint for finding in stalled for joint in finding.joints])
        return [
            *not_finite(episode),
            *clocks(episode, self._fps),
            *filter(None, [stale]),
            *jumps(motion, self._schema, first_step),
            *idle_start(motion, self._fps, first_step),
            *copied_state(motion, self._schema.action),
            *self._duplicates.findings(motion),
        ]

    def of_recording(self) -> list[Finding]:
        dataset = self._dataset
        sample = dataset[:: 1 + len(dataset) // _SAMPLE]
        motions = [Motion.of(dataset, episode) for episode in sample]
        mismatches = [*self._scales.findings(), *reversed_moves(self._schema.action, motions, dataset.ids)]
        # A joint in other units, or with the other sign, is far from its command for that reason.
        joints = {joint for finding in mismatches if finding.episode is None for joint in finding.joints}
        episodes = {finding.episode for finding in mismatches}
        stalled = [f for f in self._stalls if f.episode not in episodes and joints.isdisjoint(f.joints)]
        return [*self._constants.findings(), *mismatches, *stalled, *leaks(dataset, list(sample))]


def _unreadable(skipped: Iterable[Damage]) -> list[Finding]:
    return [Finding("unreadable", damage.reason, damage.id, damage.step) for damage in skipped]


def _not_checked(dataset: Dataset, cameras: Sequence[str], positions: Positions) -> Iterator[str]:
    if cameras:
        yield f"the images of {listed(cameras)}"
    if not dataset.is_whole:
        has_other_splits = len(dataset.splits) > 1 and dataset.split_name != "all"
        yield "the episodes that were not selected" + f" (the split is {dataset.split_name})" * has_other_splits
    if dataset.arrays:
        yield f"the values of {listed(dataset.arrays)}"
    if short := int((dataset.lengths < FEWEST_STEPS).sum()):
        yield f"the motion in {counted(short, 'episode')} of under {FEWEST_STEPS} steps"
    if all(position is None for position in positions):
        yield "whether the robot followed its actions, since no state column is an action's position"
    if len(dataset) and not clock_names(dataset[0]):
        yield "the timing, since there are no timestamps"
