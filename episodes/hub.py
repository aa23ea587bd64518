"""Recordings on the Hugging Face hub: downloading a LeRobot set's chosen episodes, or reading any set where it lies."""

import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from ..support.errors import ConfigError, DatasetError, require, unknown
from ..support.files import Url
from ..support.terminal import progress
from .files import FileTree, reading
from .formats.lerobot import HubLeRobot
from .formats.reader import Reader
from .remote.client import DENIED, FAILED, MISSING, Answer
from .remote.storage import RemoteStorage

_SCHEME = "hf://"
_HUB_ID = re.compile(r"(?:hf://(?:datasets/)?)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?/?")
_VERSION_TAGS = ("v3.0", "v2.1", "v2.0")  # lerobot reads a set at its tag, which `main` may be ahead of
_DOWNLOADS_AT_ONCE = 8
_TIMEOUT_SECONDS = 60
_FAILURES = {401: DENIED, 403: DENIED, 404: MISSING}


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


def streamed_tree(hub_id: str, options: Mapping[str, Any]) -> tuple[Url, FileTree]:
    """A set's id with the commit that is read, and its files. Nothing is downloaded."""
    repository, revision = _parsed(hub_id)
    storage = HubStorage(hub_id, repository, options)
    storage.pin([revision] if revision else [*_VERSION_TAGS, "main"])
    return Url(storage.base), FileTree.walk(storage.base, storage)


class HubStorage(RemoteStorage):
    """One commit of a set on the hub, whose files cannot change. Requests go through the hub's own client."""

    def __init__(self, hub_id: str, repository: str, options: Mapping[str, Any]) -> None:
        super().__init__(hub_id, options)
        if others := sorted(self._options.keys() - {"token"}):
            known = ["token", "cache_gb", "cache_folder", "max_retries"]
            raise ConfigError(f"storage_options for the hub: {unknown('key', others[0], known)}")
        require("huggingface_hub", "remote")
        self._repository, self._commit = repository, ""
        # The hub counts its requests, so each file's signed address in the hub's own storage is used until it expires.
        self._addresses: dict[str, str] = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_addresses": {}}

    def pin(self, revisions: list[str]) -> None:
        """Read the commit that the first of these revisions is at now."""
        for revision in revisions:
            self._commit = revision
            if commit := self.request("commit", self.base):
                self._commit, self.base = commit, f"{_SCHEME}{self._repository}@{commit}"
                return
        raise DatasetError(f"{self.base}: the hub has no such dataset or revision")

    def ask(self, action: str, key: str, *span: int) -> Answer:
        actions: dict[str, Callable[[], Any]] = {
            "commit": lambda: self._api().dataset_info(self._repository, revision=self._commit).sha,
            "list": self._listing,
            "get": lambda: self._get_range(key, *span),
        }
        try:
            return None, actions[action]() if action in actions else None  # the listing is whole, so no more exists
        except Exception as error:
            self._addresses.pop(key, None)
            status = getattr(getattr(error, "response", None), "status_code", None)
            return _FAILURES.get(status or 0, FAILED), f"status code: {status}" if status else str(error) or repr(error)

    def _api(self) -> Any:
        return require("huggingface_hub", "remote").HfApi(token=self._options.get("token"))

    def _listing(self) -> list[tuple[str, int, str]]:
        entries = self._api().list_repo_tree(
            self._repository, recursive=True, revision=self._commit, repo_type="dataset"
        )
        return [(entry.path, entry.size, entry.blob_id) for entry in entries if hasattr(entry, "blob_id")]

    def _get_range(self, key: str, start: int, stop: int) -> tuple[int, None, bytes]:
        hub, tools = require("huggingface_hub", "remote"), require("huggingface_hub.utils", "remote")
        usual = hub.hf_hub_url(self._repository, key, repo_type="dataset", revision=self._commit)
        address, headers = self._addresses.get(key, usual), {"Range": f"bytes={start}-{stop - 1}"}
        if urljoin(address, "/") == urljoin(usual, "/"):  # the token is for the hub alone
            headers |= tools.build_hf_headers(token=self._options.get("token"))
        answer = tools.get_session().get(
            address, headers=headers | {"Accept-Encoding": "identity"}, timeout=_TIMEOUT_SECONDS
        )
        answer.raise_for_status()
        self._addresses[key] = str(answer.url)
        if answer.status_code == 200:  # all of the file
            return len(answer.content), None, answer.content[start:stop]
        return int(answer.headers["Content-Range"].rpartition("/")[2]), None, answer.content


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
