"""Fetching a LeRobot set from the Hugging Face hub: its metadata, then only the episodes asked for."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..support.errors import DatasetError, require
from ..support.terminal import progress
from .files import FileTree, reading
from .formats.lerobot import HubLeRobot
from .formats.reader import Reader

_SCHEME = "hf://"
_HUB_ID = re.compile(r"(?:hf://(?:datasets/)?)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?/?")
_VERSION_TAGS = ("v3.0", "v2.1", "v2.0")  # lerobot reads a set at its tag, which `main` may be ahead of
_DOWNLOADS_AT_ONCE = 8


def is_hub_id(path: object) -> bool:
    """Whether `path` starts with `hf://`, or is `owner/name` or `owner/name@revision` and no such path is on disk."""
    if not isinstance(path, str):
        return False
    return path.startswith(_SCHEME) or (
        bool(_HUB_ID.fullmatch(path)) and not path.endswith("/") and not os.path.lexists(path)
    )


def fetch_metadata(hub_id: str) -> Path:
    """The folder in the hub's cache that now holds the set's metadata."""
    repository, revision = _parsed(hub_id)
    here = "" if hub_id.startswith(_SCHEME) else "no such folder here, and "
    try:
        with reading(f"{hub_id}: {here}the hub did not give a dataset of that id"):
            folder = _snapshot(repository, revision) if revision else _tagged_snapshot(repository)
    except ModuleNotFoundError as error:  # most likely a mistyped path
        raise DatasetError(f"{hub_id}: {here}the hub cannot be asked: {error}") from error
    if not (folder / "meta" / "info.json").is_file():
        raise DatasetError(f"{hub_id}: only LeRobot sets open by hub id, and this one has no meta/info.json")
    return folder


def fetch_episodes(hub_id: str, reader: Reader, ids: list[str]) -> Reader:
    """Download these episodes' files by name, and give a reader that sees them."""
    hub, root = require("huggingface_hub", "lerobot"), reader.tree.root
    missing = [name for name in HubLeRobot(reader.tree, reader.keys).files_of(ids) if name not in reader.tree]
    repository, where = (
        _parsed(hub_id)[0],
        {"repo_type": "dataset", "revision": reader.tree.name},
    )  # the folder is a commit

    def download(name: str) -> None:
        reader.tree.confined(name)
        with reading(f"{hub_id}: the download of {name} failed"):
            try:
                if hub.try_to_load_from_cache(repository, name, **where) is None:  # it also knows what the hub lacks
                    hub.hf_hub_download(repository, name, **where)
            except Exception as error:
                if not _is_not_on_hub(error):  # otherwise the scan reports the file as missing
                    raise

    pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
    try:
        for _ in progress(pool.map(download, missing), f"Fetching {hub_id}", "file", len(missing)) if missing else ():
            pass
    finally:
        pool.shutdown(cancel_futures=True)
    return HubLeRobot(FileTree.walk(root), reader.keys)


def _parsed(hub_id: str) -> tuple[str, str | None]:
    if not (match := _HUB_ID.fullmatch(hub_id)):
        raise DatasetError(f"{hub_id}: a hub id is hf://owner/name or hf://owner/name@revision")
    return match[1], match[2]


def _tagged_snapshot(repository: str) -> Path:
    """At the newest version tag, or else at `main`. Where the hub does not answer, only its cache is looked in."""
    failures: list[Exception] = []
    for revision in (*_VERSION_TAGS, "main"):
        try:
            return _snapshot(repository, revision, local_files_only=bool(failures))
        except OSError as error:
            if revision == "main" or not _is_not_on_hub(error):
                failures.append(error)
    raise failures[0]


def _snapshot(repository: str, revision: str, **options: Any) -> Path:
    download = require("huggingface_hub", "lerobot").snapshot_download
    return Path(download(repository, repo_type="dataset", revision=revision, allow_patterns="meta/*", **options))


def _is_not_on_hub(error: BaseException) -> bool:
    """Whether the hub answered that it has no such revision or file, as against not answering."""
    errors = require("huggingface_hub.errors", "lerobot")
    if isinstance(error, errors.LocalEntryNotFoundError):
        return error.__cause__ is not None and _is_not_on_hub(error.__cause__)
    if isinstance(error, errors.RevisionNotFoundError | errors.EntryNotFoundError):
        return True
    return isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 404
