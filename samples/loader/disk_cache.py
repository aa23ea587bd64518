"""Decoded frames on disk, for later epochs, other ranks and other runs."""

import hashlib
import os
import shutil
import sys
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import google_crc32c
import numpy as np

from ...episodes.containers.decoders import Decoders
from ...episodes.containers.tracks import Track
from ...frames.resize import Framing
from ...support.errors import ConfigError
from ...support.files import PathLike

_VERSION = 1  # raise it whenever decoding comes to give other bytes
_CHECKSUM = np.dtype("<u4")
_NAMES_KEPT = 50_000


def reserve(folder: PathLike, size: int, announce: bool) -> Path:
    """Make the cache's folder, and refuse it if `size` bytes of frames cannot fit."""
    path = Path(folder).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cache: cannot make the folder {path}: {error.strerror}") from error
    needs, free = f"the frame cache in {path} needs {_amount(size)}", shutil.disk_usage(path).free
    if size > free and size > (room := free + sum(_size_on_disk(file) for file in path.glob("*/*/*.frames"))):
        raise ConfigError(f"{needs}, and the disk has room for {_amount(room)}: lower image_size, or use another disk")
    if announce:
        print(f"gymreel: {needs} of disk when full", file=sys.stderr)
    return path


class DiskCache:
    """One file for each track and framing: a checksum for each step, and then each step's frame.

    A frame counts as there only if it matches its checksum. So any process may write any frame at any time, or be
    killed while it does, with no lock and no draft.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Hashable, Path] = {}

    def read(
        self,
        key: Hashable,
        track: Track,
        steps: list[int],
        framing: Framing,
        into: list[np.ndarray],
        decoders: Decoders,
    ) -> None:
        """As `track.read`, for rising `steps`. `key` stands for the track and the framing."""
        track.check_unchanged()
        if (file := self._files.get(key)) is None:
            if len(self._files) >= _NAMES_KEPT:
                self._files.clear()
            file = self._files[key] = self._file_of(track, framing)
        frames, header = dict(zip(steps, into, strict=True)), len(track.places) * _CHECKSUM.itemsize
        with suppress(FileNotFoundError):
            frames = _load(file, header, frames)
        if frames:
            track.read(list(frames), framing, list(frames.values()), decoders)
            try:
                _store(file, header, frames)
            except OSError as error:
                raise OSError(error.errno, f"cannot write to the frame cache: {error.strerror}", str(file)) from error

    def _file_of(self, track: Track, framing: Framing) -> Path:
        how = _VERSION, track.kind, track.key, track.shape, track.dtype, track.swapped, track.upside_down, framing
        name = _digest(repr((how, track.fingerprint())).encode() + track.places.tobytes())
        return self._folder / _digest(os.fsencode(track.path)) / _digest(track.version.encode()) / f"{name}.frames"


def _load(file: Path, header: int, frames: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Fill `frames`, and give those that the file does not hold."""
    (first, last), missing = (min(frames), max(frames)), {}
    checksums = np.zeros(last + 1 - first, _CHECKSUM)
    with file.open("rb", buffering=0) as stored:
        stored.seek(first * _CHECKSUM.itemsize)
        stored.readinto(checksums.data)
        expected, following = checksums.tolist(), None
        for step, frame in frames.items():
            if expected[step - first]:
                if step != following:
                    stored.seek(header + step * frame.nbytes)
                following = step + 1
                if stored.readinto(frame.data) == frame.nbytes and _checksum(frame) == expected[step - first]:
                    continue
            missing[step] = frame
    return missing


def _store(file: Path, header: int, frames: dict[int, np.ndarray]) -> None:
    if not file.parent.is_dir():
        for outdated in file.parent.parent.glob("*"):  # frames of the recording's file before it changed
            if outdated != file.parent:
                shutil.rmtree(outdated, ignore_errors=True)
        file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    with file.open("r+b") as stored:
        for step, frame in frames.items():
            stored.seek(header + step * frame.nbytes)
            stored.write(frame.data)
            stored.seek(step * _CHECKSUM.itemsize)
            stored.write(_checksum(frame).to_bytes(_CHECKSUM.itemsize, "little"))
            stored.flush()


def _checksum(frame: np.ndarray) -> int:
    return google_crc32c.value(frame) or 1  # 0 is what an unwritten place holds


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _size_on_disk(file: Path) -> int:
    status = file.stat()
    return status.st_size if sys.platform == "win32" else status.st_blocks * 512  # a part-filled file has holes


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
