"""A recording under review: the list of its episodes, their findings and frames, and the decisions on them."""

import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..episodes import Dataset
from ..episodes.checks import KINDS, CheckResult, Finding, check_dataset
from ..episodes.checks.findings import VERDICTS, episode_name
from ..episodes.cleaning import Change, proposed_changes
from ..episodes.edits import Edits
from ..episodes.files import natural_order
from ..frames.images import encode_jpeg
from ..support.errors import ConfigError, DatasetError
from ..support.terminal import counted
from .camera_strip import CameraStrip, playable_cameras
from .player import Scenes
from .report import cases_by_episode, finding_rows, search_words

FRAMES_OF_A_SHEET = 8
_WIDTH, _TALLEST = 648, 480
_MOST_FINDINGS = 50
_TASKS_AT_ONCE = 100


@dataclass(frozen=True)
class _Checks:
    """What the checks have found so far, by episode id. `passes` counts its changes."""

    verdicts: Mapping[str, str]
    cases: Mapping[str, list[Finding]] = field(default_factory=dict)
    proposals: Mapping[str, Change] = field(default_factory=dict)
    status: str = "checking the numbers"
    passes: int = 0
    is_done: bool = False


class Review:
    """Answers the review page, in plain JSON values. It writes nothing but the edits `file`."""

    def __init__(self, dataset: Dataset, file: Path) -> None:
        self.dataset, self.file = dataset, file
        self.checks = _Checks({damage.id: "drop" for damage in dataset.skipped})
        self._ids = [*dataset.ids, *self.checks.verdicts]
        self._positions = {name: position for position, name in enumerate(dataset.ids)}
        self._edits = self._load()
        self._tasks: dict[int, list[str]] = {}
        self._undoable: list[tuple[str, dict[str, Any]]] = []
        self._filming: tuple[tuple[str, int], Generator[np.ndarray, None, None]] | None = None

    def start_checks(self, quick: bool) -> None:
        """Check the numbers, and then the frames too, in a process of low priority, so that the page never waits."""
        threading.Thread(target=self._follow_checks, args=(quick,), daemon=True).start()

    def episodes(self, query: str, sort: str, descending: bool, count: int) -> dict[str, Any]:
        """The first `count` rows of the list."""
        found = self._listed(query, sort, descending)
        decided = sum("keep" in edit for edit in self._edits.episodes.values())
        return {
            "rows": [self._row(name) for name in found[:count]],
            "found": len(found),
            "total": len(self._ids),
            "progress": f"{decided:,} decided, {len(self._edits.dropped):,} dropped · {self.checks.status}",
            "checks": self.checks.passes,
        }

    def neighbour(self, name: str, way: str, query: str, sort: str, descending: bool) -> dict[str, Any]:
        """The episode "up" or "down" the list, or the next to "review": a flagged one if any is still undecided."""
        found = self._listed(query, sort, descending)
        here = found.index(name) if name in found else -1
        if way == "review":
            others = [*range(here + 1, len(found)), *range(max(here, 0))]
            undecided = [place for place in others if "keep" not in self._edit(found[place])]
            flagged = [place for place in undecided if self.checks.verdicts.get(found[place], "keep") != "keep"]
            place = next(iter(flagged or undecided), -1)
        else:
            place = here + 1 if way == "down" else here - 1
        return {"id": found[place] if 0 <= place < len(found) else None, "place": place}

    def episode(self, name: str) -> dict[str, Any]:
        """An episode's edits and findings."""
        edit, cases = self._edit(name), self._cases(name)
        kept = range(self._steps(name) or 0)[slice(*edit.get("trim", [None]))]
        scenes = [number if self._scenes.of_finding(case) else None for number, case in enumerate(cases)]
        return {
            "id": name,
            "title": episode_name(name),
            "edit": edit,
            "kept": [kept.start, kept.stop - 1],
            "task": self._task(name),
            "summary": _in_words(edit, kept),
            "proposal": self._proposal(name),
            "findings": finding_rows(list(zip(cases, scenes, strict=True))),
        }

    def scene(self, name: str, finding: int | None) -> dict[str, Any]:
        """Every step of an episode for the player, which with a `finding` opens on its evidence."""
        if self._steps(name) is None:
            return {"scene": None}
        scene = self._scenes.of_episode(self._positions[name])
        cases = self._cases(name)
        if finding in range(len(cases)) and (evidence := self._scenes.of_finding(cases[finding or 0])):
            scene = replace(evidence, steps=scene.steps)
        return {"scene": self._scenes.describe(scene), "filmed": bool(playable_cameras(self._alone(name)))}

    def frames(self, name: str, sheet: int) -> bytes:
        """A JPEG of the cameras at a few steps, one below the other. Decoding goes on from the sheet before."""
        steps = range(self._steps(name) or 0)[sheet * FRAMES_OF_A_SHEET :]
        if sheet < 0 or not steps or not (cameras := playable_cameras(episode := self._alone(name))):
            raise ConfigError(f"{episode_name(name)} has no frames from step {sheet * FRAMES_OF_A_SHEET} on")
        expected, frames = self._filming or (None, None)
        if frames is None or expected != (name, sheet):
            if frames is not None:
                frames.close()
            frames = CameraStrip.for_player(episode, cameras, _WIDTH, _TALLEST).frames(steps, mark_damage=True)
        self._filming = None
        pictures = [next(frames).copy() for _ in steps[:FRAMES_OF_A_SHEET]]
        self._filming = (name, sheet + 1), frames
        return encode_jpeg(np.concatenate(pictures), quality=85)

    def decide(self, name: str, changes: Mapping[str, Any]) -> None:
        """Change some of an episode's edits, where None removes one, and save the file."""
        edits = self._load()  # it may have been changed by hand, or by another page
        before = edits.episodes.get(name, {})
        self._save(edits, name, {**before, **changes})
        if edits.episodes.get(name, {}) != before:
            self._undoable.append((name, before))

    def undo(self) -> str | None:
        """Take the last decision back, and give its episode."""
        if not self._undoable:
            return None
        self._save(self._load(), *self._undoable[-1])
        return self._undoable.pop()[0]

    def _load(self) -> Edits:
        edits = Edits.load(self.file, missing_ok=True)
        edits.check(self.dataset)
        return edits

    def _save(self, edits: Edits, name: str, edit: Mapping[str, Any]) -> None:
        edits.set(self.dataset, name, edit)
        edits.save(self.file)
        self._edits = edits

    def _follow_checks(self, quick: bool) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy the locks of the server's threads
        receiver, sender = context.Pipe(duplex=False)
        has_frames = bool(self.dataset.cameras)
        passes: list[list[str] | None] = [[], None] if has_frames and not quick else [[]]
        context.Process(target=_check, args=(self.dataset, passes, sender), daemon=True).start()
        sender.close()
        last = "only the numbers are checked" if has_frames and quick else "all checked"
        try:
            for number in range(1, len(passes) + 1):
                result: CheckResult = receiver.recv()
                proposals = {change.episode: change for change in proposed_changes(result)}
                is_done = number == len(passes)
                status = last if is_done else "checking the frames"
                self.checks = _Checks(result.verdicts, cases_by_episode(result), proposals, status, number, is_done)
        except EOFError:
            self.checks = replace(self.checks, status="the checks failed; see the terminal", passes=-1, is_done=True)

    @cached_property
    def _scenes(self) -> Scenes:
        return Scenes(self.dataset)

    def _recorded_task(self, position: int) -> str:
        """Tasks are read a block at a time, so that the first rows of a long list do not wait for all."""
        block, place = divmod(position, _TASKS_AT_ONCE)
        if block not in self._tasks:
            positions = np.arange(position - place, min((block + 1) * _TASKS_AT_ONCE, len(self.dataset)))
            self._tasks[block] = self.dataset.instructions_at(positions, np.zeros_like(positions))
        return self._tasks[block][place]

    @cached_property
    def _lengths(self) -> list[int]:
        return self.dataset.lengths.tolist()

    def _alone(self, name: str) -> Dataset:
        return self.dataset.select([self._positions[name]])

    def _edit(self, name: str) -> dict[str, Any]:
        return self._edits.episodes.get(name, {})

    def _cases(self, name: str) -> list[Finding]:
        return self.checks.cases.get(name, [])[:_MOST_FINDINGS]

    def _steps(self, name: str) -> int | None:
        """None for an episode that cannot be read."""
        if name in self._positions:
            return self._lengths[self._positions[name]]
        if name not in self.checks.verdicts:
            raise DatasetError(f"{self.dataset.path}: there is no episode {name}")
        return None

    def _task(self, name: str) -> str:
        recorded = self._recorded_task(self._positions[name]) if name in self._positions else ""
        return self._edit(name).get("instruction", recorded)

    def _row(self, name: str) -> dict[str, Any]:
        return {
            "id": name,
            "verdict": self.checks.verdicts.get(name, "checking"),
            "decision": self._decision(name),
            "kinds": list(dict.fromkeys(KINDS[case.kind].title for case in self._cases(name))),
            "task": self._task(name)[:200],
            "steps": self._steps(name),
        }

    def _decision(self, name: str) -> str:
        edit = self._edit(name)
        if "keep" in edit:
            return "kept" if edit["keep"] else "dropped"
        return "edited" if edit else ""

    def _listed(self, query: str, sort: str, descending: bool) -> list[str]:
        found, verdicts, query = self._ids, self.checks.verdicts, query.strip().lower()
        if number := re.fullmatch(r"(?:episode[\s_]*)?0*(\d+)", query):  # as in 15, train/15 or episode_15.hdf5
            ends_in_it = re.compile(rf"(?<!\d)0*{number[1]}\D*$")
            found = [name for name in found if ends_in_it.search(re.sub(r"\.[a-zA-Z]\w*$", "", name))]
        elif query in VERDICTS:
            found = [name for name in found if verdicts.get(name) == query]
        elif query:
            found = [name for name in found if query in self._words(name).lower()]
        keys: dict[str, Any] = {
            "episode": natural_order,
            "verdict": lambda name: VERDICTS.index(verdicts.get(name, "keep")),  # type: ignore[arg-type]
            "findings": lambda name: -len(self.checks.cases.get(name, ())),
            "task": self._task,
            "steps": lambda name: self._steps(name) or 0,
        }
        return sorted(found, key=keys[sort], reverse=descending) if sort in keys else found

    def _words(self, name: str) -> str:
        return f"{name} {self._decision(name)} {self._task(name)} {search_words(self._cases(name))}"

    def _proposal(self, name: str) -> dict[str, Any] | None:
        """What `clean` would do, with the changes that accept and reject it."""
        if (change := self.checks.proposals.get(name)) is None:
            return None
        edit = self._edit(name)
        start, stop = edit.get("trim", (None, None))
        if change.action == "drop":
            what, is_accepted = "dropping it", edit.get("keep") is False
            accept: dict[str, Any] = {"keep": False}
            reject: dict[str, Any] = {"keep": True, "reason": None}
        else:
            what, is_accepted = f"cutting its first {counted(change.steps, 'step')}", start == change.steps
            accept = {"keep": True, "trim": [change.steps, stop]}
            reject = {"keep": True, "trim": None if stop is None else [0, stop], "reason": None}
        state = "accepted" if is_accepted else "rejected" if edit.get("keep") else None
        text = f"gymreel clean proposes {what}: {KINDS[change.kind].title.lower()}."
        return {"text": text, "state": state, "accept": accept, "reject": reject}


def _in_words(edit: Mapping[str, Any], kept: range) -> str:
    parts = [f"Steps {kept.start} to {kept.stop - 1} stay."] if "trim" in edit else []
    parts += ["The task is corrected."] if "instruction" in edit else []
    parts += [f"Reason: {edit['reason']}"] if "reason" in edit else []
    return " ".join(parts)


def _check(dataset: Dataset, passes: list[list[str] | None], sender: Any) -> None:
    def end_with_the_server() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(0)

    threading.Thread(target=end_with_the_server, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server
    if hasattr(os, "nice"):
        os.nice(10)
    for cameras in passes:
        sender.send(check_dataset(dataset, cameras))
