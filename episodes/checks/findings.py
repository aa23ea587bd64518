"""What the checks find."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from .kinds import KINDS

TITLES = {name: kind.title for name, kind in KINDS.items()}
DAMAGE = [name for name, kind in KINDS.items() if kind.is_damage]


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
        joints: The joints concerned, the worst first.
        camera: The camera concerned.
        column: "action", "state", or the name of another column.
        original: For a duplicate, the episode that it copies.
        cases: For a finding about the whole recording, the finding of each episode that has it.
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
    cases: tuple["Finding", ...] = field(default=(), repr=False)

    @property
    def episodes(self) -> list[str]:
        """The id of every episode concerned."""
        return list(dict.fromkeys(case.episode for case in self.cases or [self] if case.episode is not None))

    @property
    def severity(self) -> str:
        return "damage" if self.kind in DAMAGE else "suspicious"

    @property
    def steps(self) -> str:
        """The steps in words, or "" where there are none."""
        if self.step is None:
            return ""
        return f"step {self.step}" if self.last_step in (None, self.step) else f"steps {self.step}-{self.last_step}"

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.episode and episode_name(self.episode), self.steps]))
        return f"{place}: {self.message}" if place else self.message


@dataclass(frozen=True)
class CheckResult:
    """The findings, and how much was looked at. `episodes` counts the unreadable ones too."""

    findings: list[Finding]
    episodes: int
    steps: int = 0
    frames: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def damage(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in DAMAGE]

    @property
    def suspicions(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind not in DAMAGE]

    @property
    def cases(self) -> list[Finding]:
        """The findings, with those about the whole recording taken apart by episode."""
        return [case for finding in self.findings for case in finding.cases or [finding]]

    def by_kind(self) -> dict[str, list[Finding]]:
        """The findings of each kind that occurs, damage first."""
        groups = defaultdict(list)
        for finding in self.findings:
            groups[finding.kind].append(finding)
        return {kind: groups[kind] for kind in TITLES if kind in groups}

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain JSON values."""
        findings = [{"severity": finding.severity, **asdict(finding)} for finding in (*self.damage, *self.suspicions)]
        return {"ok": not self.damage, **vars(self), "findings": findings}
