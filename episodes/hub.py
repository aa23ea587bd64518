"""Fetching a LeRobot set from the Hugging Face hub: its metadata, then only the episodes asked for."""

import glob
import os
import re
from pathlib import Path

from ..support.errors import DatasetError
from ..support.extras import require
from .formats.reader import Reader
from .storage.files import FileTree, reading

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")


def is_hub_id(path: object) -> bool:
    """Whether `path` is `owner/name` or `owner/name@revision`, and no local folder is meant."""
    return isinstance(path, str) and bool(_HUB_ID.fullmatch(path)) and not os.path.lexists(path.partition("/")[0])


def fetch_metadata(hub_id: str) -> Path:
    """The folder in the hub's cache that now holds the set's metadata."""
    try:
        with reading(f"{hub_id}: no such folder here, and the hub did not give a dataset of that id"):
            folder = _download(hub_id, hub_id.partition("@")[2] or None, ["meta/*"])
    except ModuleNotFoundError as error:  # most likely a mistyped path
        raise DatasetError(f"{hub_id}: no such folder here. If it is a hub id: {error}") from error
    if not (folder / "meta" / "info.json").is_file():
        raise DatasetError(f"{hub_id}: only LeRobot sets open by hub id, and this one has no meta/info.json")
    return folder


def fetch_episodes(hub_id: str, reader: Reader, ids: list[str]) -> Reader:
    """Download these episodes' files, and give a reader that sees them."""
    from .formats.lerobot import HubLeRobot

    root = reader.tree.root
    needed = HubLeRobot(reader.tree, reader.keys).files_of(ids)
    if missing := [name for name in needed if name not in reader.tree]:
        with reading(f"{hub_id}: the download failed"):
            _download(hub_id, root.name, [glob.escape(name) for name in missing])  # the folder is named for its commit
    return HubLeRobot(FileTree.walk(root), reader.keys)


def _download(hub_id: str, revision: str | None, patterns: list[str]) -> Path:
    hub = require("huggingface_hub", "lerobot")
    repository = hub_id.partition("@")[0]
    return Path(hub.snapshot_download(repository, repo_type="dataset", revision=revision, allow_patterns=patterns))
