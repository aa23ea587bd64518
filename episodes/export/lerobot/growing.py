"""A set that grows by an episode at a time, from any number of processes."""

import os
from pathlib import Path

from filelock import FileLock

from ....support.errors import ConfigError, require
from ....support.files import PathLike
from ....support.json_files import loading, read_json, write_json
from ...formats.lerobot.extension import ADDITIONS_FILE, Additions
from .drafts import EpisodeDraft
from .writer import INFO_FILE, STATISTICS_FILE, SetWriter

_LOCK = ".gymreel.lock"


class GrowingSet:
    """A LeRobot v3.0 set that is sound at every moment. All state is in its folder, and changes under one lock."""

    def __init__(self, folder: PathLike, additions: Additions, fps: float) -> None:
        require("pyarrow", "lerobot")
        self.folder = Path(folder).expanduser().absolute()
        self.fps, self._additions = fps, additions
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._check_folder()  # before the lock's file is put there
            with self._lock():
                self._check_folder()
                if not (self.folder / ADDITIONS_FILE).exists():
                    write_json(self.folder / ADDITIONS_FILE, additions.to_dict())
        except OSError as error:
            raise ConfigError(f"cannot record to {self.folder}: {error.strerror}") from error

    def add(self, draft: EpisodeDraft) -> int:
        """Save an episode, and return its number."""
        with self._lock():
            self._check_rate()
            with SetWriter.resume(self.folder, self._additions, self.fps) as writer:
                writer.add(draft)
            writer.publish(with_quantiles=False)
            return writer.episodes - 1

    def complete_statistics(self) -> None:
        """Add the quantiles, which take a pass over all rows, and so are not kept up to date by `add`."""
        with self._lock():
            if (path := self.folder / STATISTICS_FILE).exists() and "q01" not in read_json(path)["action"]:
                SetWriter.resume(self.folder, self._additions, self.fps).publish(with_quantiles=True)

    def _lock(self) -> FileLock:
        return FileLock(self.folder / _LOCK)

    def _check_folder(self) -> None:
        # Seen first: a recorder that begins meanwhile writes its additions before anything else.
        has_content = any(not name.startswith(".") for _, _, names in os.walk(self.folder) for name in names)
        if (path := self.folder / ADDITIONS_FILE).exists():
            with loading(path):
                found = Additions.from_dict(read_json(path))
            if not found.is_growing:
                raise ConfigError(f"{self.folder} holds an exported set, which is never written to; name a new folder")
            if found != self._additions:
                raise ConfigError(
                    f"{self.folder} holds episodes with other spaces, or another setting of lossless; name a new folder"
                )
            self._check_rate()
        elif has_content:
            raise ConfigError(f"{self.folder} holds other files; record to a new or empty folder")

    def _check_rate(self) -> None:
        if (path := self.folder / INFO_FILE).exists() and abs((fps := read_json(path)["fps"]) / self.fps - 1) > 1e-3:
            raise ConfigError(f"{self.folder} holds episodes at {fps:g} fps, not {self.fps:g}; name a new folder")
