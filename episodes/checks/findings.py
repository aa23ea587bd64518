"""What the checks find."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

DAMAGE = {
    "unreadable": "Episodes that cannot be read",
    "missing_camera": "Missing camera files",
    "bad_frame": "Frames that do not decode",
    "not_finite": "NaN or infinity",
}
SUSPICIONS = {
    "declared_camera": "Cameras that are only declared",
    "black_camera": "Black or blank cameras",
    "frozen_camera": "Frozen cameras",
    "constant_joint": "Constant joints",
    "jump": "Jumps",
    "idle_start": "Idle starts",
    "duplicate_episode": "Duplicate episodes",
    "clock": "Drifting or irregular clocks",
    "action_equals_state": "Action equal to state",
    "scale_mismatch": "Action and state on different scales",
}
TITLES = DAMAGE | SUSPICIONS


def episode_name(episode_id: str) -> str:
    """An id for a sentence: "episode 3", but just "episode_3.hdf5"."""
    return episode_id if "episode" in episode_id.lower() else f"episode {episode_id}"


@dataclass(frozen=True)
class Finding:
    """One thing that is or may be wrong. `episode` is None for the whole recording, `step` for a whole episode."""

    kind: str
    message: str
    episode: str | None = None
    step: int | None = None
    last_step: int | None = None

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
