"""Instructions: in fields, in a text or byte codes a step, and in RDT's file of rewordings."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..files import File, reading
from .fields import add_fields, as_text
from .reader import Scan

_RDT_FILE = "expanded_instruction_gpt-4-turbo.json"
_NAMES = ("language_raw", "task", "task_description", "language", "lang", "mission", "prompt")


def names_instruction(name: str) -> bool:
    """Whether a text under this name is the task in words."""
    return "instruction" in name.lower() or name.lower().replace("/", ".").rpartition(".")[2] in _NAMES


def field_instruction(fields: Mapping[str, Any]) -> str:
    """The instruction among the values that are stored once an episode."""
    return next(filter(None, (as_text(fields[name]) for name in _instruction_names(fields))), "")


def texts_from_codes(codes: np.ndarray) -> list[str] | None:
    """Rows of zero-padded UTF-8 codes as texts; None for other numbers, such as token ids."""
    if codes.ndim != 2 or codes.shape[1] < 2 or codes.dtype.kind not in "iu" or ((codes < 0) | (codes > 255)).any():
        return None
    try:
        texts = [row.tobytes().rstrip(b"\0").decode() for row in codes.astype(np.uint8)]
    except UnicodeDecodeError:
        return None
    return texts if all("".join(text.split()).isprintable() for text in set(texts)) else None


def pop_coded_instructions(values: dict[str, np.ndarray], kept: Collection[str]) -> dict[str, list[str]]:
    """Take out of numeric columns the instructions that are stored as UTF-8 codes."""
    decoded = {name: texts_from_codes(values[name]) for name in values if names_instruction(name) and name not in kept}
    found = {name: texts for name, texts in decoded.items() if texts is not None}
    for name in found:
        del values[name]
    return found


def add_instruction_columns(scan: Scan, columns: Mapping[str, Sequence[str]]) -> Scan:
    """Take in columns with a text a step.

    The first instruction that is not blank is the episode's, and further ones are its rewordings. Any other column
    is a field if it never changes, and is left out if it does.
    """
    names = _instruction_names(columns)
    filled = [name for name in names if any(columns[name])]
    for name, texts in columns.items():
        if name in filled[:1]:
            add_step_instructions(scan, texts)
        elif len(set(texts)) > 1:
            scan.left_out.append(name)
        elif texts and (name in filled or name not in names):
            add_fields(scan, {name: texts[0]})
    wordings = [next(filter(None, columns[name])) for name in filled[1:] if name.rstrip("_0123456789") == names[0]]
    scan.rewordings += [wordings] if wordings else []
    return scan


def rdt_instruction_file(episode_file: str) -> str:
    """Where RDT keeps the instructions for an episode's file."""
    folder, slash, _ = episode_file.rpartition("/")
    return f"{folder}{slash}{_RDT_FILE}"


def add_rdt_instructions(scan: Scan, file: File) -> Scan:
    """Take a scan's instruction and its rewordings from RDT's file, if there is one."""
    if file.exists:
        with reading(file):
            content = file.read_json()
            scan.instruction = (as_texts(content, "instruction") or [scan.instruction])[0]
            scan.rewordings = [as_texts(content, f"{kind}_instruction") for kind in ("simplified", "expanded")]
    return scan


def add_step_instructions(scan: Scan, texts: Sequence[str]) -> Scan:
    """Take a scan's instruction from one text a step. A blank text continues the one before."""
    changes: list[tuple[int, str]] = []
    for step, text in enumerate(texts):
        if text and (not changes or text != changes[-1][1]):
            changes.append((step, text))
    if changes:
        scan.instruction, scan.later_instructions = changes[0][1], changes[1:]
    return scan


def as_texts(content: Any, key: str) -> list[str]:
    """An entry of a JSON object that may be a text, a list of them, or absent."""
    if not isinstance(content, dict):
        raise ValueError("expected a JSON object of instructions")
    value = content.get(key) or []
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"{key} must be a text or a list of texts")
    return texts


def _instruction_names(names: Mapping[str, Any]) -> list[str]:
    """Those called instruction first, and a bare `task`, which may be just a task's name, last."""
    found = filter(names_instruction, names)
    return sorted(found, key=lambda name: (name == "task", "instruction" not in name.lower(), len(name), name))
