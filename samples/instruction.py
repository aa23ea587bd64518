"""The space of an instruction in an observation."""

import multiprocessing
import string
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from ..support.byte_slots import ByteSlots

MAX_INSTRUCTION_LENGTH = 16_384


class Instruction(spaces.Text):
    """Any text. Gymnasium's own `Text` has a fixed alphabet, and turns to filler in a vector env's shared memory."""

    def __init__(self) -> None:
        super().__init__(MAX_INSTRUCTION_LENGTH, min_length=0, charset=f"{string.ascii_letters} ")

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def __repr__(self) -> str:
        return "Instruction()"


class _TextSlots(ByteSlots):
    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index).decode()


@create_shared_memory.register
def _create(space: Instruction, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return _TextSlots(4 * space.max_length, n, ctx)


@read_from_shared_memory.register
def _read(space: Instruction, shared_memory: _TextSlots, n: int = 1) -> Any:
    return shared_memory


@write_to_shared_memory.register
def _write(space: Instruction, index: int, value: str, shared_memory: _TextSlots) -> None:
    shared_memory[index] = value.encode()
