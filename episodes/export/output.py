"""A new dataset's folder, which appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...support.errors import ConfigError
from ...support.files import PathLike
from ..dataset import Dataset


def cameras_to_write(dataset: Dataset, cameras: Sequence[str] | None) -> list[str]:
    """The names that an export's `cameras` stands for. None is every camera, depth cameras too."""
    return dataset.choose_cameras([*dataset.cameras, *dataset.depth_cameras] if cameras is None else cameras)


def check_new_folder(folder: PathLike, source: Path) -> Path:
    """Where `folder` really is. It must be absent or empty, and outside the recording at `source`."""
    given = Path(folder).expanduser().absolute()
    target = given.resolve()
    if any(place.resolve().is_relative_to(source) for place in (given, *Path(os.path.normpath(given)).parents)):
        raise ConfigError(f"{given} lies inside the recording {source}, which is never written to")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"{given} exists already; choose another name, or remove it")
    return target


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield a hidden draft that becomes `target` if the block succeeds. It replaces only an empty folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name[:100]}.", dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        yield draft
        if target.is_dir():
            target.rmdir()  # fails if anything has appeared there since
        draft.rename(target)
