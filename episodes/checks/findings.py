"""What the checks find, and the verdicts that follow from it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from statistics import median_low
from typing import Any, Literal, NamedTuple

from ...support.errors import listed
from ...support.terminal import counted, figure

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
    "not_finite": Kind("NaN or infinity", "One such value makes a loss or a statistic NaN.", "drop", "review", True),
    "action_equals_state": Kind(
        "Action equal to state",
        "A policy learns to copy its input. It scores perfectly on the recording, and the robot stands still. "
        "ds.shift(1) gives each observation the next action.",
        "review",
        "review",
    ),
    "action_leak": Kind(
        "Sensors that give the action away",
        "A policy reads its answer from such a sensor, and fails on a robot, where the sensor cannot know it.",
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
    "silent_stream": Kind(
        "Streams that fall silent",
        "Those steps repeat the stream's last message, so a policy learns from an image or value that is out of date.",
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
    "failed_episode": Kind(
        "Episodes marked as failed",
        "A policy that imitates them learns to fail. If they did succeed, the mark is wrong.",
        "keep",
        "review",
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
    "late_stream": Kind(
        "Streams that begin late",
        "An episode starts when every stream has begun, so what the robot did before that is missing.",
        "review",
        "review",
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
    "lag": Kind(
        "Lag between action and state",
        "A slow joint does no harm, and the other checks allow for it. "
        "If the two were logged out of step, ds.shift lines them up.",
        "keep",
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


def lag_in_words(lags: Collection[int], fps: float | None) -> str:
    """Such as "the state trails the action by 3 to 5 steps (0.1 to 0.17 s)"."""
    is_ahead = max(lags) < 0
    ends = sorted({abs(lag) if is_ahead else lag for lag in (min(lags), max(lags))})
    steps = " to ".join([*map(str, ends[:-1]), counted(ends[-1], "step")])
    seconds = f" ({' to '.join(figure(end / fps, 2) for end in ends)} s)" if fps else ""
    return f"the state {'is ahead of' if is_ahead else 'trails'} the action by {steps}{seconds}"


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


Pattern = tuple[str, str | None]  # a finding's kind and pattern


def shared_patterns(findings: Iterable[Finding], episodes: int) -> set[Pattern]:
    """The patterns that most of so many episodes have."""
    counts = Counter((kind, text) for kind, text, _ in {(f.kind, f.pattern, f.episode) for f in findings if f.pattern})
    return {pattern for pattern, count in counts.items() if is_shared(count, episodes)}


def merged(findings: Iterable[Finding], shared: Collection[Pattern], episodes: int) -> list[Finding]:
    """`findings`, with one in place of all those that have the same `shared` pattern."""
    groups: dict[Pattern, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.kind, finding.pattern].append(finding)
    result = []
    for pattern, cases in groups.items():
        result += [_as_one(cases, episodes)] if pattern in shared else cases
    return result


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Damage first, then the other kinds by harm, and last whatever needs no action."""
    order = {kind: position for position, kind in enumerate(KINDS)}

    def harm(finding: Finding) -> tuple[bool, int, int, int]:
        return finding.verdict == "keep", order[finding.kind], VERDICTS.index(finding.verdict), -len(finding.cases)

    return sorted(findings, key=harm)


def _as_one(cases: Sequence[Finding], episodes: int) -> Finding:
    first, count = cases[0], len({case.episode for case in cases})
    where = "in every episode" if count == episodes else f"in {count:,} of {episodes:,} episodes"
    message = f"{where}, {first.pattern}"
    if amounts := sorted(case.amount for case in cases if case.amount is not None):
        span = " to ".join(dict.fromkeys(figure(amount, 3) for amount in (amounts[0], amounts[-1])))
        message += f" {span} {first.unit}".rstrip()
    joints = tuple(joint for joint, _ in Counter(joint for case in cases for joint in case.joints).most_common())
    return Finding(
        first.kind,
        f"{message}: {listed(joints)}" if joints and first.pattern != first.message else message,
        joints=joints,
        camera=first.camera,
        column=first.column,
        amount=amounts[len(amounts) // 2] if amounts else None,
        unit=first.unit,
        cases=tuple(cases),
    )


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
        dead_cameras: Those of the empty cameras that show nothing in any episode, so that nothing is lost with them.
        unchecked_cameras: Those whose frames were not decoded.
        lags: By joint, how many steps the state trails the action, where that could be measured.
        streams: For each stream of a bag its "hz", the usual "age" and the "max_age" in seconds of the message that
            a step takes, its "gaps", and whether it is "latched".
        camera_skew: How far apart the frames of one step were taken, in seconds: the "usual" and the "max".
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
    dead_cameras: list[str] = field(default_factory=list)
    lags: dict[str, int] = field(default_factory=dict)
    fps: float | None = None
    streams: dict[str, dict[str, Any]] = field(default_factory=dict)
    camera_skew: dict[str, float] | None = None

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

    @property
    def lag(self) -> str | None:
        """The measured lag in words, with the shift after which a typical joint answers its action in the next step."""
        if not self.lags:
            return None
        shift = 1 - median_low(self.lags.values())
        advice = f" If the logging causes that, and not the robot, ds.shift({shift}) mends it." if shift else ""
        return f"{lag_in_words(self.lags.values(), self.fps)}.{advice}"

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
        for finding in self.actionable:
            for episode in finding.episodes:
                verdicts[episode] = min(verdicts.get(episode, "keep"), finding.verdict, key=VERDICTS.index)
        return verdicts

    @property
    def can_be_cleaned(self) -> bool:
        """Whether `clean` with its defaults, or leaving out a dead camera, mends anything and leaves something."""
        is_anything_left = set(self.verdicts.values()) != {"drop"}
        is_certain = any(finding.verdict in ("drop", "trim") for finding in self.actionable)
        return is_anything_left and (is_certain or bool(self.dead_cameras))

    @cached_property
    def actionable(self) -> list[Finding]:
        """The findings that count for the episodes' verdicts.

        What an empty camera shows counts against the camera. Where the original of some copies is not among these
        episodes, the first of them stays.
        """
        present, found = set(self.ids), []
        for finding in self.findings:
            spoils_episode = finding.severity == "damage" and finding.episodes
            if finding.original is not None and finding.original not in present:
                present.add(finding.original)
            elif spoils_episode or finding.camera not in self.empty_cameras:
                found.append(finding)
        return found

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
            **{
                name: getattr(self, name)
                for name in ("episodes", "steps", "frames", "notes", "empty_cameras", "lags", "lag")
            },
            **({"streams": self.streams, "camera_skew": self.camera_skew} if self.streams else {}),
            "verdicts": self.verdicts,
            "findings": [{**finding.to_dict(), "why": KINDS[finding.kind].why} for finding in self.findings],
        }

    def _fitness(self, counts: Counter[EpisodeVerdict]) -> Fitness:
        is_copy = any(f.kind == "action_equals_state" and len(f.episodes) > self.episodes / 2 for f in self.findings)
        if counts["drop"] == self.episodes or is_copy:
            return "unusable"
        is_doubtful = any(finding.verdict == "review" for finding in self.actionable if not finding.episodes)
        is_doubtful |= self.empty_cameras != self.dead_cameras or bool(self.empty_cameras and not self.cameras)
        if counts["review"] or is_doubtful:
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
