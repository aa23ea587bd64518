"""What passes between the caller and a worker: messages, and shared memory."""

import mmap
import os
import pickle
import socket
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np

Packed = bytes | tuple[tuple[int, ...], str, bytes]

_LENGTH = struct.Struct("Q")
_READ_BYTES = 1 << 16


def dumps(message: Any) -> bytes:
    """Pickle by name where that works, which is fast and keeps classes the same; lambdas go by value."""
    try:
        return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        return cloudpickle.dumps(message)


def pack(arguments: Any, pickler: Callable[[Any], bytes]) -> Packed:
    """Arguments in plain types. An array of numbers goes as its bytes, in a fraction of the time that pickle takes."""
    if isinstance(arguments, np.ndarray) and arguments.dtype.kind in "biuf":
        return arguments.shape, arguments.dtype.str, arguments.tobytes()
    return pickler(arguments)


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed) if isinstance(packed, bytes) else np.ndarray(*packed).copy()


def framed(message: bytes) -> bytes:
    """A message as it is written to a socket."""
    return _LENGTH.pack(len(message)) + message


class Inbox:
    """Reads the messages from a socket. Unlike `multiprocessing`'s pipes, it takes many with one system call."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unread = bytearray()

    def read(self) -> list[bytearray]:
        """Wait for some bytes, and return the messages that they complete."""
        if not (arrived := self._connection.recv(_READ_BYTES)):
            raise EOFError
        unread = self._unread
        unread += arrived
        messages = []
        while len(unread) >= _LENGTH.size and len(unread) >= (end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]):
            messages.append(unread[_LENGTH.size : end])
            del unread[:end]
        return messages


@contextmanager
def new_memory(size: int) -> Iterator[int]:
    """The descriptor of memory that processes can share.

    It has no name, so it goes with the last process that uses it, however that ends. On Linux it does not count
    against /dev/shm either, which has 64 MB in a Docker container.
    """
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("gymreel"), "r+b") if in_memory else tempfile.TemporaryFile() as file:
        file.truncate(size)
        yield file.fileno()


def offer_memory(connection: socket.socket, descriptor: int) -> None:
    socket.send_fds(connection, [b"m"], [descriptor])


def accept_memory(connection: socket.socket) -> mmap.mmap:
    descriptors = socket.recv_fds(connection, 1, 1)[1]
    if not descriptors:
        raise EOFError
    with os.fdopen(descriptors[0], "r+b") as file:
        return mmap.mmap(file.fileno(), 0)
