"""What the checks find."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...support.errors import listed
from ...support.terminal import figure

EpisodeVerdict = Literal["drop", "review", "trim", "keep"]
VERDICTS: tuple[EpisodeVerdict, ...] = ("drop", "review", "trim", "keep")  # the worst first


class Kind(NamedTuple):
    """A kind of finding.

    Attributes:
        title: Its name for a reader.
        why: What it does to training.
        verdict: What it makes of an episode that has it.
        if_shared: The same, where most of the recording has it.
        is_damage: Whether the data is certainly broken, and not just suspicious.
    """

    title: str
    why: str
    verdict: EpisodeVerdict
    if_shared: EpisodeVerdict
    is_damage: bool = False


KINDS = {
    "unreadable": Kind(
        "Episodes that cannot be read", "A loader stops with an error when it reaches them.", "drop", "drop", True
    ),
    "missing_camera": Kind(
        "Missing camera files", "A loader that asks for the camera stops with an error.", "drop", "review", True
    ),
    "bad_frame": Kind(
        "Frames that do not decode", "Training stops when it draws such a frame, maybe hours in.", "drop", "drop", True
    ),
    "not_finite": Kind("NaN or infinity", "One such value makes a loss or a statistic NaN.", "drop", "drop", True),
    "action_equals_state": Kind(
        "Action equal to state",
        "A policy learns to copy its input. It scores perfectly on the recording, and the robot stands still.",
        "review",
        "review",
    ),
    "reversed_joint": Kind(
        "State that moves against its action",
        "The two have opposite signs, so relative actions, and a robot with either convention, go the wrong way.",
        "review",
        "review",
    ),
    "scale_mismatch": Kind(
        "Action and state on different scales",
        "The two are probably in different units, which spoils normalisation and relative actions.",
        "review",
        "review",
    ),
    "frozen_camera": Kind(
        "Frozen cameras",
        "Different actions get the same image, so a policy learns to ignore the camera.",
        "review",
        "review",
    ),
    "black_camera": Kind(
        "Black or blank cameras",
        "A policy learns to act without seeing, or spends time on nothing.",
        "review",
        "review",
    ),
    "jump": Kind(
        "Jumps",
        "No joint moves that fast. The value stretches the statistics, and a policy may copy the jerk.",
        "review",
        "review",
    ),
    "stalled_joint": Kind(
        "Joints that stall short of their command",
        "The joint is blocked, overloaded or at a limit, so a policy learns commands that the robot did not follow.",
        "review",
        "keep",
    ),
    "duplicate_episode": Kind(
        "Duplicate episodes",
        "A copy counts twice in training, and a copy in the test data makes the score too good.",
        "drop",
        "drop",
    ),
    "stale_start": Kind(
        "First state left over from the episode before",
        "The first action is paired with a pose that the robot was no longer in.",
        "trim",
        "trim",
    ),
    "clock": Kind(
        "Drifting or irregular clocks",
        "Steps are not as far apart as the rate says, so a policy that runs at that rate moves at another speed.",
        "review",
        "keep",
    ),
    "idle_start": Kind(
        "Idle starts", "A policy learns to wait in the start pose, and may never leave it.", "trim", "trim"
    ),
    "idle_episode": Kind("Episodes without motion", "They teach a policy to do nothing.", "review", "review"),
    "constant_joint": Kind(
        "Constant joints",
        "An unused joint is harmless, but one that should move points to a dead sensor or a lost command.",
        "review",
        "keep",
    ),
    "action_is_next_state": Kind(
        "Action copied from the next state",
        "The real commands were not recorded. That works for free motion, but loses the force of a grip or a push.",
        "keep",
        "keep",
    ),
    "declared_camera": Kind(
        "Cameras without a video folder",
        "gymreel ignores such a camera, but other loaders stop with an error.",
        "keep",
        "keep",
    ),
}


def episode_name(episode_id: str) -> str:
    """An id for a sentence: "episode 3", but just "episode_3.hdf5"."""
    return episode_id if "episode" in episode_id.lower() else f"episode {episode_id}"


@dataclass(frozen=True)
class Finding:
    """One thing that is or may be wrong.

    Attributes:
        kind: A key of `KINDS`.
        episode: Its id, or None for a finding about the whole recording.
        step: The first step concerned, or None for the whole episode. `last_step` is the last, and included.
        joints: The joints concerned.
        camera: The camera concerned.
        column: "action", "state", or the name of another column.
        original: For a duplicate, the episode that it copies.
        amount: What was measured, in `unit`: the size of a jump, or the rate of a clock.
        cases: For a finding about the whole recording, the finding of each episode that has it.
        pattern: The message without this episode's details. Findings with one pattern may be merged.
    """

    kind: str
    message: str
    episode: str | None = None
    step: int | None = None
    last_step: int | None = None
    joints: tuple[str, ...] = ()
    camera: str | None = None
    column: str | None = None
    original: str | None = None
    amount: float | None = None
    unit: str = ""
    cases: tuple["Finding", ...] = field(default=(), repr=False)
    pattern: str | None = field(default=None, repr=False)

    @property
    def episodes(self) -> list[str]:
        """The id of every episode concerned."""
        return list(dict.fromkeys(case.episode for case in self.cases or [self] if case.episode is not None))

    @property
    def severity(self) -> str:
        return "damage" if KINDS[self.kind].is_damage else "suspicious"

    @property
    def verdict(self) -> EpisodeVerdict:
        """What this finding alone makes of the episodes that have it."""
        return KINDS[self.kind].if_shared if self.episode is None else KINDS[self.kind].verdict

    @property
    def steps(self) -> str:
        """The steps in words, or "" where there are none."""
        if self.step is None:
            return ""
        return f"step {self.step}" if self.last_step in (None, self.step) else f"steps {self.step}-{self.last_step}"

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.episode and episode_name(self.episode), self.steps]))
        return f"{place}: {self.message}" if place else self.message

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain JSON values."""
        facts = {name: value for name, value in vars(self).items() if name != "pattern"}
        lists = {"joints": list(self.joints), "episodes": self.episodes, "cases": [c.to_dict() for c in self.cases]}
        return {"severity": self.severity, **facts, **lists}


