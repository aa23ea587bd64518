"""The back end for recordings that are read over the network: retries, versions, and errors without secrets."""

import hashlib
import os
import random
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, BinaryIO, cast

from ...support.arguments import as_path, real_number, whole_number
from ...support.errors import SECRET_NAME, ConfigError, DatasetError, require
from ...support.process import ForkSafeLock
from ..decoding.pool import run_here
from ..files import CHANGED, File, ObjectStorage, RangeReader, Ranges, make_fingerprint
from . import client, downloads
from .byte_cache import ByteCache
from .client import DENIED, FAILED, MISCONFIGURED, MISSING, Answer
from .downloads import Downloads

CACHE_VARIABLE = "GYMREEL_REMOTE_CACHE_GB"
_RETRIES, _FIRST_WAIT, _LONGEST_WAIT = 8, 0.1, 8.0  # seconds
_LEAST_READ, _MOST_READ_AHEAD = 8 << 10, 8 << 20
_DENSE_SHARE, _DENSE_READ = 0.15, 256 << 10  # where small reads cover this share of a file, it is not one of frames
_LEAST_MISSES = 12
_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "root_certificate", "default_headers", "user_agent"),
    *("timeout", "connect_timeout", "read_timeout", "proxy_url", "proxy_ca_certificate", "proxy_excludes"),
)
_FSSPEC_NAMES = {"key": "access_key_id", "secret": "secret_access_key", "region_name": "region"}
_FSSPEC_NAMES |= {"anon": "skip_signature", "endpoint_url": "endpoint", "headers": "default_headers"}
_CLOUD_VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_URL = re.compile(r"\b(https?://)(?:[^\s/]*@)?([^\s?]*)\S*")
_ONE_WORD = re.compile(r"(key_id|access_key|account_key|account_name|token|region|endpoint|endpoint_url)$", re.I)
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")

_random = random.Random()  # the user's own generator is left alone


class StorageError(DatasetError):
    """A request failed for good. This says nothing of the recording, so it is never taken for damage."""


