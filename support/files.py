"""Outputs that appear whole or not at all, and the cache folder."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from .errors import ConfigError

PathLike = str | os.PathLike[str]

LFS_POINTER, LFS_ADVICE = b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"


_URL = re.compile(r"(s3|gs|az|hf|https?):[/\\]", re.IGNORECASE)  # a Path keeps one of the two slashes


class Url(str):
    """Where a remote recording lies. It is text, with the few members of a Path that mean the same for it."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The scheme, the bucket and each folder. A hub id's revision is left out."""
        return PurePosixPath(self.partition("@")[0] if self.startswith("hf://") else self).parts

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def as_posix(self) -> str:
        return str(self)


Location = Path | Url


def local_path(path: PathLike, what: str = "an output") -> Path:
    """A Path, with `~` expanded. A URL is refused, since it would become a folder named `s3:`."""
    if scheme := _URL.match(os.fspath(path)):
        raise ConfigError(f"{what} must be a local path, and this one starts with {scheme[1]}://")
    return Path(path).expanduser()


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden sibling of `path`, with its suffix, that becomes `path` if the block succeeds.

    Without `overwrite`, a file that is there by then stays, and the draft is dropped.
    """
    target = local_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.stem[:100]}.{os.urandom(4).hex()}{target.suffix}")
    try:
        yield draft
        if overwrite:
            draft.replace(target)
        else:
            with suppress(FileExistsError):
                target.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically, with line ends as given."""
    with atomic_path(path) as draft:
        draft.write_bytes(text.encode())


def cache_folder() -> Path:
    """Where gymreel keeps what it can always make again."""
    import platformdirs

    home = os.environ.get("XDG_CACHE_HOME")  # honoured on every system, where platformdirs does so only on some
    return Path(home, "gymreel").expanduser().absolute() if home else platformdirs.user_cache_path("gymreel", False)
