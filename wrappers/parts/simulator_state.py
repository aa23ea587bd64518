"""The state of ale-py's env and of Gymnasium's MuJoCo envs, which lives in C."""

import sys
from typing import Any

import gymnasium
import numpy as np

from ...support.extras import require
from .held_action import held_action
from .layer_state import SnapshotError, StateAccess

# MuJoCo computes these before it integrates, so they lag behind the joints. Envs read them as they are.
_LAGGING = ("xpos", "xquat", "xmat", "xipos", "geom_xpos", "geom_xmat", "site_xpos", "subtree_com", "sensordata")
_BOOT_FRAMES = 2
_ATARI_SETTINGS = ("game", "mode", "difficulty", "frameskip", "repeat_action_probability", "full_action_space")


def atari_env(env: gymnasium.Env) -> Any:
    """ale-py's env beneath `env`, or None. ale-py is optional, and is imported already wherever it has an env."""
    ale_py = sys.modules.get("ale_py")
    return env.unwrapped if ale_py and isinstance(env.unwrapped, ale_py.AtariEnv) else None


def atari_arguments(game: Any) -> dict[str, Any]:
    """All that ale-py's env was made with. Its spec may be that of another id, or missing."""
    return game._ezpickle_kwargs


def uses_generator(game: Any) -> bool:
    """Whether the emulator's random generator matters: it serves sticky actions, and the choice of a game's mode."""
    return game.ale.getFloat("repeat_action_probability") > 0 or atari_arguments(game)["mode"] is not None


def _get_atari(game: Any) -> tuple[Any, ...]:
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


def _set_atari(game: Any, state: tuple[Any, ...]) -> None:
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


def _get_mujoco(env: Any) -> tuple[np.ndarray, list[bytes]]:
    mujoco = require("mujoco", "mujoco")
    physics = np.empty(mujoco.mj_stateSize(env.model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(env.model, env.data, physics, mujoco.mjtState.mjSTATE_INTEGRATION)
    return physics, [getattr(env.data, name).tobytes() for name in _LAGGING]


def _set_mujoco(env: Any, state: tuple[np.ndarray, list[bytes]]) -> None:
    mujoco = require("mujoco", "mujoco")
    physics, lagging = state
    if len(physics) != mujoco.mj_stateSize(env.model, mujoco.mjtState.mjSTATE_INTEGRATION):
        raise SnapshotError(type(env).__name__, "the snapshot is of another MuJoCo model")
    mujoco.mj_setState(env.model, env.data, physics, mujoco.mjtState.mjSTATE_INTEGRATION)
    for name, values in zip(_LAGGING, lagging, strict=True):
        array = getattr(env.data, name)
        array[:] = np.frombuffer(values, array.dtype).reshape(array.shape)


ATARI = StateAccess(_get_atari, _set_atari)
MUJOCO = StateAccess(_get_mujoco, _set_mujoco)
