"""What the checks find."""

from dataclasses import dataclass, field
from typing import Any

from .kinds import KINDS, EpisodeVerdict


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
