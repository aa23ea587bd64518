"""ale-py's env: its state, and every use of its private members.

A test names each of those members, so a release of ale-py that changes one fails there.
"""

import pickle
import struct
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from ...support.errors import SnapshotError, require

_PROGRAM = bytes.fromhex(
    "ad8002 85a0 a50c 85a1 a50d 85a2"  # copy SWCHA, INPT4 and INPT5, the sticks and buttons, to $A0 and on
    "e6a3"  # INC $A3, to show that this has run
    "a902 8500 8502 8502 8502 a900 8500"  # VSYNC for three lines, which ends the frame
)
_RAM_ADDRESS, _RUN_COUNT = 0x80, 0x23
_REGISTERS, _PROGRAM_COUNTER = b"M6502Low", 5 * 4  # in a saved state it follows A, X, Y, SP and IR
_PADDLE_BYTES = 4  # a saved state begins with the paddle's position
_MOST_TRIES = 100_000


_BOOT_FRAMES = 2
_ATARI_SETTINGS = ("game", "mode", "difficulty", "frameskip", "repeat_action_probability", "full_action_space")


def atari_env(env: gymnasium.Env) -> Any:
    """ale-py's env beneath `env`, or None. ale-py is optional, and is imported already wherever it has an env."""
    ale_py = sys.modules.get("ale_py")
    return env.unwrapped if ale_py and isinstance(env.unwrapped, ale_py.AtariEnv) else None


def atari_arguments(game: Any) -> dict[str, Any]:
    """All that ale-py's env was made with. Its spec may be that of another id, or missing."""
    return game._ezpickle_kwargs


class Emulator:
    """ale-py's env, one frame at a time and without its pictures."""

    MEMBERS = (
        "_action_set",
        "_frameskip",
        "_get_info",
        "_get_obs",
        "_obs_type",
        "continuous",
        "seed_game",
        "sound_obs",
    )

    def __init__(self, game: Any) -> None:
        self.game = game

    @classmethod
    def fits(cls, game: Any) -> bool:
        """Whether a step of `game` is one frame with a picture, and this ale-py has all that is used here."""
        return (
            type(game) is sys.modules["ale_py"].AtariEnv  # a subclass may step another way
            and set(cls.MEMBERS) <= set(dir(game))
            and game._frameskip == 1
            and game._obs_type != "ram"
            and not (game.continuous or game.sound_obs)
        )

    def step(self, observation: Any, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The env's step, with `observation` in place of the picture."""
        game = self.game
        ale = game.ale
        reward = float(ale.act(game._action_set[action]))
        if not ale.game_over():
            return observation, reward, False, False, game._get_info()
        return observation, reward, ale.game_over(with_truncation=False), ale.game_truncated(), game._get_info()

    def picture(self) -> np.ndarray:
        return self.game._get_obs()


def uses_generator(game: Any) -> bool:
    """Whether the emulator's random generator matters: it serves sticky actions, and the choice of a game's mode."""
    return game.ale.getFloat("repeat_action_probability") > 0 or atari_arguments(game)["mode"] is not None


def get_atari_state(game: Any) -> tuple[Any, ...]:
    arguments = atari_arguments(game)
    stickiness = arguments["repeat_action_probability"]
    console = game.ale.cloneState(include_rng=uses_generator(game))  # the generator doubles the cost
    held = None
    if 0 < stickiness < 1 and console.getEpisodeFrameNumber() > 0:  # a reset leaves the no-op held
        try:
            held = held_action(arguments["game"], stickiness).read(game.ale)
        finally:
            game.ale.restoreState(console)
    return [arguments[name] for name in _ATARI_SETTINGS], console, held


def set_atari_state(game: Any, state: tuple[Any, ...]) -> None:
    arguments = atari_arguments(game)
    settings, console, held = state
    for name, saved in zip(_ATARI_SETTINGS, settings, strict=True):
        if saved != arguments[name]:
            raise SnapshotError("AtariEnv", f"the snapshot is of {name}={saved!r}, not {arguments[name]!r}")
    _prepare_video(game.ale, console.getEpisodeFrameNumber())
    if held is not None:
        held_action(arguments["game"], arguments["repeat_action_probability"]).write(game.ale, held)
    game.ale.restoreState(console)


def _prepare_video(ale: Any, frame_number: int) -> None:
    """Set up what ALE does not save of the video chip, which tells only while a game boots.

    Q*bert's reset stops inside a frame, and the first frames of several games leave part of an older picture.
    """
    if frame_number < _BOOT_FRAMES:
        ale.reset_game()
        for _ in range(frame_number):
            ale.act(0)
    elif ale.getEpisodeFrameNumber() == 0:
        ale.act(0)


class HeldAction:
    """Reads and sets the action that emulators of one game repeat when an action sticks. Restore their state after.

    ALE keeps that action outside of the state that it saves, and has no call to read or set it. So the console is
    asked: a saved state is patched to run a few instructions that read the controller, for one frame that draws
    nothing. With a random generator that is about to stick, the result tells the held action. With one that is not,
    the action played becomes the held one.
    """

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


held_action = cache(HeldAction)


def _unreadable() -> SnapshotError:
    return SnapshotError(
        "AtariEnv",
        "the emulator does not show the action that it would repeat: make it with repeat_action_probability=0, "
        "and add the wrapper StickyActions",
    )
