"""The file of finished episodes from which an evaluation resumes.

It holds one JSON value a line: a header with the settings, then a record for each episode.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...support.errors import ConfigError, listed
from ...support.files import PathLike, write_text
from ...support.json_files import FileFormat, loading

JOURNAL_FILE = FileFormat("gymreel.journal", 1, "the output= of an evaluation")

EpisodeRecord = dict[str, Any]
"""What is kept of one episode, in JSON's types. Its "index" says which episode it is."""

_LONGEST_HEADER = 1 << 24

logger = logging.getLogger("gymreel.evaluation")


class Journal:
    """Opens or starts the file at `path`. One that was written with other settings is refused, and left as it is."""

    def __init__(self, path: PathLike, settings: Mapping[str, Any]) -> None:
        self.path = Path(path).expanduser()
        if self.path.is_dir():
            raise ConfigError(f"output must name a file, but {self.path} is a folder")
        if self.path.exists() and self.path.stat().st_size:
            self._check_header(settings)
        else:
            write_text(self.path, json.dumps({**JOURNAL_FILE.header, "settings": settings}) + "\n")

    def __iter__(self) -> Iterator[EpisodeRecord]:
        with self.path.open("rb") as file:
            file.readline()
            for number, line in enumerate(file, start=2):
                try:
                    if line.strip():
                        yield json.loads(line)
                except ValueError:
                    logger.warning("%s, line %d: passing over a record that was cut short", self.path, number)

    def add(self, record: EpisodeRecord) -> None:
        """Append a record, on a line of its own even after one that an interruption cut short."""
        with self.path.open("ab+") as file:
            file.seek(-1, 2)
            start = "" if file.read(1) == b"\n" else "\n"
            file.write(f"{start}{json.dumps(record)}\n".encode())

    def _check_header(self, settings: Mapping[str, Any]) -> None:
        with self.path.open("rb") as file:
            try:
                header = json.loads(file.readline(_LONGEST_HEADER))
            except ValueError:
                header = None
        if not JOURNAL_FILE.matches(header):
            raise ConfigError(f"{self.path} exists, and is not the output= of an evaluation; choose another file")
        with loading(self.path):
            saved = JOURNAL_FILE.content(header)["settings"]
        changes = [
            f"{key} was {saved.get(key)!r:.300} and is now {settings.get(key)!r:.300}"
            for key in {**saved, **settings}
            if saved.get(key) != settings.get(key)
        ]
        if changes:
            raise ConfigError(
                f"{self.path} is from an evaluation with other settings: {listed(changes)}. "
                "Choose another output=, or delete the file to start again"
            )
