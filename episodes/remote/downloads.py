"""The byte ranges that are in memory or on their way, so that each is requested once, and with its neighbours.

A download lasts while somebody holds it, and one that nobody holds is not even begun. Those read last are held here.
"""

import os
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import chain
from weakref import WeakValueDictionary

from ...support.process import ForkSafeLock
from ..containers.memory import RecentlyUsed
from ..decoding.pool import Pool
from ..files import File, Ranges

_REQUESTS_AT_ONCE = 32
_MOST_BYTES = 4 << 20  # of a request; more arrive sooner over several connections
_SMALL_GAP, _GAP_SHARE = 2048, 0.2  # a gap is fetched too if it is this small, or this share of the range after it
_RECENT_BYTES = 16 << 20

Download = Callable[[File, int, int], bytes]  # the bytes from a start to a stop

# What a reader waits for now does not queue behind what is fetched ahead.
urgent, _early = Pool(_REQUESTS_AT_ONCE), Pool(_REQUESTS_AT_ONCE)


class Piece:
    """One request's bytes."""

    def __init__(self, home: "_Pieces", start: int, stop: int, content: Future) -> None:
        self._home, self.start, self.stop, self._content = home, start, stop, content

    def __del__(self) -> None:
        self._content.cancel()

    def forget(self) -> None:
        """Have the next reader ask again."""
        with self._home.downloads.lock:
            self._home.forget(self)

    def read(self, start: int, stop: int) -> bytes:
        """Its part of these bytes, once they are here."""
        try:
            content = self._content.result()
        except Exception:
            self.forget()
            raise
        self._home.downloads.recent.get(self, lambda: self, lambda piece: len(content) + 2000)
        return content[max(0, start - self.start) : stop - self.start]


class _Pieces:
    """Those of one file. They do not overlap."""

    def __init__(self, downloads: "Downloads") -> None:
        self.downloads = downloads
        self._starts: list[int] = []
        self._pieces: WeakValueDictionary[int, Piece] = WeakValueDictionary()

    def within(self, start: int, stop: int) -> list[Piece]:
        """The pieces that hold any of these bytes, in order."""
        found = []
        for number in reversed(range(bisect_right(self._starts, stop - 1) if start < stop else 0)):
            if (piece := self._pieces.get(self._starts[number])) is None:
                del self._starts[number]
            elif piece.stop > start:
                found.append(piece)
            else:
                break
        return found[::-1]

    def add(self, start: int, stop: int, content: Future) -> Piece:
        insort(self._starts, start)
        piece = self._pieces[start] = Piece(self, start, stop, content)
        return piece

    def forget(self, piece: Piece) -> None:
        if self._pieces.get(piece.start) is piece:
            del self._pieces[piece.start]


class Downloads:
    """The pieces of all files. With `is_alone`, a reader makes all of its requests itself."""

    def __init__(self, is_alone: bool) -> None:
        self.lock, self.recent, self._is_alone = ForkSafeLock(), RecentlyUsed(lambda: _RECENT_BYTES), is_alone
        self._by_file: WeakValueDictionary[File, _Pieces] = WeakValueDictionary()
        if hasattr(os, "register_at_fork"):  # a thread that does not survive may have been downloading
            os.register_at_fork(after_in_child=self._by_file.clear)

    def request(self, file: File, ranges: Ranges, download: Download, is_urgent: bool) -> list[list[Piece]]:
        """Start to download what is missing of these ranges, and give the pieces of each."""
        return self._requested(file, ranges, partial((urgent if is_urgent else _early).submit, download, file))

    def download_now(self, file: File, ranges: Ranges, download: Download) -> list[list[Piece]]:
        """`request`, which makes the first request on this thread, since that is quicker."""
        own: list[tuple[Future, int, int]] = []

        def begin(start: int, stop: int) -> Future:
            if own and not self._is_alone:
                return urgent.submit(download, file, start, stop)
            own.append((Future(), start, stop))
            return own[-1][0]

        pieces = self._requested(file, ranges, begin)
        for number, (content, start, stop) in enumerate(own):
            try:
                content.set_result(download(file, start, stop))
            except BaseException as error:
                for owed, _, _ in own[number:]:
                    owed.set_exception(error)
                for piece in chain(*pieces):
                    piece.forget()
                raise
        return pieces

    def is_requested(self, file: File, start: int, stop: int) -> bool:
        with self.lock:
            pieces = self._by_file.get(file)
            return pieces is not None and not any(_gaps(start, stop, pieces.within(start, stop)))

    def _requested(self, file: File, ranges: Ranges, begin: Callable[[int, int], Future]) -> list[list[Piece]]:
        size = file.size
        spans = [(offset, min(offset + length, size)) for offset, length in ranges]
        with self.lock:
            pieces = self._by_file.setdefault(file, _Pieces(self))
            # These are held here, so that none is dropped between the looks that follow.
            held = [pieces.within(*span) for span in spans]
            missing = sorted(gap for span, present in zip(spans, held, strict=True) for gap in _gaps(*span, present))
            for low, high in _merged(missing):
                held.append(present := pieces.within(low, high))
                for first, last in list(_gaps(low, high, present)):
                    for start in range(first, last, _MOST_BYTES):
                        stop = min(start + _MOST_BYTES, last)
                        present.append(pieces.add(start, stop, begin(start, stop)))
            return [pieces.within(*span) for span in spans] if missing else held


shared = Downloads(is_alone=False)
of_h5py = Downloads(is_alone=True)  # used only under h5py's lock, so no other thread has a lock or a request in it


def _gaps(start: int, stop: int, pieces: list[Piece]) -> Iterator[tuple[int, int]]:
    for piece in pieces:
        if start < piece.start:
            yield start, piece.start
        start = piece.stop
    if start < stop:
        yield start, stop


def _merged(spans: Iterable[tuple[int, int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, stop in spans:
        if merged and start - merged[-1][1] <= max(_SMALL_GAP, _GAP_SHARE * (stop - start)):
            merged[-1][1] = max(merged[-1][1], stop)
        else:
            merged.append([start, stop])
    return merged
