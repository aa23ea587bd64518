"""The file of finished episodes from which an evaluation resumes.

It holds one JSON value a line: a header with the settings, then a record for each episode. Version 2 added a digest
of the recording's content, and version 1 is resumed without it.
"""

import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...episodes import Dataset
from ...support.errors import ConfigError, listed, option
from ...support.files import PathLike, write_text
from ...support.json_files import FileFormat, loading, plain
from .jobs import EpisodeRecord
from .settings import digest_content

JOURNAL_FILE = FileFormat("gymreel.journal", 2, "the output= of an evaluation")

_LONGEST_HEADER = 1 << 24
_TOLERANCE = 1e-5  # float32 networks round differently in batches of another size
_ADVICE = "Choose another output=, or delete the file to start again"

logger = logging.getLogger("gymreel.evaluation")


class SourceName(str):
    """A policy's name that says only where its code is, and so does not vouch for its weights."""


class Journal:
    """Opens or starts the file at `path`. One that was written with other settings is refused, and left as it is."""

    def __init__(self, path: PathLike, settings: Mapping[str, Any], dataset: Dataset | None = None) -> None:
        self.path = Path(path).expanduser()
        name = settings.get("policy_name")
        self._is_named = bool(name) and not isinstance(name, SourceName)
        if self.path.is_dir():
            raise ConfigError(f"output must name a file, but {self.path} is a folder")
        content = None if dataset is None else digest_content(dataset)
        if self.path.exists() and self.path.stat().st_size:
            self._check_header(settings, content)
        else:
            write_text(self.path, json.dumps({**JOURNAL_FILE.header, "settings": settings, "data": content}) + "\n")

    def __iter__(self) -> Iterator[EpisodeRecord]:
        with self.path.open("rb") as file:
            file.readline()
            for number, line in enumerate(file, start=2):
                try:
                    if line.strip():
                        yield json.loads(line)
                except ValueError:
                    logger.warning("%s, line %d: ignoring a record that was cut short", self.path, number)

    def add(self, record: EpisodeRecord) -> None:
        """Append a record, on a line of its own even after one that an interruption cut short."""
        with self.path.open("ab+") as file:
            file.seek(-1, 2)
            start = "" if file.read(1) == b"\n" else "\n"
            file.write(f"{start}{json.dumps(record)}\n".encode())

    def confirm(self, record: EpisodeRecord, play_again: Callable[[], EpisodeRecord], compared: Sequence[str]) -> None:
        """Refuse the file unless its episode comes out the same, or the policy is named and never repeats itself."""

        def agree(old: EpisodeRecord, new: EpisodeRecord) -> bool:
            return all(_is_close(plain(old[key]), plain(new[key])) for key in compared if key in old and key in new)

        if agree(record, again := play_again()):
            return
        found = f"{self.path}: episode {record['index']} came out differently when it was played again"
        if agree(again, play_again()):
            raise ConfigError(f"{found}, so the policy, the env or the data has changed. {_ADVICE}")
        if not self._is_named:
            raise ConfigError(
                f"{found}, and again on a second try. A policy or env that cannot repeat itself is resumed only "
                f"under a policy_name= that names its checkpoint, given from the first run on. {_ADVICE}"
            )

    def _check_header(self, settings: Mapping[str, Any], content: str | None) -> None:
        with self.path.open("rb") as file:
            try:
                header = json.loads(file.readline(_LONGEST_HEADER))
            except ValueError:
                header = None
        if not JOURNAL_FILE.matches(header):
            raise ConfigError(
                f"{self.path} exists, and is not the {option('output')} of an evaluation; choose another file"
            )
        with loading(self.path):
            saved = JOURNAL_FILE.content(header)["settings"]
        if header["version"] == 1:
            settings = {key: _as_far_as(saved.get(key), value) for key, value in settings.items()}
        changes = [
            f"{key} was {saved.get(key)!r:.300} and is now {settings.get(key)!r:.300}"
            for key in {**saved, **settings}
            if saved.get(key) != settings.get(key)
        ]
        if changes:
            raise ConfigError(f"{self.path} is from an evaluation with other settings: {listed(changes)}. {_ADVICE}")
        if header.get("data", content) != content:
            raise ConfigError(
                f"{self.path} is from an evaluation of other data: the recording's numbers, frames or colours "
                f"have changed, on disk or through the options that it is opened with. {_ADVICE}"
            )


def _as_far_as(old: Any, new: Any) -> Any:
    """`new` without the details that did not exist when `old` was written."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [_as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def _is_close(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() <= new.keys() and all(_is_close(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_close, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=_TOLERANCE, abs_tol=1e-9)
    return old == new
