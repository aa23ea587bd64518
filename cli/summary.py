"""What is in a recording, as plain values and as text."""

import json
import string
import textwrap
from collections import Counter, defaultdict
from itertools import groupby
from typing import Any

from ..episodes import Dataset
from ..support.errors import listed
from ..support.terminal import counted, figure, printable, table

_MOST_TASKS, _MOST_JOINTS, _MOST_VALUES, _MOST_FOR_METADATA = 10, 64, 3, 1000


def summarize(dataset: Dataset) -> dict[str, Any]:
    """All of it comes from the index: no frame is decoded."""
    lengths, steps = dataset.lengths, int(dataset.lengths.sum())
    shapes = {name: list(space.shape or ()) for name, space in dataset.observation_space([]).items()}
    lacking = {name: dataset.episodes_without(name) for name in dataset.absent_cameras}
    tasks = Counter(episode.instruction for episode in dataset if episode.instruction)
    has_state_vector = "state" in shapes and len(shapes["state"]) <= 1
    return {
        "path": str(dataset.path),
        "format": dataset.format,
        "robot": dataset.robot,
        "fps": dataset.fps,
        "split": dataset.split_name,
        "splits": dataset.splits,
        "episodes": len(dataset),
        "steps": steps,
        "seconds": steps / dataset.fps if dataset.fps else None,
        "shortest": int(lengths.min()),
        "longest": int(lengths.max()),
        "cameras": _frame_shapes(dataset, dataset.cameras, lacking),
        "depth_cameras": _frame_shapes(dataset, dataset.depth_cameras, lacking),
        "absent_cameras": dataset.absent_cameras,
        "episodes_without": lacking,
        "sensors": shapes,
        "arrays": {name: list(dataset[0].array(name)[0].shape) for name in dataset.arrays},
        "metadata": _metadata(dataset),
        "action": _ranges(dataset, "action", dataset.action_names),
        "state": _ranges(dataset, "state", dataset.state_names) if has_state_vector else [],
        "schema": dataset.schema.to_dict(),
        "tasks": [{"instruction": text, "episodes": count} for text, count in tasks.most_common()],
        "episode_ids": dataset.ids,
        "skipped": [{"id": damage.id, "reason": damage.reason} for damage in dataset.skipped],
        "notes": dataset.notes,
        "assumed": dataset.assumed,
    }


def _frame_shapes(dataset: Dataset, cameras: list[str], lacking: dict[str, list[str]]) -> dict[str, list[int]]:
    shapes = {}
    for name in cameras:
        if len(having := dataset.without(lacking[name]) if name in lacking else dataset):
            shapes[name] = list(having[:1].observation_space([name])[name].shape or ())
    return shapes


def _metadata(dataset: Dataset) -> dict[str, list[dict[str, Any]]]:
    """For each field that is stored once an episode, its most common values, as JSON text, among the first episodes."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for episode in dataset[:_MOST_FOR_METADATA]:
        for name, value in episode.metadata.items():
            counts[name][textwrap.shorten(json.dumps(value, ensure_ascii=False)[:200], 60, placeholder="...")] += 1
    return {
        name: [{"value": text, "episodes": count} for text, count in values.most_common(_MOST_VALUES + 1)]
        for name, values in counts.items()
    }


def _ranges(dataset: Dataset, column: str, names: list[str]) -> list[dict[str, Any]]:
    low, high = (bound.astype(float).tolist() for bound in dataset.bounds(column))
    return [{"name": name, "min": a, "max": b} for name, a, b in zip(names, low, high, strict=True)]


def facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The summary's single facts, each with a label."""
    span = "-".join(dict.fromkeys(figure(summary[end]) for end in ("shortest", "longest")))
    rate = f" ({duration(summary['seconds'])} at {summary['fps']:g} Hz)" if summary["fps"] else ""
    rows = {
        "format": summary["format"],
        "robot profile": summary["robot"],
        "split": summary["split"]
        and summary["split"] + (f", of {listed(summary['splits'])}" * (len(summary["splits"]) > 1)),
        "episodes": f"{summary['episodes']:,}, of {span} steps",
        "steps": f"{summary['steps']:,}{rate}",
        "cameras": _shapes(summary["cameras"]) or "none",
        "depth cameras": _shapes(summary["depth_cameras"]),
        "sensors": _shapes(summary["sensors"]) or "none",
        "arrays": _shapes(summary["arrays"]),
        "labels": summary["schema"]["roles"]["labels"] and listed(summary["schema"]["roles"]["labels"]),
        "skipped": summary["skipped"] and counted(len(summary["skipped"]), "damaged episode"),
    }
    return [
        *((label, value) for label, value in rows.items() if value),
        *(("missing camera", _lack(summary, name, ids)) for name, ids in summary["episodes_without"].items()),
        *(("episode metadata", _values(name, values)) for name, values in summary["metadata"].items()),
        *(("assumed", text) for text in summary["assumed"]),
        *(("ignored", note) for note in summary["notes"] if not note.endswith(tuple(summary["assumed"]))),
    ]


