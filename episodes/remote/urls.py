"""From a URL to the files of the recording there."""

import re
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any
from urllib.parse import unquote

from ...support.errors import ConfigError, DatasetError
from ...support.files import Url
from ..files import File, FileTree
from ..formats import find_readers
from ..schema.roles import ColumnKeys
from . import client
from .storage import BucketStorage, RemoteStorage, WebStorage

_URL = re.compile(r"([A-Za-z]\w+)://([^/]*)(.*)", re.DOTALL)
_MARKERS = ["meta/info.json", "dataset_info.json", "data/metadata.json"]  # of LeRobot, RLDS and Minari
_FURTHER_METADATA = [
    *(f"meta/{name}.jsonl" for name in ("episodes", "episodes_stats", "tasks")),
    *(f"meta/{name}.json" for name in ("stats", "modality", "gymreel")),
    *("meta/tasks.parquet", "features.json", "data/main_data.hdf5"),
]
_EPISODE_TABLE = "meta/episodes/chunk-{:03d}/file-{:03d}.parquet"


def is_url(path: object) -> bool:
    """Whether `path` is a URL, of any scheme but the hub's."""
    return isinstance(path, str) and bool(_URL.fullmatch(path)) and not path.startswith("hf://")


def remote_file(url: str, options: Mapping[str, Any]) -> File:
    storage, path = _storage(url, options)
    return storage.file(path)


def remote_tree(url: str, options: Mapping[str, Any], keys: ColumnKeys) -> tuple[Url, FileTree]:
    """A URL in its plain form, and the files at or below it."""
    storage, path = _storage(url, options)
    if isinstance(storage, WebStorage) and (markers := storage.present(path, _MARKERS)):
        return path, _listed_by_metadata(storage, path, markers, keys)
    # A web server may answer for a folder with a page.
    is_page = isinstance(storage, WebStorage) and (url.endswith("/") or not path.suffix)
    if not is_page and (storage.is_folder(path) or storage.fingerprint(path)):
        return path, FileTree.walk(str(path), storage)
    hint = "; over HTTP, name one file, or the folder of a LeRobot, RLDS or Minari set" * isinstance(
        storage, WebStorage
    )
    raise DatasetError(f"{path}: no such file or folder{hint}")


def _storage(url: str, options: Mapping[str, Any]) -> tuple[RemoteStorage, Url]:
    scheme, host, key = _URL.fullmatch(url).groups()  # type: ignore[union-attr]
    scheme, is_web = scheme.lower(), scheme.lower().startswith("http")
    if scheme not in client.STORES:
        raise ConfigError(f"gymreel cannot read {scheme}:// URLs; it reads {', '.join(client.STORES)} and hf")
    if "@" in url.partition("://")[2].partition("/")[0] or "?" in url or not re.fullmatch(r"[\w.\[\]:-]*(?<!:)", host):
        raise ConfigError(
            "a URL may hold neither credentials nor a query, since it is shown in messages and reports; "
            "give them in storage_options or in the environment"
        )
    if not host:
        raise ConfigError(f"{url} names no {'server' if is_web else 'bucket'}")
    base = f"{scheme}://{host}"
    path = Url("/".join([base, *filter(None, (unquote(key) if is_web else key).split("/"))]))
    return (WebStorage if is_web else BucketStorage)(base, options), path


def _listed_by_metadata(storage: WebStorage, root: str, markers: list[str], keys: ColumnKeys) -> FileTree:
    names = markers + storage.present(root := str(root), _FURTHER_METADATA)
    for chunk in count():
        tables = (_EPISODE_TABLE.format(chunk, number) for number in count())
        if not (found := list(takewhile(lambda name: storage.fingerprint(f"{root}/{name}"), tables))):
            break
        names += found
    [reader] = find_readers(FileTree(storage, root, names), keys)
    listed = list(dict.fromkeys(name for part in reader.parts() for name in part.files if name not in names))
    inside = [name for name in listed if ".." not in name.split("/")]
    return FileTree(storage, root, names + storage.present(root, inside))