_MOST = 2 / 3


def is_shared(count: int, episodes: int) -> bool:
    """Whether so many episodes make a pattern of the recording."""
    return count == episodes > 1 or count >= max(3, _MOST * episodes)


def in_episodes(count: int, episodes: int) -> str:
    return "in every episode" if count == episodes else f"in {count:,} of {episodes:,} episodes"


def merged(findings: Iterable[Finding], episodes: int) -> list[Finding]:
    """`findings`, with one in place of all those that share a pattern."""
    groups: dict[tuple[str, str | None], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.kind, finding.pattern].append(finding)
    result = []
    for (_, pattern), cases in groups.items():
        count = len({case.episode for case in cases})
        is_one = pattern and is_shared(count, episodes)
        result += [_as_one(cases, in_episodes(count, episodes))] if is_one else cases
    return result


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Damage first, then the other kinds by harm, and last whatever needs no action."""
    order = {kind: position for position, kind in enumerate(KINDS)}

    def harm(finding: Finding) -> tuple[bool, int, int, int]:
        return finding.verdict == "keep", order[finding.kind], VERDICTS.index(finding.verdict), -len(finding.cases)

    return sorted(findings, key=harm)


def _as_one(cases: Sequence[Finding], where: str) -> Finding:
    first = cases[0]
    message = f"{where}, {first.pattern}"
    if amounts := sorted(case.amount for case in cases if case.amount is not None):
        span = " to ".join(dict.fromkeys(figure(amount, 3) for amount in (amounts[0], amounts[-1])))
        message += f" {span} {first.unit}".rstrip()
    joints = tuple(joint for joint, _ in Counter(joint for case in cases for joint in case.joints).most_common())
    return Finding(
        first.kind,
        f"{message}: {listed(joints)}" if joints else message,
        joints=joints,
        camera=first.camera,
        column=first.column,
        amount=amounts[len(amounts) // 2] if amounts else None,
        unit=first.unit,
        cases=tuple(cases),
    )
