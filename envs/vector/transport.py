"""What passes between the caller and a worker: messages, and shared memory."""

import mmap
import os
import pickle
import tempfile
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle


def dumps(message: Any) -> bytes:
    """Pickle by name where that works, which is fast and keeps classes the same; lambdas go by value."""
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(message)


def offer_memory(connection: Connection, size: int) -> mmap.mmap:
    """New memory, shared with the process that calls `accept_memory`.

    It has no name, so it goes with the last process that uses it, however that ends. On Linux it does not count
    against /dev/shm either, which has 64 MB in a Docker container.
    """
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("gymreel"), "r+b") if in_memory else tempfile.TemporaryFile() as file:
        file.truncate(max(size, 1))
        reduction.send_handle(connection, file.fileno(), os.getppid())
        return mmap.mmap(file.fileno(), 0)


def accept_memory(connection: Connection) -> mmap.mmap:
    with os.fdopen(reduction.recv_handle(connection), "r+b") as file:
        return mmap.mmap(file.fileno(), 0)
