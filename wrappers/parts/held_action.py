"""The action that ALE repeats when an action sticks.

ALE keeps it outside of the state that it saves, and has no call to read or set it. So the console is asked: a
saved state is patched to run a few instructions that read the controller, for one frame that draws nothing.
With a random generator that is about to stick, the result tells the held action. With one that is not, the
action played becomes the held one.
"""

import pickle
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

from ...support.extras import require
from .layer_state import SnapshotError

_PROGRAM = bytes.fromhex(
    "ad8002 85a0 a50c 85a1 a50d 85a2"  # copy SWCHA, INPT4 and INPT5, the sticks and buttons, to $A0 and on
    "e6a3"  # INC $A3, to show that this has run
    "a902 8500 8502 8502 8502 a900 8500"  # VSYNC for three lines, which ends the frame
)
_RAM_ADDRESS, _RUN_COUNT = 0x80, 0x23
_REGISTERS, _PROGRAM_COUNTER = b"M6502Low", 5 * 4  # in a saved state it follows A, X, Y, SP and IR
_PADDLE_BYTES = 4  # a saved state begins with the paddle's position
_MOST_TRIES = 100_000


class HeldAction:
    """Reads and sets the held action of emulators of one game. Either leaves their state to be restored."""

    def __init__(self, game: str, stickiness: float) -> None:
        ale = require("ale_py", "atari").AtariEnv(game, repeat_action_probability=stickiness).ale
        ale.reset_game()
        self._probe = self._patched(ale)

        noop, *others = ale.getLegalActionSet()
        at_rest = self._play(ale, self._probe, noop)
        if ale.getRAM()[_RUN_COUNT] != 1:
            raise _unreadable()
        moves = next(action for action in ale.getMinimalActionSet() if "NOOP" not in action.name)
        self._takes = self._probe_where(ale, moves, lambda seen: seen != at_rest)
        self._actions = {self._play(ale, self._takes, action): action.value for action in (*others, noop)}
        self._sticks = self._probe_where(ale, noop, lambda seen: seen != at_rest, held=moves)

    def read(self, ale: Any) -> int:
        action = self._actions.get(self._play(ale, self._sticks, 0))
        if action is None:
            raise _unreadable()
        self._swap_screens_back(ale, action)
        return action

    def write(self, ale: Any, action: int) -> None:
        ale.restoreState(self._takes)
        ale.act(action)
        self._swap_screens_back(ale, action)

    def _swap_screens_back(self, ale: Any, held: int) -> None:
        """Each frame swaps the console's two screens, so a second one brings back the picture."""
        ale.restoreState(self._probe)
        ale.act(held)

    def _patched(self, ale: Any) -> Any:
        for index, byte in enumerate(_PROGRAM.ljust(_RUN_COUNT + 1, b"\0")):
            ale.setRAM(index, byte)
        pickled = bytearray(pickle.dumps(ale.cloneState()))  # only its pickle shows a state's bytes
        if _REGISTERS not in pickled:
            raise _unreadable()
        struct.pack_into("<i", pickled, pickled.index(_REGISTERS) + len(_REGISTERS) + _PROGRAM_COUNTER, _RAM_ADDRESS)
        return pickle.loads(pickled)

    def _probe_where(self, ale: Any, action: Any, is_wanted: Callable[[bytes], bool], held: Any = None) -> Any:
        """The probe, with a generator under which playing `action` has the wanted result."""
        for _ in range(_MOST_TRIES):
            ale.restoreState(self._probe)
            candidate = ale.cloneState(include_rng=True)
            if held is not None:
                self._play(ale, self._takes, held)
            if is_wanted(self._play(ale, candidate, action)):
                return candidate
        raise _unreadable()

    @staticmethod
    def _play(ale: Any, state: Any, action: Any) -> bytes:
        """What the probe sees of the controller when `action` is played from `state`."""
        ale.restoreState(state)
        ale.act(action)
        after = ale.cloneState().__getstate__()
        return ale.getRAM().tobytes() + (after[0] if isinstance(after, tuple) else after)[:_PADDLE_BYTES]  # ale-py 0.11


@cache
def held_action(game: str, stickiness: float) -> HeldAction:
    return HeldAction(game, stickiness)


def _unreadable() -> SnapshotError:
    return SnapshotError(
        "AtariEnv",
        "the emulator does not show the action that it would repeat: make it with repeat_action_probability=0, "
        "and add the wrapper StickyActions",
    )
