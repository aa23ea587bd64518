"""Running every check over a recording, one episode at a time."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from ...support.files import PathLike
from ...support.progress import progress
from ..dataset import Dataset
from ..formats.reader import Damage, DamageError
from ..opening import open_dataset
from .cameras import absent_cameras, frames
from .duplicates import Duplicates
from .findings import CheckResult, Finding
from .joints import ConstantJoints, idle_start, jumps
from .labels import clocks, not_finite
from .motion import Motion
from .pairing import Scales, action_equals_state


def check_recording(
    path: PathLike, cameras: Sequence[str] | None = None, split: str | None = None, **options: Any
) -> CheckResult:
    """Check a recording, by default all of its splits. `options` are those of `open_dataset`."""
    try:
        dataset = open_dataset(path, split=split or "all", on_error="skip", **options)
    except DamageError as error:
        return CheckResult(_unreadable(error.damage), len(error.damage))
    return check_dataset(dataset, cameras)


def check_dataset(dataset: Dataset, cameras: Sequence[str] | None = None) -> CheckResult:
    """Check the episodes of an open dataset. Every frame of `cameras`, by default all, is decoded."""
    whole_cameras = [name for name in dataset.cameras if name not in dataset.absent_cameras]
    chosen = dataset.choose_cameras(whole_cameras if cameras is None else cameras)
    found = [*_unreadable(dataset.skipped), *absent_cameras(dataset)]
    constants, scales, duplicates, fps = (
        ConstantJoints(dataset),
        Scales(dataset.action_names),
        Duplicates(),
        dataset.fps,
    )
    decoded = 0
    for episode in progress(dataset, "Checking", "episode"):
        motion = Motion.of(dataset, episode)
        constants.add(motion)
        scales.add(motion)
        found += [*not_finite(episode), *clocks(episode, fps), *jumps(motion), *idle_start(motion, fps)]
        found += [*action_equals_state(motion), *duplicates.findings(motion)]
        if chosen:
            found += frames(episode, motion, chosen)
            decoded += len(chosen) * (len(episode) + episode.has_final_observation)
    found += [*constants.findings(), *scales.findings()]
    return CheckResult(found, len(dataset) + len(dataset.skipped), int(dataset.lengths.sum()), decoded, dataset.notes)


def _unreadable(skipped: Iterable[Damage]) -> list[Finding]:
    findings = []
    for episode, reason in skipped:
        step = re.search(r"\(step\) (\d+)", reason)
        findings.append(Finding("unreadable", reason, episode, int(step[1]) if step else None))
    return findings
