"""How many faults the checks find when they are injected into real recordings, and how many episodes they flag without.

`python -m benchmarks.checks FOLDER...` takes each entry of these folders as a recording; by default the samples.
Each round spoils a quarter of a recording's episodes, writes them all as a LeRobot set, and checks that set.
"""

import json
import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.random import Generator

import gymreel
from gymreel.episodes import Dataset, check_dataset, clean_dataset
from gymreel.episodes.checks import KINDS, CheckResult, Finding, check_recording
from gymreel.frames.video_writer import VideoWriter

from .harness import samples

EPISODES, TRIALS, FEWEST_STEPS = 24, 6, 40  # for each recording; the trials are for each fault
FILMED_EPISODES, FILMED_STEPS, FRAME_SIZE = 2, 200, (120, 160)
USUAL_FPS = 30  # where a recording has no rate
CAMERA = "observation.images.camera"

Columns = dict[str, np.ndarray]
Steps = tuple[int, int]  # the first and the last


@dataclass
class Trial:
    """An episode to spoil. A fault changes `columns` and returns the steps concerned, or None if it does not apply."""

    dataset: Dataset
    columns: Columns
    before: Columns | None  # the episode before, which stays as it is
    random: Generator

    @property
    def length(self) -> int:
        return len(self.columns["action"])

    def joint(self, paired: bool = False) -> tuple[str, int, int] | None:
        """A joint that holds a position and moves at least as far as the median one: its column, and its two places."""
        schema, choices = self.dataset.schema, []
        for name, quantities, kind in (
            ("action", schema.action, "target"),
            ("observation.state", schema.state, "position"),
        ):
            if not (is_joint := quantities.of_kind(kind) & ~quantities.grippers & ~quantities.turning).any():
                continue
            ranges = np.ptp(self.columns[name], axis=0) * is_joint
            for joint in np.flatnonzero((ranges > 0) & (ranges >= np.median(ranges[is_joint]))).tolist():
                if not paired or (name == "action" and quantities[joint].position is not None):
                    choices.append((name, joint, quantities[joint].position))
        return choices[self.random.integers(len(choices))] if choices else None

    def step(self) -> int:
        return int(self.random.integers(5, self.length - 5))

    def stretch(self, values: np.ndarray) -> slice:
        """About a second and a half in which `values` change by a third of their range or more, if there is such."""
        count = min(max(20, round(1.5 * (self.dataset.fps or USUAL_FPS))), self.length // 2)
        changes = np.abs(values[count:] - values[:-count])
        starts = np.flatnonzero(changes >= min(np.ptp(values) / 3, changes.max()))
        return slice(start := int(self.random.choice(starts)), start + count)


def _leap(trial: Trial, steps: int | None) -> Steps | None:
    if not (chosen := trial.joint()):
        return None
    values, step = trial.columns[chosen[0]][:, chosen[1]], trial.step()
    values[step : steps and step + steps] += (
        trial.random.choice([-1, 1]) * trial.random.uniform(0.5, 1) * np.ptp(values)
    )
    return step, step


def spike(trial: Trial) -> Steps | None:
    return _leap(trial, 1)


def slip(trial: Trial) -> Steps | None:
    return _leap(trial, None)


def stall(trial: Trial) -> Steps | None:
    if not (chosen := trial.joint(paired=True)):
        return None
    asked, reached = trial.columns["action"][:, chosen[1]], trial.columns["observation.state"][:, chosen[2]]
    span = trial.stretch(reached)
    # It counts once the command has been a third of its range away for half of that time.
    if np.median(np.abs(asked[span] - reached[span.start])) < np.ptp(asked) / 3:
        return None
    reached[span] = reached[span.start]
    return span.start, span.stop - 1


def _in_state(trial: Trial, change: Callable[[np.ndarray], np.ndarray]) -> Steps | None:
    if not (chosen := trial.joint(paired=True)):
        return None
    state = trial.columns["observation.state"]
    state[:, chosen[2]] = change(state[:, chosen[2]])
    return 0, trial.length - 1


def dead_sensor(trial: Trial) -> Steps | None:
    return _in_state(trial, lambda values: values[0])


def reversed_sign(trial: Trial) -> Steps | None:
    return _in_state(trial, np.negative)


def degrees(trial: Trial) -> Steps | None:
    if not trial.joint(paired=True):
        return None
    trial.columns["action"] *= 180 / np.pi
    return 0, trial.length - 1


def copied_state(trial: Trial) -> Steps | None:
    if not trial.joint(paired=True):
        return None
    for joint, column in enumerate(trial.dataset.schema.action.positions):
        if column is not None:
            trial.columns["action"][:, joint] = trial.columns["observation.state"][:, column]
    return 0, trial.length - 1


def wait(trial: Trial) -> Steps | None:
    """The first pose for two to four seconds, with no move commanded, and a little noise in the state."""
    action = trial.dataset.schema.action
    if "observation.state" not in trial.columns:
        return None
    count = max(round(trial.random.uniform(2, 4) * (trial.dataset.fps or USUAL_FPS)), trial.length // 10)
    tick = np.median(np.diff(trial.columns["timestamp"]))
    for name, values in trial.columns.items():
        trial.columns[name] = np.concatenate([values[[0] * count], values])
    trial.columns["timestamp"] += tick * np.minimum(np.arange(trial.length), count)
    trial.columns["action"][:count, ~action.of_kind("target") & ~action.grippers] = 0
    state = trial.columns["observation.state"]
    state[:count] += trial.random.normal(0, 5e-4, state[:count].shape) * np.ptp(
        trial.dataset.schema.state.continuous(state), axis=0
    )
    return 0, count - 1


def stale_state(trial: Trial) -> Steps | None:
    """It counts if the episode before ended a quarter of a joint's range from where this one starts."""
    if trial.before is None or not (chosen := trial.joint()) or chosen[0] == "action":
        return None
    state, last = trial.columns["observation.state"], trial.before["observation.state"][-1]
    if abs(last - state[0])[chosen[1]] < np.ptp(state[:, chosen[1]]) / 4:
        return None
    state[0] = last
    return 0, 0


def stored_twice(trial: Trial) -> Steps | None:
    if trial.before is None:
        return None
    trial.columns.update(deepcopy(trial.before))
    return 0, trial.length - 1


def nan(trial: Trial) -> Steps:
    trial.columns["action"][step := trial.step(), 0] = np.nan
    return step, step


def clock_gap(trial: Trial) -> Steps:
    times = trial.columns["timestamp"]
    times[(step := trial.step()) :] += trial.random.integers(2, 10) * np.median(np.diff(times))
    return step, step


def slow_clock(trial: Trial) -> Steps:
    trial.columns["timestamp"] *= trial.random.uniform(1.05, 1.2)
    return 0, trial.length - 1


def frozen_frames(trial: Trial) -> Steps | None:
    if not (chosen := trial.joint()):
        return None
    span = trial.stretch(trial.columns[chosen[0]][:, chosen[1]])
    trial.columns[CAMERA][span] = trial.columns[CAMERA][span.start]
    return span.start, span.stop - 1


def black_frames(trial: Trial) -> Steps:
    step = trial.step()
    trial.columns[CAMERA][step : step + 5] = 0
    return step, step + 4


Fault = Callable[[Trial], Steps | None]
# Each fault with its words for the table, and the kind of finding that counts.
OF_NUMBERS: dict[Fault, tuple[str, str]] = {
    spike: ("one value is off by half to all of the joint's range", "jump"),
    slip: ("the same, from one step to the end", "jump"),
    stall: ("a joint stands still for 1.5 s while its command moves on", "stalled_joint"),
    dead_sensor: ("a joint's state never changes", "constant_joint"),
    reversed_sign: ("a joint's state has the other sign", "reversed_joint"),
    degrees: ("the actions are 57 times too large", "scale_mismatch"),
    copied_state: ("the actions are the state", "action_equals_state"),
    wait: ("the robot waits for 2 to 4 s first", "idle_start"),
    stale_state: ("the first state is the last of the episode before", "stale_start"),
    stored_twice: ("an episode is stored twice", "duplicate_episode"),
    nan: ("one action is NaN", "unreadable"),
    clock_gap: ("the clock skips 2 to 9 steps", "clock"),
    slow_clock: ("steps take 5% to 20% longer than the rate says", "clock"),
}
OF_FRAMES: dict[Fault, tuple[str, str]] = {
    frozen_frames: ("a camera freezes for 1.5 s while a joint moves", "frozen_camera"),
    black_frames: ("five frames are black", "black_camera"),
}


@dataclass
class Tally:
    injected: Counter[Fault] = field(default_factory=Counter)
    found: Counter[Fault] = field(default_factory=Counter)
    missed: dict[Fault, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    cut_beyond_wait: int = 0  # steps
    bystanders: int = 0  # episodes that were checked beside spoilt ones
    bystanders_flagged: int = 0  # those with a finding that they do not have otherwise


def columns_of(dataset: Dataset, filmed: bool) -> list[Columns]:
    episodes = []
    for episode in dataset:
        steps = min(len(episode), FILMED_STEPS) if filmed else len(episode)
        columns = {"action": episode.actions}
        if dataset.state_names:
            columns["observation.state"] = episode.observations["state"]
        columns = {name: values[:steps].reshape(steps, -1).astype(np.float32) for name, values in columns.items()}
        columns["timestamp"] = np.arange(steps) / (dataset.fps or USUAL_FPS)
        if filmed:
            columns[CAMERA] = np.stack(list(episode.frames(readable_cameras(dataset)[0], FRAME_SIZE)[:steps]))
        episodes.append(columns)
    return episodes


def readable_cameras(dataset: Dataset) -> list[str]:
    return [name for name in dataset.cameras if name not in dataset.absent_cameras]


def checked(dataset: Dataset, episodes: list[Columns]) -> CheckResult:
    """The result for these episodes as a LeRobot set with the dataset's names and rate."""
    fps, names = dataset.fps or USUAL_FPS, {"action": dataset.action_names, "observation.state": dataset.state_names}
    features = {
        name: {
            "dtype": "video" if name == CAMERA else "float32",
            "shape": values.shape[1:] or [1],
            "names": names.get(name),
        }
        for name, values in episodes[0].items()
    }
    paths = {"data_path": "data/{episode_index}.parquet", "video_path": "videos/{video_key}/{episode_index}.mp4"}
    info = {"codebase_version": "v2.1", "fps": fps, "total_episodes": len(episodes), "features": features, **paths}
    with tempfile.TemporaryDirectory() as name:
        root, os.environ["XDG_CACHE_HOME"] = Path(name, "set"), name
        for folder in ("meta", "data", f"videos/{CAMERA}"):
            (root / folder).mkdir(parents=True)
        rows = [{"episode_index": n, "tasks": [""], "length": len(e["action"])} for n, e in enumerate(episodes)]
        (root / "meta/info.json").write_text(json.dumps(info))
        (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (root / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": ""}))
        for number, columns in enumerate(episodes):
            table = {name: values.tolist() for name, values in columns.items() if name != CAMERA}
            pq.write_table(pa.table(table), root / f"data/{number}.parquet")
            if CAMERA in columns:
                with VideoWriter(root / f"videos/{CAMERA}/{number}.mp4", fps, crf=28, keyframe_interval=12) as video:
                    for frame in columns[CAMERA]:
                        video.write(frame)
        return check_recording(root)


def inject(dataset: Dataset, faults: dict[Fault, tuple[str, str]], trials: int, tally: Tally) -> None:
    random, sound = np.random.default_rng(1), columns_of(dataset, filmed=faults is OF_FRAMES)
    already = {(case.episode, case.kind): case for case in checked(dataset, sound).cases}
    queue = [fault for _ in range(trials) for fault in faults]
    while queue:
        episodes, spoilt = list(sound), {}
        for number in range(random.integers(min(4, len(sound))), len(sound), 4):
            while queue and number not in spoilt:
                fault, trial = (
                    queue.pop(),
                    Trial(dataset, deepcopy(sound[number]), sound[number - 1] if number else None, random),
                )
                is_new = fault is wait or (str(number), faults[fault][1]) not in already
                if trial.length >= FEWEST_STEPS and is_new and (steps := fault(trial)):
                    episodes[number], spoilt[number] = trial.columns, (fault, steps)
        cases = checked(dataset, episodes).cases if spoilt else []
        flagged = {c.episode for c in cases if (c.episode, c.kind) not in already and KINDS[c.kind].verdict != "keep"}
        tally.bystanders += len(episodes) - len(spoilt) if spoilt else 0
        tally.bystanders_flagged += len(flagged - set(map(str, spoilt)))
        for number, (fault, steps) in spoilt.items():
            hits = [c for c in cases if (c.episode, c.kind) == (str(number), faults[fault][1]) and overlaps(c, steps)]
            tally.injected[fault] += 1
            tally.found[fault] += bool(hits)
            tally.missed[fault].update([] if hits else [Path(dataset.path).name])
            if hits and fault is wait:
                tally.cut_beyond_wait += cut_in_motion(dataset, sound[number], hits[0].last_step - steps[1])


def cut_in_motion(dataset: Dataset, columns: Columns, cut: int) -> int:
    """Of so many first steps, those at which a joint is 2% of its widest range from where it started."""
    state, widest = dataset.schema.state, np.ptp(dataset.bounds("state"), axis=0)
    values = state.continuous(columns["observation.state"])[: max(cut, 1)]
    takes_part = state.of_kind("position") & (widest > 0.1 * np.median(widest))
    return int((np.abs(values - values[0]) > 0.02 * widest)[:, takes_part].any(axis=1).sum())


def overlaps(finding: Finding, steps: Steps) -> bool:
    return finding.step is None or (finding.step <= steps[1] and (finding.last_step or finding.step) >= steps[0])


def recordings(folders: list[Path]) -> Iterator[Dataset]:
    for path in sorted(path for folder in folders for path in folder.iterdir()):
        try:
            yield gymreel.open_dataset(path, split="all")
        except gymreel.DatasetError:
            print(f"Left out, since it does not open as it is: {path.name}", file=sys.stderr)


def as_recorded(dataset: Dataset) -> str:
    """A row on what the checks on numbers make of a recording without any injected fault."""
    result = check_dataset(dataset, cameras=[])
    flagged = defaultdict(set)
    for finding in result.findings:
        if finding.verdict != "keep" and finding.camera is None:
            flagged[f"{finding.verdict} `{finding.kind}`"].update(finding.episodes)
    verdicts = ", ".join(f"{name} {len(ids) or ''}".strip() for name, ids in flagged.items())
    trimmed = sum(change.steps for change in clean_dataset(dataset, cameras=[]).changes)
    return f"| {Path(dataset.path).name} | {len(dataset)} | {result.steps:,} | {verdicts} | {trimmed or ''} |"


def main() -> None:
    tally = Tally()
    print("| recording | episodes | steps | flagged as recorded | steps trimmed |\n|---|---|---|---|---|")
    for dataset in recordings([Path(name) for name in sys.argv[1:]] or [samples()]):
        print(as_recorded(dataset), flush=True)
        if dataset.action_layout.is_discrete or dataset.lengths.max() < FEWEST_STEPS:
            continue
        inject(dataset[:EPISODES], OF_NUMBERS, min(TRIALS, len(dataset)), tally)
        if readable_cameras(filmed := dataset[:FILMED_EPISODES]):
            inject(filmed, OF_FRAMES, len(filmed), tally)
    print("\n| injected fault | check | found | of | missed in |\n|---|---|---|---|---|")
    for fault, (words, kind) in (OF_NUMBERS | OF_FRAMES).items():
        missed = ", ".join(f"{name} {count}" for name, count in tally.missed[fault].items())
        print(f"| {words} | `{kind}` | {tally.found[fault]} | {tally.injected[fault]} | {missed} |")
    found, injected = tally.found.total(), tally.injected.total()
    print(f"| all | | {found} ({found / max(injected, 1):.1%}) | {injected} | |")
    print(f"\nSteps of motion that were trimmed along with an injected wait: {tally.cut_beyond_wait}")
    print(f"Other episodes that were newly flagged: {tally.bystanders_flagged} of {tally.bystanders:,}")


if __name__ == "__main__":
    main()
