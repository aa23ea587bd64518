"""What is in a recording, as plain values and as text."""

from collections import Counter
from typing import Any

from ..episodes import Dataset
from ..support.tables import counted, figure, printable, table

_MOST_TASKS, _MOST_JOINTS = 10, 64


def summarize(dataset: Dataset) -> dict[str, Any]:
    """All of it comes from the index: no episode is read."""
    lengths, steps = dataset.lengths, int(dataset.lengths.sum())
    present = [name for name in dataset.cameras if name not in dataset.absent_cameras]
    shapes = {name: list(space.shape or ()) for name, space in dataset.observation_space(present).items()}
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
        "cameras": {name: shapes[name] for name in present},
        "absent_cameras": dataset.absent_cameras,
        "sensors": {name: shape for name, shape in shapes.items() if name not in present},
        "action": _ranges(dataset, "action", dataset.action_names),
        "state": _ranges(dataset, "state", dataset.state_names) if has_state_vector else [],
        "tasks": [{"instruction": text, "episodes": count} for text, count in tasks.most_common()],
        "episode_ids": dataset.ids,
        "skipped": [damage._asdict() for damage in dataset.skipped],
        "notes": dataset.notes,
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
        "split": summary["split"] and f"{summary['split']} (the recording has {', '.join(summary['splits'])})",
        "episodes": f"{summary['episodes']:,}, of {span} steps",
        "steps": f"{summary['steps']:,}{rate}",
        "cameras": _shapes(summary["cameras"]) or "none",
        "missing cameras": ", ".join(summary["absent_cameras"]),
        "sensors": _shapes(summary["sensors"]) or "none",
        "skipped": summary["skipped"] and counted(len(summary["skipped"]), "damaged episode"),
        "passed over": "; ".join(summary["notes"]),
    }
    return [(label, value) for label, value in rows.items() if value]


def range_tables(summary: dict[str, Any]) -> list[list[list[Any]]]:
    """Tables of the joints' ranges, each with its heading: one where action and state have the same joints."""
    action, state = ([[*joint.values()] for joint in summary[column]] for column in ("action", "state"))
    if [row[0] for row in action] == [row[0] for row in state]:
        rows = ([*ours, *theirs[1:]] for ours, theirs in zip(action, state, strict=True))
        return [[["joint", "action min", "action max", "state min", "state max"], *rows]]
    return [[[name, "min", "max"], *rows] for name, rows in (("action", action), ("state", state)) if rows]


def paragraphs(summary: dict[str, Any]) -> list[str]:
    ranges = [_cut(rows, _MOST_JOINTS, numbers=(1, 2, 3, 4)) for rows in range_tables(summary)]
    tasks = [["episodes", "task"], *([task["episodes"], task["instruction"]] for task in summary["tasks"])]
    return [
        printable(summary["path"]),
        table(facts(summary)),
        *ranges,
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
