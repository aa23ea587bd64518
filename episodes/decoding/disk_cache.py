"""Decoded frames on disk, for later epochs, other ranks and other runs."""

import hashlib
import os
import shutil
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ...frames.resize import Framing
from ...support.errors import ConfigError
from ..containers.decoders import Decoders
from ..containers.tracks import Track
from ..episode import Episode
from ..files import content_version

_VERSION = 2  # raise it whenever decoding comes to give other bytes
_CHECKSUM = np.dtype("<u4")
_NAMES_KEPT = 50_000

_Frames = dict[int, np.ndarray]  # by recorded step


class CachedCamera(NamedTuple):
    """One camera of some episodes, which have `steps` in all, at a size whose frames have `frame_bytes`."""

    episodes: Sequence[Episode]
    steps: int
    name: str
    framing: Framing
    frame_bytes: int


def cache_bytes(cameras: Sequence[CachedCamera]) -> int:
    """The disk that all these frames take."""
    return sum(camera.steps * camera.frame_bytes for camera in cameras)


def reserve(folder: Path, cameras: Sequence[CachedCamera], announce: bool) -> Path:
    """Make the cache's folder, and refuse it if the frames that it lacks cannot fit."""
    path, size = folder.absolute(), cache_bytes(cameras)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cache: cannot make the folder {path}: {error.strerror}") from error
    needs, free = f"the frame cache in {path} needs {_amount(size)}", shutil.disk_usage(path).free
    if size > free and size > (room := free + sum(_stored_bytes(path, camera) for camera in cameras)):
        raise ConfigError(f"{needs}, and the disk has room for {_amount(room)}: lower image_size, or use another disk")
    if announce:
        print(f"gymreel: {needs} of disk when full", file=sys.stderr)
    return path


class _Entry(NamedTuple):
    """The file of one camera in one recorded episode, the size of its checksums, and the checksum of its origin."""

    file: Path
    header: int
    salt: int


class DiskCache:
    """One file for each recorded track and framing: a checksum for each step, and then each step's frame.

    A frame counts as there only if it matches its checksum. So any process may write any frame at any time, or be
    killed while it does, with no lock and no draft. The checksum also covers the fingerprint of the recording's files,
    so a stale frame does not match, and is replaced where it lies. Every trim of an episode shares the one file.
    """

    def __init__(self, folder: Path, block: int | None = None) -> None:
        """With `block`, a missing frame is decoded and stored with its neighbours, in blocks of so many steps."""
        self._folder, self._block = folder, block
        self._entries: dict[Hashable, _Entry] = {}

    def read(
        self,
        key: Hashable,
        episode: Episode,
        camera: str,
        steps: list[int],
        framing: Framing,
        into: list[np.ndarray],
        decoders: Decoders,
    ) -> None:
        """As `Track.read`, for rising `steps`. `key` stands for the episode, the camera and the framing."""
        track = episode.recorded_track(camera)
        track.check_unchanged()
        if (entry := self._entries.get(key)) is None:
            if len(self._entries) >= _NAMES_KEPT:
                self._entries.clear()
            header, salt = len(track.places) * _CHECKSUM.itemsize, xxhash.xxh32_intdigest(track.fingerprint().encode())
            entry = self._entries[key] = _Entry(_file_of(self._folder, track, framing), header, salt)
        frames = dict(zip(episode.recorded_steps[steps].tolist(), into, strict=True))
        with suppress(FileNotFoundError):
            frames = _load(entry, frames)
        for missing in self._blocks(episode, steps, frames):
            track.read(list(missing), framing, list(missing.values()), decoders)
            try:
                _store(entry, missing)
            except (FileNotFoundError, FileExistsError):
                pass  # the folder is being deleted
            except OSError as error:
                message = f"cannot write to the frame cache: {error.strerror}"
                raise OSError(error.errno, message, str(entry.file)) from error

    def lacking(self, episode: Episode, camera: str, steps: list[int], framing: Framing) -> list[int]:
        """Those of the rising `steps` whose frames were never stored."""
        recorded, checksums = episode.recorded_steps[steps], b""
        size = (int(recorded[-1] - recorded[0]) + 1) * _CHECKSUM.itemsize
        with suppress(OSError), _file_of(self._folder, episode.recorded_track(camera), framing).open("rb") as stored:
            stored.seek(int(recorded[0]) * _CHECKSUM.itemsize)
            checksums = stored.read(size)
        is_stored = np.frombuffer(checksums.ljust(size, b"\0"), _CHECKSUM)[recorded - recorded[0]] != 0
        return [step for step, is_there in zip(steps, is_stored, strict=True) if not is_there]

    def _blocks(self, episode: Episode, steps: list[int], missing: _Frames) -> Iterator[_Frames]:
        """What to decode for the `missing` frames, with room for those that nobody asked for."""
        if self._block is None or not missing:
            yield from filter(None, [missing])
            return
        recorded, like = episode.recorded_steps, next(iter(missing.values()))
        for start in sorted({step - step % self._block for step in steps if recorded.item(step) in missing}):
            block = recorded[start : start + self._block].tolist()
            yield {step: missing[step] if step in missing else np.empty_like(like) for step in block}


def _file_of(folder: Path, track: Track, framing: Framing) -> Path:
    """Its folder is that of one version of the recording's file, so that the frames of older ones can be found."""
    how = track.kind, track.key, track.shape, track.dtype, track.swapped, track.upside_down, track.mirrored, framing
    name = _digest(repr(how).encode() + track.places.tobytes())
    version = f"{_VERSION} {content_version(track.file.fingerprint)}"
    return folder / _digest(os.fsencode(track.path)) / _digest(version.encode()) / f"{name}.frames"


def _stored_bytes(folder: Path, camera: CachedCamera) -> int:
    """How much of the disk that a camera's frames need, they have already."""
    total = 0
    for episode in camera.episodes:
        with suppress(FileNotFoundError):
            status = _file_of(folder, episode.recorded_track(camera.name), camera.framing).stat()
            size = status.st_size if sys.platform == "win32" else status.st_blocks * 512  # it may have holes
            total += min(size, len(episode) * camera.frame_bytes)
    return total


def _load(entry: _Entry, frames: _Frames) -> _Frames:
    """Fill `frames`, and give those that the file does not hold."""
    (file, header, salt), first, last, missing = entry, min(frames), max(frames), {}
    checksums = np.zeros(last + 1 - first, _CHECKSUM)
    with FileIO(file) as stored:
        stored.seek(first * _CHECKSUM.itemsize)
        stored.readinto(checksums.data)
        expected, following = checksums.tolist(), None
        for step, frame in frames.items():
            if expected[step - first]:
                if step != following:
                    stored.seek(header + step * frame.nbytes)
                following = step + 1
                if stored.readinto(frame.data) == frame.nbytes and _checksum(frame, salt) == expected[step - first]:
                    continue
            missing[step] = frame
    return missing


def _store(entry: _Entry, frames: _Frames) -> None:
    file, header, salt = entry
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
            stored.write(_checksum(frame, salt).to_bytes(_CHECKSUM.itemsize, "little"))
            stored.flush()


def _checksum(frame: np.ndarray, salt: int) -> int:
    """Unlike the CRC libraries, xxhash is fast and also lets go of the GIL."""
    return xxhash.xxh3_64_intdigest(frame.data, salt) % 2**32 or 1  # 0 is what an unwritten place holds


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
