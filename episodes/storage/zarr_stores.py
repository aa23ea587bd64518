"""Zarr stores, in a folder or a zip: finding them, and their arrays."""

import hashlib
import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...support.errors import DatasetError
from .array_columns import ArrayColumn
from .files import FileTree, natural_order, stamp
from .zarr_arrays import METADATA_FILES, ZarrArray
from .zip_members import member_names, read_member


def find_stores(tree: FileTree, marker: str) -> list[str]:
    """The folders and zips in `tree` that hold the array `marker`. The tree's own root is ""."""
    found = _prefixes(tree.files, marker)
    for name in tree.with_suffix(".zip"):
        is_store = name.lower().endswith(".zarr.zip") or len(tree.files) == 1  # by name, if it does not open
        with suppress(DatasetError):
            is_store = bool(_prefixes(member_names(tree.path(name)), marker))
        found += [name] if is_store else []
    if not found and tree.root.suffix == ".zarr" and (tree.root / marker).is_dir():
        return [""]
    return [name.rstrip("/") for name in found]


class ZarrStore:
    """The store `name` in `tree`. In a zip it may lie in a folder, which the array `marker` shows."""

    def __init__(self, tree: FileTree, name: str, marker: str) -> None:
        self.path = tree.path(name).rstrip("/")
        self._is_zip = not Path(self.path).is_dir()
        members = member_names(self.path)
        self._prefix, *others = _prefixes(members, marker) if self._is_zip else [""]
        if others:
            raise DatasetError(f"{self.path} holds several recordings; unpack it, and open one of them")
        self._members = {member[len(self._prefix) :] for member in members if member.startswith(self._prefix)}
        self._members -= {member for member in self._members if "/._" in f"/{member}" or member.endswith(".DS_Store")}
        self.files = [name] if self._is_zip else sorted(f"{name}/{member}".lstrip("/") for member in self._members)
        self._keys: dict[ArrayColumn, str] = {}

    def array(self, key: str) -> ZarrArray:
        place = (self.path, f"{self._prefix}{key}/") if self._is_zip else (f"{self.path}/{key}", "")
        array = ZarrArray(*place, partial(self._version, key))
        self._keys[array] = key
        return array

    def arrays(self, group: str) -> dict[str, ZarrArray]:
        """Every array below a group, by its relative name."""
        paths = [member.rpartition("/") for member in self._members if member.startswith(f"{group}/")]
        keys = {folder for folder, _, file in paths if file in METADATA_FILES and self._is_array(folder, file)}
        for folder in {folder for folder, _, file in paths if file.replace(".", "").isdigit()} - keys:
            if not any(folder.startswith(f"{key}/") for key in keys):
                raise ValueError(f"{folder}/.zarray is missing; a copy may have left hidden files behind")
        return {key[len(group) + 1 :]: self.array(key) for key in sorted(keys, key=natural_order)}

    def attributes(self) -> dict[str, Any]:
        """Those of the root, and of the groups `meta` and `data`."""
        found: dict[str, Any] = {}
        for group in ("", "meta/", "data/"):
            found |= self._json(f"{group}.zattrs") | self._json(f"{group}zarr.json").get("attributes", {})
        return found

    def check_chunks(self, array: Any, rows: range, is_vital: bool) -> bool:
        """Whether all chunks of these rows are stored. One that must have been lost is a ValueError.

        Newer writers omit chunks of zeros, which an array that `is_vital` does not have among other chunks.
        """
        key = self._keys[array]
        missing = [name for name in array.chunk_names(rows) if f"{key}/{name}" not in self._members]
        if missing and (not array.may_omit_chunks or (is_vital and self._has_gaps(array))):
            raise ValueError(f"the chunk {key}/{missing[0]} is missing")
        return not missing

    def _has_gaps(self, array: ZarrArray) -> bool:
        if array.chunk_rows == 1 or not array.chunks_hold_whole_rows:  # a single frame, or a corner, may well be black
            return False
        return any(f"{self._keys[array]}/{name}" in self._members for name in array.chunk_names(range(len(array))))

    def _version(self, key: str) -> str:
        """A text that changes whenever one of an array's files does. A zip's own stamp does that already."""
        files = [] if self._is_zip else sorted(member for member in self._members if member.startswith(f"{key}/"))
        return hashlib.sha256(" ".join(stamp(f"{self.path}/{file}") for file in files).encode()).hexdigest()[:16]

    def _is_array(self, folder: str, file: str) -> bool:
        return file == ".zarray" or self._json(f"{folder}/{file}")["node_type"] == "array"

    def _json(self, name: str) -> dict[str, Any]:
        return json.loads(read_member(self.path, self._prefix + name) or b"") if name in self._members else {}


def _prefixes(names: list[str], marker: str) -> list[str]:
    """The folders, each "" or ending in a slash, in which these files make an array `marker`."""
    holding = (f"/{name}".partition(f"/{marker}/") for name in names if marker in name)
    return sorted({f"{above}/"[1:] for above, found, _ in holding if found and "__MACOSX" not in above})
