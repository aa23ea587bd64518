"""Requests through obstore, from this process or from a helper.

obstore's threads start once and do not survive a fork, so in a forked process, such as a DataLoader's worker, its first
request would never return. There this file runs as a helper process instead. It imports nothing of gymreel, to start
quickly, and only plain values pass between the two.

A request never depends on another thread of its process, since h5py makes them under its lock.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

MISSING, DENIED, MISCONFIGURED, FAILED = "missing", "denied", "misconfigured", "failed"
_KINDS = {
    "FileNotFoundError": MISSING,
    "NotFoundError": MISSING,
    "PermissionDeniedError": DENIED,
    "UnauthenticatedError": DENIED,
}
STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore", "http": "HTTPStore", "https": "HTTPStore"}
_HELPER_THREADS = 64
_PATIENCE = 1.0  # seconds

Answer = tuple[str | None, Any]  # None and the result, or a kind of failure and its message

_stores: dict[bytes, Any] = {}  # a forked process keeps its parent's, since dropping them would touch their sockets
_needs_helper = False
_helper: "_Helper | None" = None
_lock = threading.Lock()


def ask(settings: bytes, action: str, key: str, *span: int) -> Answer:
    """Make one request, without retries. `settings` is the pickled URL of a bucket or server, and its options.

    "list" gives (key, size, version) of each object below `key`, "head" gives (size, version), and "get" also the bytes
    from the start to the end of `span`. "renew" drops the client, so that the next one looks for credentials again.
    """
    global _helper
    if not _needs_helper:
        return _answer(settings, action, key, *span)
    if not (helper := _helper) or not helper.is_alive:
        with _one_at_a_time():
            helper = _helper = _helper if _helper and _helper.is_alive else _Helper()
    return helper.ask(settings, action, key, *span)


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Spares threads from all making the same client. That would do no harm, so none waits for long."""
    is_held = (lock := _lock).acquire(timeout=_PATIENCE)
    try:
        yield
    finally:
        if is_held:
            lock.release()


def _answer(settings: bytes, action: str, key: str, *span: int) -> Answer:
    if action == "renew":
        _stores.pop(settings, None)
        return None, None
    try:
        if not (store := _stores.get(settings)):
            with _one_at_a_time():
                store = _stores[settings] = _stores.get(settings) or _new_store(*pickle.loads(settings)[:2])
    except Exception as error:
        return MISCONFIGURED, str(error)
    try:
        if action == "list":
            return None, [
                (meta["path"], *_described(meta)) for page in store.list(key, chunk_size=1000) for meta in page
            ]
        if action == "head":
            return None, _described(store.head(key))
        result = store.get(key, options={"range": span})
        return None, (*_described(result.meta), bytes(result.bytes()))
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # Rust's panic
            raise
        return _KINDS.get(type(error).__name__, FAILED), str(error)


def _new_store(url: str, options: dict[str, Any]) -> Any:
    import obstore.store

    kind = getattr(obstore.store, STORES[url.partition(":")[0]])
    return kind.from_url(url, retry_config={"max_retries": 0}, **options)


def _described(meta: Any) -> tuple[int, str]:
    """Azure quotes an ETag in a download and not in a listing. A web server may give none."""
    return meta["size"], (meta["e_tag"] or "").removeprefix("W/").strip('"') or str(meta["last_modified"])


class _Helper:
    """A new interpreter that answers requests, each on a socket of its own, and ends when this process does."""

    def __init__(self) -> None:
        self._door, inside = socket.socketpair()
        self._door.settimeout(None)  # whatever the user's default
        with inside:
            streams: dict[str, Any] = {"stdin": inside, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            inside.settimeout(None)
            # In a session of its own, it does not get the Ctrl-C that is meant for its parent.
            command = [sys.executable, "-I", __file__, *map(str, sys.path)]
            self._process = subprocess.Popen(command, start_new_session=True, **streams)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, *request: Any) -> Answer:
        ours, theirs = socket.socketpair()
        with suppress(EOFError, OSError, pickle.UnpicklingError), ours:
            with theirs:
                socket.send_fds(self._door, [b"."], [theirs.fileno()])
            _send(ours, request)
            return _receive(ours)
        return FAILED, "the process that makes the requests has ended"


def _send(line: socket.socket, message: object) -> None:
    line.settimeout(None)
    line.sendall(pickle.dumps(message))


def _receive(line: socket.socket) -> Any:
    line.settimeout(None)
    with line.makefile("rb") as stream:
        return pickle.load(stream)


def _serve() -> None:
    sys.path[:] = sys.argv[1:]

    def reply(descriptor: int) -> None:
        with socket.socket(fileno=descriptor) as line:
            _send(line, _answer(*_receive(line)))

    door, threads = socket.socket(fileno=sys.stdin.fileno()), ThreadPoolExecutor(_HELPER_THREADS)
    while descriptors := socket.recv_fds(door, 1, 1)[1]:
        threads.submit(reply, *descriptors)
    os._exit(0)


_inherited: list[_Helper | None] = []  # kept, since a dropped Popen warns of a process that still runs


def _after_fork() -> None:
    global _needs_helper, _helper, _lock
    _inherited.append(_helper)
    _needs_helper, _helper, _lock = "obstore" in sys.modules, None, threading.Lock()


if __name__ == "__main__":
    _serve()
elif hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
