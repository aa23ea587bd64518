"""One episode as a reader gives it, and the values that are stored once for it: fields and instructions."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..containers.tracks import Track

MAX_FIELD_VALUES = 128
MAX_FIELD_CHARACTERS = 16_000
CLOCKS = ("timestamp", "timestamps", "time")
_RATE_NAMES = ("fps", "frame_rate", "control_freq", "frequency")
_INSTRUCTION_NAMES = ("language_raw", "task", "task_description", "language", "lang", "mission", "prompt")


@dataclass
class Scan:
    """One episode: its numbers, and where its frames lie. Every array has one row per step."""

    id: str
    actions: np.ndarray | dict[str, np.ndarray]
    observations: dict[str, np.ndarray] = field(default_factory=dict)
    cameras: dict[str, Track] = field(default_factory=dict)
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    rewards: np.ndarray | None = None
    terminated: bool = False
    has_final_observation: bool = False  # observations and cameras then have one row more
    instruction: str = ""
    rewordings: list[list[str]] = field(default_factory=list)  # of the instruction, in groups of one kind
    later_instructions: list[tuple[int, str]] = field(default_factory=list)  # each holds from its step on
    action_names: list[str] | None = None
    state_names: list[str] | None = None
    action_groups: dict[str, list[int]] = field(default_factory=dict)  # named sets of columns, such as an arm
    state_groups: dict[str, list[int]] = field(default_factory=dict)
    absent_cameras: dict[str, str] = field(default_factory=dict)  # declared, but without a file; and why
    arrays: dict[str, Track] = field(default_factory=dict)  # point clouds and other large columns, read when asked for
    metadata: dict[str, Any] = field(default_factory=dict)  # what is stored once per episode, as JSON values
    assumed: list[str] = field(default_factory=list)  # what the files cannot tell, such as the channel order
    left_out: list[str] = field(default_factory=list)  # stored columns that none of the above holds
    depth_cameras: list[str] = field(default_factory=list)  # those cameras that are depth though their dtype is uint8
    is_lenient: bool = False  # whether an infinite state, or NaN in another sensor, may be what an env gave
    fps: float | None = None  # where the episode's own file stores a rate
    facts_used: int = 0  # how many of the reader's first `shared_facts` this scan follows from

    def add_fields(self, fields: Mapping[str, Any]) -> None:
        """Put values in the metadata, with JSON texts parsed. What is too large or not plain data is left out."""
        for name, value in fields.items():
            plain = json_value(value) if _is_small(value) else None
            if plain is None:
                self.left_out.append(name)
            else:
                self.metadata[name.replace("/", ".")] = plain

    def add_texts(self, columns: Mapping[str, Sequence[str]]) -> None:
        """Take in columns with one text per step.

        The first instruction that is not blank is the episode's, and further ones are its rewordings. Any other
        column is a field if it never changes, and is left out if it does.
        """
        names = instruction_names(columns)
        filled = [name for name in names if any(columns[name])]
        for name, texts in columns.items():
            if name in filled[:1]:
                self.set_instructions(texts)
            elif len(set(texts)) > 1:
                self.left_out.append(name)
            elif texts and (name in filled or name not in names):
                self.add_fields({name: texts[0]})
        numbered = [name for name in filled[1:] if name.rstrip("_0123456789") == names[0]]
        if numbered:
            self.rewordings.append([next(filter(None, columns[name])) for name in numbered])

    def set_instructions(self, texts: Iterable[str]) -> None:
        """Take the instruction from one text per step. A blank text continues the one before."""
        changes: list[tuple[int, str]] = []
        for step, text in enumerate(texts):
            if text and (not changes or text != changes[-1][1]):
                changes.append((step, text))
        if changes:
            self.instruction, self.later_instructions = changes[0][1], changes[1:]


def json_value(value: Any) -> Any:
    """A stored value in JSON's types, or None if it has no such form."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes | str):
        text = as_text(value)
        with suppress(ValueError, RecursionError):
            return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
        return text
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    return value if isinstance(value, int | float | dict) else None


def as_text(value: Any) -> str:
    """A string, or the first in an array of them. Numbers give ""."""
    first = value if isinstance(value, bytes | str) else next(iter(np.ravel(value)), "")
    if isinstance(first, bytes):
        return first.decode(errors="replace")
    return str(first) if isinstance(first, str) else ""


def nested(value: Any, *path: str) -> Any:
    """What a field holds under these keys, through JSON texts too; None where it has no such entry."""
    for key in path:
        value = value if isinstance(value, Mapping) else json_value(value)
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def stored_rate(fields: Any) -> float | None:
    """The steps per second that one of these fields states."""
    for name, value in fields.items() if isinstance(fields, Mapping) else ():
        if name.rpartition("/")[2].lower() in _RATE_NAMES:
            with suppress(TypeError, ValueError):
                if 0 < (rate := float(np.asarray(value).item())) < math.inf:
                    return rate
    return None


def measured_rate(labels: Mapping[str, np.ndarray]) -> float | None:
    """The steps per second that a label of times in seconds shows."""
    seconds = next((labels[name] for name in CLOCKS if name in labels), None)
    if seconds is None or seconds.dtype.kind != "f" or seconds.size != len(seconds) or len(seconds) < 2:
        return None
    step = float(np.median(np.diff(seconds.ravel())))
    return round(1 / step, 2) if 1e-3 <= step < 1 else None


def instruction_names(names: Iterable[str]) -> list[str]:
    """The names under which a text is the task in words, best first. A bare `task` may be just a task's name."""
    found = [
        name
        for name in names
        if "instruction" in name.lower() or name.lower().replace("/", ".").rpartition(".")[2] in _INSTRUCTION_NAMES
    ]
    return sorted(found, key=lambda name: (name == "task", "instruction" not in name.lower(), len(name), name))


def listed_texts(content: Any, key: str) -> list[str]:
    """An entry of a JSON object that may be a text, a list of them, or absent."""
    if not isinstance(content, dict):
        raise ValueError("expected a JSON object of instructions")
    value = content.get(key) or []
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{key} must be a text or a list of texts")
    return texts


def texts_from_codes(codes: np.ndarray) -> list[str] | None:
    """Rows of zero-padded UTF-8 codes as texts; None for other numbers, such as token ids."""
    if codes.ndim != 2 or codes.shape[1] < 2 or codes.dtype.kind not in "iu" or ((codes < 0) | (codes > 255)).any():
        return None
    try:
        texts = [row.tobytes().rstrip(b"\0").decode() for row in codes.astype(np.uint8)]
    except UnicodeDecodeError:
        return None
    return texts if all("".join(text.split()).isprintable() for text in set(texts)) else None


def _is_small(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return value.size <= MAX_FIELD_VALUES
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return len(value if isinstance(value, bytes | str) else str(value)) <= MAX_FIELD_CHARACTERS
