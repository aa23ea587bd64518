"""Instructions: RDT's file of rewordings, and texts that change within an episode."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..storage.files import read_json, reading
from .reader import Scan

_RDT_FILE = "expanded_instruction_gpt-4-turbo.json"


def rdt_instruction_file(episode_file: str) -> str:
    """Where RDT keeps the instructions for an episode's file."""
    folder, slash, _ = episode_file.rpartition("/")
    return f"{folder}{slash}{_RDT_FILE}"


def add_rdt_instructions(scan: Scan, path: str) -> Scan:
    """Take a scan's instruction and its rewordings from RDT's file at `path`, if there is one."""
    if Path(path).exists():
        with reading(path):
            content = read_json(path)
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
