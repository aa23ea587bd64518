"""Acting on what the checks find."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..support.arguments import flag, name_list, one_of
from ..support.errors import ConfigError, DatasetError, listed
from .checks import KINDS, CheckResult, Finding, check_dataset
from .checks.columns import frames_digest
from .dataset import Dataset
from .edits import Edits

_UNREADABLE = {"unreadable", "bad_frame", "missing_camera"}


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
        remaining: What the checks still find in them, for the user to judge. `drop=` drops just these.
    """

    dataset: Dataset
    changes: list[Change]
    remaining: list[Finding]

    def edits(self, source: Dataset) -> Edits:
        """The changes as edits, each with its reason. `source` is the dataset that was cleaned."""
        edits, starts = Edits(), Counter[str]()
        for change in self.changes:
            starts[change.episode] += change.steps  # an episode may be trimmed twice
            edit = {"keep": False} if change.action == "drop" else {"trim": [starts[change.episode], None]}
            edits.set(source, change.episode, {**edit, "reason": f"{change.kind}: {change.reason}"})
        return edits

    def to_dict(self) -> dict[str, Any]:
        """As JSON values. `kept` has the source's id of each episode, in the order written."""
        return {
            "kept": list(self.dataset.ids),
            "steps": int(self.dataset.lengths.sum()),
            "changes": [vars(change) for change in self.changes],
            "remaining": sorted({finding.kind for finding in self.remaining}),
        }


def clean_dataset(
    dataset: Dataset,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    cameras: Sequence[str] | None = None,
    *,
    quick: bool = False,
) -> Cleaning:
    """Remove what is certainly bad: drop damaged episodes and true copies, and trim idle starts. Nothing is written.

    Open the recording with `on_error="skip"`, so that episodes that cannot be read are dropped too.

    Args:
        drop: More kinds of finding, such as "jump", whose episodes are to be dropped.
        keep: Kinds of finding to leave as they are, such as "idle_start".
        cameras: Those that are checked; by default all. An episode may lack the video of another.
        quick: Decode no frames to check them.
    """
    drop, keep = _kinds(drop, keep)
    result = check_dataset(dataset, [] if flag("quick", quick) else cameras)
    if cameras is not None:
        used = dataset.choose_cameras(cameras)
        result = replace(result, findings=[f for f in result.findings if f.camera is None or f.camera in used])
    first = result
    source, changes = dataset, list[Change]()
    while new := proposed_changes(result := _with_proven_copies(result, dataset), keep):
        dataset, changes = _changed(dataset, changes, new), changes + new
        # A change can bring more to light, such as two episodes that differed only in how long they waited.
        result = check_dataset(dataset, cameras=[])
        result = replace(result, findings=[finding for finding in result.findings if finding.kind not in _UNREADABLE])
    kept = set(dataset.ids)
    remaining = [case for case in result.cases if case.camera is None and (not case.original or case.original in kept)]
    remaining += _of_frames_left(first.cases, source, dataset)
    # A kind that is trimmed by default is gone by now, so its episodes are found among the changes.
    reasons = [(case.episode, case.kind, case.message) for case in remaining]
    reasons += [(change.episode, change.kind, change.reason) for change in changes if change.episode in kept]
    asked = {name: Change(name, "drop", kind, why) for name, kind, why in reversed(reasons) if name and kind in drop}
    new = [asked[name] for name in dataset.ids if name in asked]
    dataset, changes = _changed(dataset, changes, new), changes + new
    kept = set(dataset.ids)
    return Cleaning(
        _by_split(dataset),
        [change for change in changes if change.action == "drop" or change.episode in kept],
        [case for case in remaining if case.episode is None or case.episode in kept],
    )


def proposed_changes(result: CheckResult, keep: Collection[str] = ()) -> list[Change]:
    """What `clean_dataset` does about a check's findings by default, with at most one change to each episode.

    Args:
        keep: Kinds of finding to leave as they are.
    """
    keep, changes = _kinds((), keep)[1], dict[str, Change]()
    cases = [(f.verdict, case) for f in result.actionable if f.kind not in keep for case in f.cases or [f]]
    for case in (case for verdict, case in cases if verdict == "drop" and case.episode):
        changes.setdefault(str(case.episode), Change(str(case.episode), "drop", case.kind, case.message))
    trims = [case for verdict, case in cases if verdict == "trim"]
    for case in sorted(trims, key=lambda case: -(case.last_step or 0)):  # the longest counts
        name, steps = str(case.episode), (case.last_step or 0) + 1
        changes.setdefault(name, Change(name, "trim", case.kind, case.message, steps))
    return list(changes.values())


def _kinds(drop: Collection[str], keep: Collection[str]) -> tuple[set[str], set[str]]:
    drop, keep = (
        {one_of("kind", kind, KINDS) for kind in name_list(name, () if given is None else given)}
        for name, given in (("drop", drop), ("keep", keep))
    )
    if both := drop & keep:
        raise ConfigError(f"{listed(sorted(both))} cannot be both dropped and kept")
    if unusable := keep & _UNREADABLE:
        raise ConfigError(f"{listed(sorted(unusable))} cannot be kept, since such an episode cannot be read")
    return drop, keep


def _with_proven_copies(result: CheckResult, dataset: Dataset) -> CheckResult:
    """Without the duplicates that differ in a frame that the check did not compare."""
    episodes = dict(zip(dataset.ids, range(len(dataset)), strict=True))
    stays: dict[str, bytes | None] = {}  # by original, the digest of the episode that stays for it
    findings = []
    for finding in result.findings:
        if finding.original and result.unchecked_cameras:
            digest = frames_digest(dataset, dataset[episodes[str(finding.episode)]])
            if finding.original not in stays:
                is_here = finding.original in episodes
                stays[finding.original] = (
                    frames_digest(dataset, dataset[episodes[finding.original]]) if is_here else digest
                )
            if digest is None or digest != stays[finding.original]:
                continue
        findings.append(finding)
    return replace(result, findings=findings)


def _changed(dataset: Dataset, earlier: Sequence[Change], new: Sequence[Change]) -> Dataset:
    dropped = {change.episode for change in new if change.action == "drop"}
    if dropped and dropped >= set(dataset.ids):
        kinds = listed(dict.fromkeys(change.kind for change in (*earlier, *new) if change.action == "drop"))
        raise DatasetError(f"{dataset.path}: no episode would be left after dropping those with: {kinds}")
    dataset = dataset.select([position for position, name in enumerate(dataset.ids) if name not in dropped])
    return dataset.trim({change.episode: (change.steps, None) for change in new if change.action == "trim"})


def _of_frames_left(cases: Iterable[Finding], source: Dataset, cleaned: Dataset) -> Iterator[Finding]:
    """The findings about cameras that outlast the trims, with their steps counted from the new start."""
    lengths = dict(zip(source.ids, source.lengths.tolist(), strict=True))
    cuts = {name: lengths[name] - length for name, length in zip(cleaned.ids, cleaned.lengths.tolist(), strict=True)}
    for case in (case for case in cases if case.camera):
        if case.step is None or case.last_step is None:
            yield case
        elif case.episode in cuts and case.last_step >= (cut := cuts[case.episode]):
            yield replace(case, step=max(0, case.step - cut), last_step=case.last_step - cut)


def _by_split(dataset: Dataset) -> Dataset:
    """LeRobot can mark a split only as a range of episodes."""
    splits = [episode.split for episode in dataset]
    order = {name: rank for rank, name in enumerate(dict.fromkeys(splits))}
    return dataset.select(sorted(range(len(dataset)), key=lambda position: order[splits[position]]))
