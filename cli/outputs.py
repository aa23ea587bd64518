"""Where a command may write. It is settled before the work begins."""

import os
from pathlib import Path

from ..support.errors import ConfigError


def output_file(name: str, suffixes: tuple[str, ...], force: bool, recording: Path | None = None) -> Path:
    """The path of a new file. One that exists is replaced only by `force`, and never in a recording."""
    path = Path(name).expanduser()
    if path.is_dir():
        raise ConfigError(f"{name} is a folder; name a file, such as {path / f'output{suffixes[0]}'}")
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"{name}: the name must end in {' or '.join(suffixes)}")
    check_place(path, recording)
    if os.path.lexists(path) and not force:
        raise ConfigError(f"{name} exists already; choose another name, or replace it with --force")
    return path


def check_place(path: Path, recording: Path | None) -> None:
    """Refuse a path that lies in the recording, or that cannot be written."""
    places = path.resolve(), path.absolute().parent.resolve() / path.name  # it may be a link, from or into there
    if recording and any(place.is_relative_to(recording) for place in places):
        raise ConfigError(f"{path} lies inside the recording {recording}, which is never written to")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"{path} cannot be written: {folder} is {'read-only' if folder.is_dir() else 'not a folder'}")
