"""The result of a check, and what it means for training."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from ...support.errors import listed
from ...support.terminal import counted
from .findings import KINDS, VERDICTS, EpisodeVerdict, Finding

Fitness = Literal["unusable", "needs_review", "needs_cleaning", "partly_checked", "fit"]

_HEADLINES: dict[Fitness, str] = {
    "unusable": "Not fit to train on.",
    "needs_review": "Look at the findings before you train on it.",
    "needs_cleaning": "Fit to train on after cleaning.",
    "partly_checked": "The numbers are fit to train on, but the images were not checked.",
    "fit": "Fit to train on.",
}
_ADVICE: dict[EpisodeVerdict, str] = {
    "keep": "keep {}",
    "trim": "trim the start of {}",
    "review": "review {}",
    "drop": "drop {}",
}


@dataclass(frozen=True)
class Verdict:
    """Whether a recording is fit to train on, as a word and in sentences."""

    fitness: Fitness
    headline: str
    usable: str
    matters_most: str | None
    not_checked: list[str]


@dataclass(frozen=True)
class CheckResult:
    """The findings, the most harmful first, and how much was looked at.

    Attributes:
        episodes: How many there are, with the unreadable ones. `ids` names them.
        notes: What the reader ignored or assumed.
        not_checked: What this result says nothing about.
        cameras: The cameras worth keeping. The `empty_cameras` are missing, black or frozen in most episodes.
        unchecked_cameras: Those whose frames were not decoded.
    """

    findings: list[Finding]
    episodes: int
    steps: int = 0
    frames: int = 0
    notes: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list, repr=False)
    not_checked: list[str] = field(default_factory=list)
    cameras: list[str] = field(default_factory=list)
    empty_cameras: list[str] = field(default_factory=list)
    unchecked_cameras: list[str] = field(default_factory=list)

    @property
    def damage(self) -> list[Finding]:
        return [finding for finding in self.findings if KINDS[finding.kind].is_damage]

    @property
    def suspicions(self) -> list[Finding]:
        return [finding for finding in self.findings if not KINDS[finding.kind].is_damage]

    @property
    def cases(self) -> list[Finding]:
        """The findings, with those about the whole recording taken apart by episode."""
        return [case for finding in self.findings for case in finding.cases or [finding]]

    def by_kind(self) -> dict[str, list[Finding]]:
        """The findings of each kind that occurs, the most harmful kind first."""
        groups = defaultdict(list)
        for finding in self.findings:
            groups[finding.kind].append(finding)
        return dict(groups)

    @cached_property
    def verdicts(self) -> dict[str, EpisodeVerdict]:
        """By id, whether to "keep", "trim", "review" or "drop" each episode, once the empty cameras are left out."""
        verdicts: dict[str, EpisodeVerdict] = dict.fromkeys(self.ids, "keep")
        for finding in self._of_episodes:
            for episode in finding.episodes:
                verdicts[episode] = min(verdicts.get(episode, "keep"), finding.verdict, key=VERDICTS.index)
        return verdicts

    @property
    def kinds_to_drop(self) -> list[str]:
        """The kinds to review that dropping a few episodes would mend."""
        shared = {finding.kind for finding in self._of_episodes if finding.episode is None}
        few = [f for f in self._of_episodes if f.verdict == "review" and f.kind not in shared]
        left = {episode for episode, verdict in self.verdicts.items() if verdict != "drop"}
        return list(dict.fromkeys(f.kind for f in few)) if left - {f.episode for f in few} else []

    @property
    def can_be_cleaned(self) -> bool:
        """Whether dropping or trimming episodes, or leaving out a camera, mends anything and leaves something."""
        is_plain = any(finding.verdict in ("drop", "trim") for finding in self._of_episodes)
        is_anything_left = set(self.verdicts.values()) != {"drop"}
        return is_anything_left and bool(is_plain or self.kinds_to_drop or self.empty_cameras)

    @cached_property
    def verdict(self) -> Verdict:
        """What the findings mean for the recording as a whole."""
        counts = Counter(self.verdicts.values())
        fitness = self._fitness(counts)
        matters_most = None
        if self.findings:
            name, findings = next(iter(self.by_kind().items()))
            concerned = len({episode for finding in findings for episode in finding.episodes})
            where = f", in {counted(concerned, 'episode')}" if concerned else ""
            matters_most = f"{KINDS[name].title}{where}. {KINDS[name].why}"
            if fitness in ("fit", "partly_checked"):
                matters_most = f"Nothing needs action. Worth knowing: {matters_most[0].lower()}{matters_most[1:]}"
        return Verdict(fitness, _HEADLINES[fitness], self._usable(counts), matters_most, self.not_checked)

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain JSON values."""
        return {
            "ok": not self.damage,
            "verdict": asdict(self.verdict),
            **{name: getattr(self, name) for name in ("episodes", "steps", "frames", "notes", "empty_cameras")},
            "verdicts": self.verdicts,
            "findings": [{**finding.to_dict(), "why": KINDS[finding.kind].why} for finding in self.findings],
        }

    @property
    def _of_episodes(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.camera not in self.empty_cameras]

    def _fitness(self, counts: Counter[EpisodeVerdict]) -> Fitness:
        is_copy = any(f.kind == "action_equals_state" and len(f.episodes) > self.episodes / 2 for f in self.findings)
        if counts["drop"] == self.episodes or is_copy:
            return "unusable"
        if counts["review"] or (self.empty_cameras and not self.cameras):
            return "needs_review"
        if counts["drop"] or counts["trim"] or self.empty_cameras:
            return "needs_cleaning"
        return "partly_checked" if self.unchecked_cameras else "fit"

    def _usable(self, counts: Counter[EpisodeVerdict]) -> str:
        total = counted(self.episodes, "episode")
        if counts["keep"] == self.episodes:
            text = {0: "No episode is", 1: "The episode is", 2: "Both episodes are"}.get(
                self.episodes, f"All {total} are"
            ) + " usable"
        else:
            advice = (_ADVICE[verdict].format(f"{counts[verdict]:,}") for verdict in _ADVICE if counts[verdict])
            text = f"Of {total}: {', '.join(advice)}"
        if not self.empty_cameras:
            return f"{text}."
        if not self.cameras:
            return f"{text}. No camera is usable, so only a policy without images can be trained."
        return f"{text}. Leave out the camera{'s' * (len(self.empty_cameras) > 1)} {listed(self.empty_cameras)}."
