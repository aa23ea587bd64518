"""Memory for frames and batches that is used again."""

import math
import mmap
import weakref
from collections import defaultdict

import numpy as np
from numpy.typing import DTypeLike

_LEAST_BYTES = 64 << 10  # malloc recycles smaller blocks well by itself


class Buffers:
    """Hands out arrays, and takes an array's memory back once it and all of its views are gone.

    The page faults of new memory cost half as much as decoding into it. The memory is mapped directly, because a large
    block freed through malloc makes glibc keep the whole process's freed memory from then on. It is in
    ordinary pages: a virtual machine may return free huge pages to its host, which makes them six times as slow to get.
    """

    def __init__(self, spare_mb: float = math.inf) -> None:
        self._spare_mb = spare_mb  # for each size of array; one is kept in any case
        self._spare: dict[int, list[mmap.mmap]] = defaultdict(list)
        self._lent: dict[int, tuple[weakref.ref, mmap.mmap]] = {}

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return Buffers, (self._spare_mb,)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
        """As `np.empty`. Any thread may call it."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _LEAST_BYTES:
            return np.empty(shape, dtype)
        try:
            memory = self._spare[size].pop()
        except IndexError:
            memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # private: a forked child writes to its own copy
        flat = np.frombuffer(memory, dtype)  # the base of every view, and so the last of them to go
        watch = weakref.ref(flat, self._take_back)
        self._lent[id(watch)] = watch, memory
        return flat.reshape(shape)

    def close(self) -> None:
        """Give the spare memory back to the system now, and each array's when it goes."""
        self._lent.clear()
        self._spare.clear()

    def _take_back(self, watch: weakref.ref) -> None:
        _, memory = self._lent.pop(id(watch), (None, None))
        if memory is not None and len(self._spare[len(memory)]) * len(memory) <= self._spare_mb * 2**20:
            self._spare[len(memory)].append(memory)
