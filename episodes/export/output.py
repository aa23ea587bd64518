"""Writing a dataset's folder so that a kill at any moment leaves nothing half-written where a reader looks."""

import logging
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ...support.arguments import as_path
from ...support.errors import ConfigError
from ...support.files import Location, PathLike
from ..dataset import Dataset

_MARK = ".gymreel-"  # in the name of every scratch folder
_KEPT = "kept"
_SECONDS_WORTH_KEEPING = 60

logger = logging.getLogger("gymreel")


def cameras_to_write(dataset: Dataset, cameras: Sequence[str] | None) -> list[str]:
    """The names that an export's `cameras` stands for. None is every camera, depth cameras too."""
    if not isinstance(dataset, Dataset):
        raise ConfigError(f"an export takes a dataset as open_dataset gives it, not {dataset!r:.80}")
    return dataset.choose_cameras([*dataset.cameras, *dataset.depth_cameras] if cameras is None else cameras)


def check_new_folder(folder: PathLike, *sources: Location) -> Path:
    """Where `folder` really is. It must be absent or empty, and outside the recordings at `sources`."""
    given = as_path("folder", folder).absolute()
    target = given.resolve()
    places = [place.resolve() for place in (given, *Path(os.path.normpath(given)).parents)]
    for source in sources:
        if any(place.is_relative_to(source) for place in places):
            raise ConfigError(f"{given} lies inside the recording {source}, which is never written to")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"{given} exists already; choose another name, or remove it")
    return target


@contextmanager
def new_folder(target: Path) -> Iterator["Scratch"]:
    """Yield a scratch folder whose `draft` becomes `target` if the block succeeds. It replaces only an empty folder.

    The files in its `kept` outlive an interruption, and an error in a long run. The next run for `target` has them.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with Scratch(target.parent, prefix := f".{target.name[:100]}") as scratch:
        scratch.draft.mkdir()
        Scratch.remove_abandoned(target.parent, prefix, heir=scratch)
        start, is_resumed = time.monotonic(), _has_kept_files(scratch.path)
        try:
            yield scratch
        except BaseException as error:
            is_long = is_resumed or time.monotonic() - start > _SECONDS_WORTH_KEEPING
            if (is_long or not isinstance(error, Exception)) and _has_kept_files(scratch.path):
                scratch.abandon()
                logger.warning("%s holds what was finished; the same export goes on from there", scratch.path)
            raise
        if target.is_dir():
            target.rmdir()  # fails if anything has appeared there since
        scratch.draft.rename(target)


class Scratch:
    """A hidden folder in `parent` for unfinished files. Its process holds a lock on it, which a kill releases.

    It need not `take_lock` if it lives within another lock that everyone holds who removes abandoned ones there.
    """

    def __init__(self, parent: Path, prefix: str = "", take_lock: bool = True) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix + _MARK, dir=parent))
        self.draft, self.kept = self.path / "draft", self.path / _KEPT
        self._staged: list[tuple[Path, Path]] = []
        lock = self._lock = _lock_of(self.path) if take_lock else None
        self.close = weakref.finalize(self, _remove, self.path, lock, os.getpid())
        if lock:
            lock.acquire()

    @staticmethod
    def remove_abandoned(parent: Path, prefix: str = "", heir: "Scratch | None" = None) -> None:
        """Remove what killed processes left. The kept files of this `prefix` go to `heir`.

        One of another prefix stays if its export can still go on. Without a draft, it may not have its lock yet.
        """
        for path in parent.glob(f".*{_MARK[1:]}????????"):
            with suppress(OSError):  # it is in use, or another user's
                is_ours = path.name.startswith(prefix + _MARK)
                is_stale = (path / "draft").is_dir() and not _can_go_on(path)
                if path.is_dir() and (is_ours or is_stale) and not (heir and path == heir.path):
                    (lock := _lock_of(path)).acquire(blocking=False)
                    if heir and is_ours and _has_kept_files(path) and not heir.kept.exists():
                        (path / _KEPT).rename(heir.kept)
                    _remove(path, lock, os.getpid())

    def abandon(self) -> None:
        """Leave the folder to a later run, with nothing in it but the kept files."""
        self.close.detach()
        for path in self.path.iterdir():
            if path.is_dir() and path != self.kept:
                shutil.rmtree(path, ignore_errors=True)
            elif path.name not in (_KEPT, "lock"):
                path.unlink(missing_ok=True)
        self.draft.mkdir(exist_ok=True)
        if self._lock:
            self._lock.release()

    def stage(self, target: Path) -> Path:
        """Where to write a file that `commit` makes `target`."""
        self._staged.append((self.path / f"{os.urandom(8).hex()}{target.suffix}", target))
        return self._staged[-1][0]

    def commit(self) -> None:
        """Move the staged files to their places, in the order in which they were staged."""
        staged, self._staged = self._staged, []
        for draft, target in staged:
            if not target.parent.is_dir():
                target.parent.mkdir(parents=True)
            draft.replace(target)

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _has_kept_files(scratch: Path) -> bool:
    return any(scratch.glob(f"{_KEPT}/*"))


def _can_go_on(scratch: Path) -> bool:
    """Whether a scratch folder has kept files, and its target is still to be written."""
    target = scratch.parent / scratch.name[1:].rpartition(_MARK)[0]
    return _has_kept_files(scratch) and not (target.is_file() or any(target.glob("*")))


def _lock_of(scratch: Path) -> FileLock:
    return FileLock(scratch / "lock", thread_local=False)


def _remove(scratch: Path, lock: FileLock | None, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        if lock:
            lock.release()
        shutil.rmtree(scratch, ignore_errors=True)
