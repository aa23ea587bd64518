"""Scanning one part of a recording into chunks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...support.errors import DatasetError
from ..files import reading
from ..formats.reader import ALL_FACTS, Damage, Part, Reader, Scan, attempt, damage_from
from .packing import EPISODE, Packer

_CHUNK_BYTES = 1 << 20  # a chunk is checked as a whole before its first use
_DAMAGED = (0,) * len(EPISODE.descr)


class Outcome(NamedTuple):
    """What the scan of a part found, apart from the chunks."""

    episodes: np.ndarray  # `EPISODE` rows, whose "chunk" counts the part's chunks
    damage: dict[int, Damage]  # by position in the part
    variants: dict[int, str]
    other_files: dict[str, str]  # where frames lie outside the part's own files, each with its fingerprint
    facts_used: int


def scan_part(reader: Reader, part: Part) -> Iterator[bytes | Outcome]:
    """A part's chunks, and then its outcome."""
    packer, chunks, facts_used = Packer(), 0, 0
    rows: list[tuple[Any, ...]] = []
    damage, other_files = dict[int, Damage](), dict[str, str]()
    own_files = {reader.tree.path(name) for name in part.files}
    try:
        for scan in _scans(reader, part):
            row = scan if isinstance(scan, Damage) else attempt(scan.id, reader.where(part, scan.id), packer.add, scan)
            if isinstance(row, Damage):
                damage[len(rows)] = row
            rows.append(_DAMAGED if isinstance(row, Damage) else (chunks, 0, 0, *row))
            if isinstance(scan, Scan):
                facts_used = max(facts_used, scan.facts_used)
                tracks = (*scan.cameras.values(), *scan.arrays.values())
                other_files.update((track.path, track.version) for track in tracks if track.path not in own_files)
            if packer.size >= _CHUNK_BYTES:
                yield packer.finish_chunk()
                chunks += 1
    except DatasetError as error:
        failed = range(len(rows), len(part.ids)) or range(len(part.ids))  # trouble after the last casts doubt on all
        damage |= {position: damage_from(part.ids[position], error) for position in failed}
        rows[failed.start :] = [_DAMAGED] * len(failed)
    if packer.size:
        yield packer.finish_chunk()
    yield Outcome(np.array(rows, EPISODE), damage, packer.variants, other_files, ALL_FACTS if damage else facts_used)


def _scans(reader: Reader, part: Part) -> Iterator[Scan | Damage]:
    with reading(reader.tree.path(part.name)):
        count = 0
        for count, scan in enumerate(reader.scan(part), 1):  # noqa: B007
            yield scan
        if count != len(part.ids):
            raise ValueError(f"the scan gave {count} episodes, where {len(part.ids)} are listed")
