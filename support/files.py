"""Outputs that appear whole or not at all, and the cache folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]

LFS_POINTER, LFS_ADVICE = b"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden sibling of `path`, with its suffix, that becomes `path` if the block succeeds.

    Without `overwrite`, a file that is there by then stays, and the draft is dropped.
    """
    target = Path(path).expanduser()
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