class RemoteStorage(ObjectStorage):
    """Objects below `base`, each read only in the version that was listed. A subclass makes the single requests."""

    cheap_bytes = 0  # ranges are merged only once it is known which of them are missing

    def __init__(self, base: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.base, self._options = base, dict(options)
        self._retries = whole_number("max_retries", self._options.pop("max_retries", _RETRIES), 0)
        folder, gigabytes = self._options.pop("cache_folder", None), self._options.pop("cache_gb", None)
        gigabytes = _cache_setting() if gigabytes is None else real_number("cache_gb", gigabytes, least=0)
        if folder is not None and not gigabytes:
            raise ConfigError("storage_options: cache_folder needs cache_gb, the most that the cache may take")
        self._cache = ByteCache(None if folder is None else as_path("cache_folder", folder).absolute(), gigabytes * 1e9)
        self._lock, self._watchers, self._failure = ForkSafeLock(), dict[int, int](), ""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_watchers": {}}

    @abstractmethod
    def ask(self, action: str, key: str, *span: int) -> Answer:
        """As `client.ask`. An answer with no version is of one that cannot change."""

    def list_objects(self, path: str) -> dict[str, str]:
        listing = self.request("list", path) or []
        found = {f"{self.base}/{key}": fingerprint_of(size, version) for key, size, version in listing}
        # Consoles and mounts mark a folder by an empty object of its name.
        folders = {name[: slash.start()] for name in found for slash in re.finditer("/", name)}
        return {name: each for name, each in found.items() if name not in folders} or self.look_up(path)

    def look_up(self, path: str) -> dict[str, str]:
        """The fingerprint of the object at `path`, if there is one."""
        described = None if path == self.base else self.request("head", path)
        return {path: fingerprint_of(*described)} if described else {}

    def fetch(self, file: File, ranges: Ranges, among: Downloads = downloads.shared) -> list[bytes]:
        if not file.exists:
            raise FileNotFoundError(f"{file}: the file is missing")
        pieces = self.download_now(file, ranges, among)
        return [
            b"".join([piece.read(offset, offset + size) for piece in own])
            for (offset, size), own in zip(ranges, pieces, strict=True)
        ]

    def download_now(self, file: File, ranges: Ranges, among: Downloads) -> list[list[downloads.Piece]]:
        return among.download_now(file, ranges, self._download)

    def expect(self, file: File, ranges: Ranges, is_urgent: bool = False) -> object:
        return downloads.shared.request(file, ranges, self._download, is_urgent)

    def open(self, file: File, expected: Ranges) -> BinaryIO:
        return cast(BinaryIO, _Stream(file, expected, downloads.shared))

    def open_for_h5py(self, file: File) -> BinaryIO:
        return cast(BinaryIO, _Stream(file, (), downloads.of_h5py))

    @contextmanager
    def unfailing(self) -> Iterator[None]:
        process = os.getpid()
        with self._lock:
            self._failure = self._failure if self._watchers.get(process) else ""
            self._watchers[process] = self._watchers.get(process, 0) + 1
        try:
            yield
        except Exception:
            if not self._failure:
                raise
        finally:
            with self._lock:
                self._watchers[process] -= 1
                failure = self._failure
        if failure:
            raise StorageError(failure)

    def request(self, action: str, path: str, *span: int) -> Any:
        """The result of a request, which is repeated while that may help. None where there is no such object."""
        key = path[len(self.base) + 1 :]
        for attempt in range(self._retries + 1):
            if self._failure and self._watchers.get(os.getpid()):  # the work will end in that error anyway
                raise StorageError(self._failure)
            asking = partial(self.ask, action, key, *span)
            kind, result = asking() if action == "get" else _interruptibly(asking)  # h5py's reads stay on its thread
            if kind == FAILED and "status code: 416" in result:  # the object has become shorter
                kind = MISSING
            if kind == FAILED and "Range request not supported" in result:
                raise self._failed(f"{path}: the server does not answer range requests; download the recording")
            if kind == FAILED and re.search("status code: 40[13]", result):  # as obstore words a refused listing
                kind = DENIED
            if kind is None or (kind == MISSING and action != "list"):
                return None if kind else result
            if kind == MISCONFIGURED:
                raise ConfigError(f"{path}: check storage_options and the environment: {self._cause(result)}")
            if attempt == self._retries or (kind == DENIED and attempt) or "NoSuchBucket" in result:
                break
            if kind == DENIED or "expired" in result.lower():
                self.ask("renew", key)
            time.sleep(min(_FIRST_WAIT * 2**attempt, _LONGEST_WAIT) * _random.uniform(0.5, 1))
        what = (
            "access was refused" if kind == DENIED else "listing it failed" if action == "list" else "reading it failed"
        )
        raise self._failed(f"{path}: {what}{f' {attempt + 1} times' * (attempt > 0)}: {self._cause(result)}")

    def _download(self, file: File, start: int, stop: int) -> bytes:
        return self._cache.read(file, start, stop, partial(self._get, file))

    def _get(self, file: File, start: int, stop: int) -> bytes:
        size, version, data = self.request("get", file.path, start, stop) or (-1, None, b"")
        is_same = size == file.size and (version is None or fingerprint_of(size, version) == file.fingerprint)
        if not is_same or len(data) != stop - start:
            raise self._failed(f"{file}: {CHANGED}")
        return data

    def _failed(self, message: str) -> StorageError:
        self._failure = message
        return StorageError(message)

    def _cause(self, message: str) -> str:
        """A client's message, without what may be secret: the server's own text, queries, and the known credentials."""
        code = _ERROR_CODE.search(message)
        cause = re.split(r"[\n<{]", message)[0]
        cause = re.sub(r"(status code: \d+[\w ]*).*", r"\1", cause)
        cause = _URL.sub(r"\1\2", cause).rstrip(": ") + (f" ({code[1]})" if code else "")
        variables = {
            name: text for name, text in os.environ.items() if name.startswith((*_CLOUD_VARIABLES.values(), "HF_"))
        }
        for name, value in (variables | self._options).items():
            for secret in value.values() if isinstance(value, Mapping) else [value]:
                if SECRET_NAME.search(name) and isinstance(secret, str) and len(secret) > 5:
                    cause = cause.replace(secret, "***")
        return cause


def _interruptibly(ask: Callable[[], Answer]) -> Answer:
    """A thread that waits inside the client does not notice Ctrl-C, so the main thread has another wait for it."""
    if threading.current_thread() is not threading.main_thread():
        return ask()
    answers = SimpleQueue[Future]()
    threading.Thread(target=lambda: answers.put(run_here(ask)), daemon=True).start()
    return answers.get().result()


def fingerprint_of(size: int, version: str) -> str:
    """An ETag may hold any character, and a fingerprint may not."""
    return make_fingerprint(size, hashlib.sha256(version.encode()).hexdigest()[:20])


def _cache_setting() -> float:
    text = os.environ.get(CACHE_VARIABLE) or "0"
    with suppress(ValueError):
        return real_number(CACHE_VARIABLE, float(text), least=0)
    raise ConfigError(f"{CACHE_VARIABLE} must be a number of gigabytes, not {text!r}")


class _Stream(RangeReader):
    """Reads little where its reader jumps about, as in metadata, and ever further ahead while it goes straight on."""

    def __init__(self, file: File, expected: Ranges, among: Downloads) -> None:
        super().__init__(file)
        self._storage, self._among = cast(RemoteStorage, file.storage), among
        self._held, self._ahead = file.storage.expect(file, expected, is_urgent=True), object()
        self._run = range(0)  # the bytes since the last jump
        self._misses = 0

    def read(self, size: int | None = -1) -> bytes:
        file, start = self._file, self._position
        stop = file.size if size is None or size < 0 else min(start + size, file.size)
        goes_on = self._run.start <= start <= self._run.stop + _LEAST_READ
        straight = len(self._run) if goes_on else 0
        self._run = range(self._run.start, max(stop, self._run.stop)) if goes_on else range(start, stop)
        if start >= stop:
            return b""
        if not self._among.is_requested(file, start, stop):
            self._misses += 1
            is_dense = self._misses > max(_DENSE_SHARE * file.size / _LEAST_READ, _LEAST_MISSES)
            length = max(stop - start + min(straight, _MOST_READ_AHEAD), _DENSE_READ if is_dense else _LEAST_READ)
            self._ahead = self._storage.download_now(file, [(start, length)], self._among)
        [data] = self._storage.fetch(file, [(start, stop - start)], self._among)
        self._position = stop
        return data


class BucketStorage(RemoteStorage):
    """A bucket of S3, Google Cloud Storage or Azure."""

    def __init__(self, base: str, options: Mapping[str, Any]) -> None:
        import cloudpickle

        require("obstore", "remote")
        flat = {**options, **options.get("client_kwargs", {}), **options.get("client_options", {})}
        flat = {
            _FSSPEC_NAMES.get(name.lower(), name.lower()): value for name, value in flat.items() if value is not None
        }
        super().__init__(base, {name: flat[name] for name in flat if name not in ("client_kwargs", "client_options")})
        for name, value in (self._environment() | self._options).items():
            # As from a file with CRLF. The client would panic, or sign with the wrong key.
            if _ONE_WORD.search(name) and isinstance(value, str) and not value.isprintable():
                raise ConfigError(f"{base}: {name} holds a line break or another unprintable character")
        config = {name.replace("aws_allow_http", "allow_http"): value for name, value in self._options.items()}
        of_client = {"allow_http": self._is_plain_http(), "connect_timeout": 5, "timeout": 60}
        of_client |= {name: config.pop(name) for name in _CLIENT_OPTIONS if name in config}
        for name, value in of_client.items():
            if name.endswith("timeout") and isinstance(value, int | float):
                of_client[name] = f"{round(1000 * value)}ms"  # type: ignore[assignment]
        provider = {"credential_provider": config.pop("credential_provider")} if "credential_provider" in config else {}
        arguments = {"client_options": of_client, **provider, **({"config": config} if config else {})}
        # Clients are shared by equal settings, and one that was made under other variables must not be taken for this.
        variables = hashlib.sha256(ascii(self._environment()).encode()).digest()
        self._settings = cloudpickle.dumps((base, arguments, variables))
        self._options.pop("credential_provider", None)  # it need not pickle in the plain way

    def ask(self, action: str, key: str, *span: int) -> Answer:
        return client.ask(self._settings, action, key, *span)

    def _environment(self) -> dict[str, str]:
        prefix = _CLOUD_VARIABLES.get(self.base.partition(":")[0], "\0")
        return {name: text for name, text in os.environ.items() if name.startswith(prefix)}

    def _is_plain_http(self) -> bool:
        """Whether the user has named a server without TLS."""
        named = (self._environment() | self._options).items()
        addresses = [str(value) for name, value in named if "endpoint" in name.lower() or "base_url" in name.lower()]
        return any(address.startswith("http://") for address in [self.base, *addresses])


class WebStorage(BucketStorage):
    """A web server. It lists nothing, so each file is asked for by name."""

    def list_objects(self, path: str) -> dict[str, str]:
        return self.look_up(path)

    def present(self, folder: str, names: list[str]) -> list[str]:
        """Those of these files that exist."""
        found = downloads.urgent.map_ahead(self.fingerprint, [f"{folder}/{name}" for name in names], 256)
        return [name for name, fingerprint in zip(names, found, strict=True) if fingerprint]
