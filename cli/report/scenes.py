"""What the player can show: a scene for each finding and worst moment, and a few whole episodes."""

import math
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

from ...episodes import Dataset
from ...episodes.checks import KINDS, CheckResult, Finding
from ...evaluation import Moment
from ...support.terminal import figure
from ..pictures.camera_strip import playing_rate

MOST_FINDINGS = 40
_FRAMES_OF_A_CLIP, _FRAMES_OF_THE_MAIN_EPISODE = 100, 1200
_MOST_AROUND = 24  # steps before and after an event, where a second has more
_MOST_OTHER_EPISODES = 7


@dataclass(frozen=True)
class Scene:
    """Some `steps` of the episode at `position`. The `event` is what to look at, and its first step is among them."""

    position: int
    steps: range
    title: str = "Whole episode"
    caption: str = ""
    event: range | None = None
    finding: Finding | None = None
    moment: Moment | None = None


class Scenes:
    """Collects scenes. Each `add_` method gives the scene's number, by which the page links to it."""

    def __init__(self, dataset: Dataset) -> None:
        self.all: list[Scene] = []
        self.whole: dict[str, int] = {}  # by episode id
        self._dataset = dataset
        self._positions = {name: position for position, name in enumerate(dataset.ids)}
        self._around = min(_MOST_AROUND, math.ceil(playing_rate(dataset)))

    def add_finding(self, finding: Finding) -> int | None:
        """None for an episode that cannot be read. A finding about the whole recording is shown in one episode."""
        case = finding.cases[0] if finding.cases else finding
        position = 0 if case.episode is None else self._positions.get(case.episode)
        if position is None:
            return None
        event = None if case.step is None else range(case.step, (case.last_step or case.step) + 1)
        return self._add(position, event, title=KINDS[case.kind].title, caption=case.message, finding=case)

    def add_moment(self, moment: Moment) -> int:
        event = range(moment.step, moment.step + max(1, len(moment.chunk)))
        caption = f"{moment.joint} is furthest off"
        if moment.joint_error is not None:
            values = {"recorded": moment.recorded, "predicted": moment.predicted, **moment.baseline_values}
            when = f" at step {moment.step + moment.ahead}, as predicted at step {moment.step}" * bool(moment.ahead)
            caption = f"{moment.joint}{when}: " + ", ".join(f"{name} {figure(value)}" for name, value in values.items())
        position = self._positions[moment.episode]
        return self._add(position, event, moment.ahead, title="Worst moment", caption=caption, moment=moment)

    def add_episodes(self, main: int, others: list[str]) -> None:
        """The episode at `main` in full, and the first few `others` thinned out."""
        rest = (self._positions[name] for name in others if self._positions[name] != main)
        for position in [main, *islice(rest, _MOST_OTHER_EPISODES)]:
            length = len(self._dataset[position])
            stride = math.ceil(length / (_FRAMES_OF_THE_MAIN_EPISODE if position == main else _FRAMES_OF_A_CLIP))
            self.whole[self._dataset.ids[position]] = len(self.all)
            self.all.append(Scene(position, range(0, length, stride)))

    def _add(self, position: int, event: range | None, ahead: int = 0, **about: Any) -> int:
        length = len(self._dataset[position])
        event = event and range(min(event.start, length - 1), min(event.stop, length))  # not the final observation
        start, stop = (event.start - self._around, event.stop + self._around) if event else (0, length)
        start, stop = max(0, start), min(length, stop)
        stride = math.ceil((stop - start) / _FRAMES_OF_A_CLIP)
        start += (event.start + ahead - start) % stride if event else 0
        self.all.append(Scene(position, range(start, stop, stride), event=event, **about))
        return len(self.all) - 1


def shown_findings(checked: CheckResult) -> dict[str, list[Finding]]:
    """By kind, as many findings as there is room to film. The kinds take turns, so that each has some."""
    in_turns = chain.from_iterable(zip_longest(*checked.by_kind().values()))
    shown: dict[str, list[Finding]] = {}
    for finding in islice(filter(None, in_turns), MOST_FINDINGS):
        shown.setdefault(finding.kind, []).append(finding)
    return shown
