"""Acting on what the checks find."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..support.arguments import one_of
from ..support.errors import ConfigError, DatasetError, listed
from .checks import Finding, check_dataset
from .checks.findings import KINDS
from .dataset import Dataset


@dataclass(frozen=True)
class Change:
    """What was done to one episode, and the finding that is the reason. A trim takes `steps` from its start."""

    episode: str
    action: Literal["drop", "trim"]
    kind: str
    reason: str
    steps: int = 0


@dataclass(frozen=True)
class Cleaning:
    """A cleaned view of a dataset, ready for `export_lerobot`.

    Attributes:
        dataset: The episodes that stay, under their own ids, with each split's together.
        changes: What became of the others, and of those that are trimmed.
        remaining: What the checks still find, for the user to judge.
    """

    dataset: Dataset
    changes: list[Change]
    remaining: list[Finding]

    def to_dict(self) -> dict[str, Any]:
        """As JSON values. `kept` has the source's id of each episode, in the order written."""
        return {
            "kept": list(self.dataset.ids),
            "steps": int(self.dataset.lengths.sum()),
            "changes": [vars(change) for change in self.changes],
            "remaining": sorted({finding.kind for finding in self.remaining}),
        }


def clean_dataset(
    dataset: Dataset, drop: Collection[str] = (), keep: Collection[str] = (), cameras: Sequence[str] | None = None
) -> Cleaning:
    """Drop damaged and duplicate episodes, and trim idle starts. Nothing is copied or written.

    Open the recording with `on_error="skip"`, so that episodes that cannot be read are dropped too.

    Args:
        drop: More kinds of finding, such as "jump", whose episodes are to be dropped.
        keep: Kinds of finding to leave as they are, such as "idle_start".
        cameras: Those whose frames are decoded and checked; by default all.
    """
    actions = _actions(drop, keep)
    first = check_dataset(dataset, cameras)
    changes: list[Change] = []
    cases = first.cases
    # A change can bring more to light, such as two episodes that differed only in how long they waited.
    while new := _next_changes(cases, actions):
        changes += new
        dropped = {change.episode for change in new if change.action == "drop"}
        if dropped >= set(dataset.ids):
            kinds = listed(dict.fromkeys(change.kind for change in changes if change.action == "drop"))
            raise DatasetError(f"{dataset.path}: no episode would be left after dropping those with: {kinds}")
        dataset = dataset.select(position for position, name in enumerate(dataset.ids) if name not in dropped)
        dataset = _by_split(dataset.trim({c.episode: (c.steps, None) for c in new if c.action == "trim"}))
        cases = [case for case in check_dataset(dataset, cameras=[]).cases if case.kind != "unreadable"]
    if not changes:
        return Cleaning(_by_split(dataset), [], cases)
    kept = set(dataset.ids)
    of_frames = [case for case in first.cases if case.camera and case.episode in kept]
    gone = {change.episode for change in changes} - kept
    return Cleaning(dataset, [c for c in changes if c.action == "drop" or c.episode not in gone], cases + of_frames)


def _actions(drop: Collection[str], keep: Collection[str]) -> dict[str, str]:
    """What to do about each kind of finding."""
    drop, keep = ({one_of("kind", kind, KINDS) for kind in ([k] if isinstance(k, str) else k)} for k in (drop, keep))
    if both := drop & keep:
        raise ConfigError(f"{listed(sorted(both))} cannot be both dropped and kept")
    if unusable := keep & {"unreadable", "bad_frame", "missing_camera"}:
        raise ConfigError(f"{listed(sorted(unusable))} cannot be kept, since such an episode cannot be read")
    return {name: "drop" if name in drop else "keep" if name in keep else kind.verdict for name, kind in KINDS.items()}


def _next_changes(cases: list[Finding], actions: dict[str, str]) -> list[Change]:
    """At most one change to each episode."""
    drops: dict[str, Finding] = {}
    for case in sorted(cases, key=lambda case: case.original is not None):
        # A copy stays if its original goes, and is looked at again in the next round.
        if case.episode is not None and actions[case.kind] == "drop" and case.original not in drops:
            drops.setdefault(case.episode, case)
    trims: dict[str, Finding] = {}
    for case in sorted(cases, key=lambda case: case.last_step or 0):
        if case.episode is not None and actions[case.kind] == "trim" and case.episode not in drops:
            trims[case.episode] = case
    return [
        *(Change(episode, "drop", case.kind, case.message) for episode, case in drops.items()),
        *(
            Change(episode, "trim", case.kind, case.message, (case.last_step or 0) + 1)
            for episode, case in trims.items()
        ),
    ]


def _by_split(dataset: Dataset) -> Dataset:
    """LeRobot can mark a split only as a range of episodes."""
    splits = [episode.split for episode in dataset]
    order = {name: rank for rank, name in enumerate(dict.fromkeys(splits))}
    return dataset.select(sorted(range(len(dataset)), key=lambda position: order[splits[position]]))
