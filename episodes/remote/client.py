"""Requests through obstore, from this process or from a helper.

obstore's threads start once and do not survive a fork, so in a forked process, such as a DataLoader's worker, its first
request would never return. There this file runs as a helper process instead. It imports nothing of gymreel, to start
quickly, and only plain values pass between the two.
"""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import IO, Any

MISSING, DENIED, MISCONFIGURED, FAILED = "missing", "denied", "misconfigured", "failed"
_KINDS = {
    "FileNotFoundError": MISSING,
    "NotFoundError": MISSING,
    "PermissionDeniedError": DENIED,
    "UnauthenticatedError": DENIED,
}
STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore", "http": "HTTPStore", "https": "HTTPStore"}
_HELPER_THREADS = 64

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
    with _lock:
        helper = _helper = _helper if _helper and _helper.is_alive else _Helper()
    return helper.ask(settings, action, key, *span)


def _answer(settings: bytes, action: str, key: str, *span: int) -> Answer:
    if action == "renew":
        _stores.pop(settings, None)
        return None, None
    try:
        with _lock:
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
    except Exception as error:
        return _KINDS.get(type(error).__name__, FAILED), str(error)


def _new_store(url: str, options: dict[str, Any]) -> Any:
    import obstore.store

    kind = getattr(obstore.store, STORES[url.partition(":")[0]])
    return kind.from_url(url, retry_config={"max_retries": 0}, **options)


def _described(meta: Any) -> tuple[int, str]:
    """Azure quotes an ETag in a download and not in a listing. A web server may give none."""
    return meta["size"], (meta["e_tag"] or "").removeprefix("W/").strip('"') or str(meta["last_modified"])


class _Helper:
    """A new interpreter that answers this process's requests, and ends when this process does."""

    def __init__(self) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        # In a session of its own, it does not get the Ctrl-C that is meant for its parent.
        self._process = subprocess.Popen([sys.executable, "-I", __file__], start_new_session=True, **pipes)
        self._numbers, self._owed, self._lock = count(), dict[int, Future](), threading.Lock()
        self.is_alive = True
        _send(self._process.stdin, sys.path)
        threading.Thread(target=self._receive, daemon=True).start()

    def ask(self, *request: Any) -> Answer:
        with self._lock, suppress(OSError):
            self._owed[number := next(self._numbers)] = answer = Future[Answer]()
            if self.is_alive:
                _send(self._process.stdin, (number, request))
            else:
                self._fail_all()
        return answer.result()

    def _receive(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                number, answer = pickle.load(self._process.stdout)  # type: ignore[arg-type]
                self._owed.pop(number).set_result(answer)
        with self._lock:
            self.is_alive = False
            self._fail_all()

    def _fail_all(self) -> None:
        while self._owed:
            self._owed.popitem()[1].set_result((FAILED, "the process that makes the requests has ended"))


def _send(pipe: IO[bytes] | None, message: object) -> None:
    assert pipe
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    answers, sending = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), threading.Lock()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a credential provider prints must not mix with the answers
    sys.path[:] = pickle.load(sys.stdin.buffer)

    def reply(number: int, request: tuple[Any, ...]) -> None:
        try:
            answer = _answer(*request)
        except BaseException as error:  # a panic in Rust
            answer = FAILED, str(error)
        with sending:
            _send(answers, (number, answer))

    threads = ThreadPoolExecutor(_HELPER_THREADS)
    with suppress(EOFError):
        while True:
            threads.submit(reply, *pickle.load(sys.stdin.buffer))
    os._exit(0)


_inherited: list[
    _Helper | None
] = []  # never closed here, since a thread of the parent may have held their pipes' locks


def _after_fork() -> None:
    global _needs_helper, _helper, _lock
    _inherited.append(_helper)
    _needs_helper, _helper, _lock = "obstore" in sys.modules, None, threading.Lock()


if __name__ == "__main__":
    _serve()
elif hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