def _lack(summary: dict[str, Any], camera: str, ids: list[str]) -> str:
    if len(ids) == summary["episodes"]:
        return f"{camera} has no video in any episode"
    episodes = f"{'episode' if len(ids) == 1 else 'episodes'} {listed(ids)}"
    return f"{camera} has no video in {episodes}. --on-error skip goes on without {'it' if len(ids) == 1 else 'them'}"


def _values(name: str, values: list[dict[str, Any]]) -> str:
    shown = ", ".join(f"{entry['value']} ({entry['episodes']:,})" for entry in values[:_MOST_VALUES])
    return f"{name}: {shown}{', ...' if len(values) > _MOST_VALUES else ''}"


def range_tables(summary: dict[str, Any]) -> list[list[list[Any]]]:
    """Tables of the joints' ranges, each with its heading: one where action and state have the same joints."""
    action, state = ([[*joint.values()] for joint in summary[column]] for column in ("action", "state"))
    if [row[0] for row in action] == [row[0] for row in state]:
        rows = ([*ours, *theirs[1:]] for ours, theirs in zip(action, state, strict=True))
        return [[["joint", "action min", "action max", "state min", "state max"], *rows]]
    return [[[name, "min", "max"], *rows] for name, rows in (("action", action), ("state", state)) if rows]


def meanings(summary: dict[str, Any], vector: str) -> list[list[str]]:
    """A table of what the columns of the "action" or the "state" are. Neighbours that are alike share a row."""
    schema = summary["schema"]
    columns, state = schema[vector]["columns"], [column["name"] for column in schema["state"]["columns"]]

    def likeness(number: int) -> tuple[str, int | None]:
        position = columns[number]["position"]
        return _meaning(schema[vector], number), None if position is None else position - number

    rows = [[vector, "meaning (known from)", "position in the state" * (vector == "action")]]
    for (meaning, shift), run in groupby(range(len(columns)), likeness):
        numbers = list(run)
        position = "" if shift is None else _from_to([state[number + shift] for number in numbers])
        rows.append([_from_to([columns[number]["name"] for number in numbers]), meaning, position])
    return rows


def _from_to(names: list[str]) -> str:
    """`joint_0 to 6`, or `waist to elbow`."""
    stem = names[0].rstrip(string.digits)
    last = names[-1].removeprefix(stem) if names[-1].rstrip(string.digits) == stem else names[-1]
    return names[0] if len(names) == 1 else f"{names[0]} to {last}"


def _meaning(vector: dict[str, Any], number: int) -> str:
    column = vector["columns"][number]
    angle = f"wraps in {'degrees' if column['turn'] == 360 else 'radians'}"
    words = {"kind": column["kind"], "gripper": "gripper", "turn": angle}
    parts = [f"{text} ({column['known'][fact]})" for fact, text in words.items() if fact in column["known"]]
    for rotation in vector["rotations"]:
        if number in rotation["position"] + rotation["columns"]:
            part = "position" if number in rotation["position"] else rotation["form"]
            pose = f" of the pose {rotation['name']}" if rotation["name"] in vector["poses"] else ""
            parts.append(f"{part}{pose} ({rotation['known']})")
    return ", ".join(parts if column["kind"] else ["kind unknown", *parts])


def paragraphs(summary: dict[str, Any]) -> list[str]:
    ranges = [_cut(rows, _MOST_JOINTS, numbers=(1, 2, 3, 4)) for rows in range_tables(summary)]
    tasks = [["episodes", "task"], *([task["episodes"], task["instruction"]] for task in summary["tasks"])]
    return [
        printable(summary["path"]),
        table(facts(summary)),
        *ranges,
        *(_cut(meanings(summary, name), _MOST_JOINTS, numbers=()) for name in ("action", "state") if summary[name]),
        _cut(tasks, _MOST_TASKS, numbers=(0,)) if summary["tasks"] else "The recording names no task.",
    ]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _shapes(shapes: dict[str, list[int]]) -> str:
    return ", ".join(f"{name} {'x'.join(map(str, shape))}".strip() for name, shape in shapes.items())


def _cut(rows: list[list[Any]], most: int, numbers: tuple[int, ...]) -> str:
    more = len(rows) - 1 - most
    return table(rows[: most + 1], numbers) + (f"\nand {more:,} more; --json lists all" if more > 0 else "")
