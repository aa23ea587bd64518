"""Where the envs and wrappers of Gymnasium, Gym and ale-py keep their state.

They are listed by name, so that looking one up imports no simulator.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs import classic_control

from ...support.errors import SnapshotError, require
from .ale import get_atari_state, set_atari_state

CLASSIC_CONTROL = tuple(kind for kind in vars(classic_control).values() if isinstance(kind, type))

# MuJoCo computes these before it integrates, so they lag behind the joints. Envs read them as they are.
_LAGGING = ("xpos", "xquat", "xmat", "xipos", "geom_xpos", "geom_xmat", "site_xpos", "subtree_com", "sensordata")


class StateAccess(NamedTuple):
    """`get_snapshot` and `set_snapshot` as functions of a layer, for classes of other libraries."""

    get: Callable[..., Any]
    set: Callable[..., None]


def attributes(*names: str) -> StateAccess:
    """For a layer whose state is these attributes. Some exist only after a reset."""

    def get(layer: Any) -> dict[str, Any]:
        own = layer.__dict__
        return {name: own[name] for name in names if name in own}

    return StateAccess(get, lambda layer, state: layer.__dict__.update(state))


STATELESS = StateAccess(lambda layer: None, lambda layer, state: None)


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


_STATELESS_IN_BOTH = (
    "ClipAction ClipReward DtypeObservation FilterObservation FlattenObservation GrayscaleObservation RescaleAction "
    "RescaleObservation ReshapeObservation ResizeObservation TransformAction TransformObservation TransformReward "
    "HumanRendering"
)
_STATELESS_WRAPPERS = (
    "AddRenderObservation AddWhiteNoise DiscretizeAction DiscretizeObservation ObstructView RepeatAction"
)
_STATELESS_VECTOR_WRAPPERS = (
    "DictInfoToList VectorizeTransformAction VectorizeTransformObservation VectorizeTransformReward"
)
_STATISTICS = ("episode_count", "episode_returns", "episode_lengths", "time_queue", "return_queue", "length_queue")

_ADDED_BY_MAKE = {
    "OrderEnforcing": attributes("_has_reset"),
    # Its checks of the first steps need a reset's arrays, which a restored env may never have had.
    "PassiveEnvChecker": StateAccess(
        STATELESS.get, lambda layer, state: layer.__dict__.update(checked_step=True, checked_data_reuse=True)
    ),
    "TimeLimit": attributes("_elapsed_steps"),
}
_WRAPPERS = {
    **dict.fromkeys(f"{_STATELESS_IN_BOTH} {_STATELESS_WRAPPERS}".split(), STATELESS),
    **_ADDED_BY_MAKE,
    "AtariPreprocessing": attributes("lives", "game_over", "obs_buffer"),
    "Autoreset": attributes("autoreset"),
    "DelayObservation": attributes("observation_queue"),
    "FrameStackObservation": attributes("obs_queue", "padding_value"),
    "MaxAndSkipObservation": attributes("_obs_buffer"),
    "NormalizeObservation": attributes("obs_rms", "_update_running_mean"),
    "NormalizeReward": attributes("return_rms", "discounted_reward", "_update_running_mean"),
    "RecordEpisodeStatistics": attributes(*_STATISTICS, "episode_start_time"),
    "RenderCollection": attributes("frame_list"),
    "StickyAction": attributes("last_action", "is_sticky_actions", "num_repeats", "repeats_taken"),
    "TimeAwareObservation": attributes("timesteps"),
}
_VECTOR_WRAPPERS = {
    **dict.fromkeys(f"{_STATELESS_IN_BOTH} {_STATELESS_VECTOR_WRAPPERS}".split(), STATELESS),
    "NormalizeObservation": _WRAPPERS["NormalizeObservation"],
    "NormalizeReward": attributes("return_rms", "accumulated_reward", "_prev_dones", "_update_running_mean"),
    "RecordEpisodeStatistics": attributes(*_STATISTICS, "episode_start_times", "prev_dones"),
}
_CONTROL_STATE = {
    **dict.fromkeys(("AcrobotEnv", "MountainCarEnv", "Continuous_MountainCarEnv"), attributes("state")),
    "CartPoleEnv": attributes("state", "steps_beyond_terminated", "steps_beyond_done"),
    "PendulumEnv": attributes("state", "last_u"),
}
_TOY_TEXT = {
    **dict.fromkeys(("CliffWalkingEnv", "FrozenLakeEnv"), attributes("s", "lastaction")),
    "BlackjackEnv": attributes("player", "dealer", "dealer_top_card_suit", "dealer_top_card_value_str"),
    "TaxiEnv": attributes("s", "lastaction", "fickle_step", "taxi_orientation"),
}
_PACKAGES = {
    "ale_py": {"AtariEnv": StateAccess(get_atari_state, set_atari_state)},
    "gym.envs.classic_control": _CONTROL_STATE,
    "gym.wrappers": _ADDED_BY_MAKE,
    "gymnasium.envs.classic_control": _CONTROL_STATE,
    "gymnasium.envs.toy_text": _TOY_TEXT,
    "gymnasium.wrappers": _WRAPPERS,
    "gymnasium.wrappers.vector": _VECTOR_WRAPPERS,
}


def foreign_access(kind: type) -> StateAccess | None:
    """How to reach the state of exactly this class, if it is a known one. A subclass may hold more."""
    package = kind.__module__.rpartition(".")[0]
    if package == "gymnasium.envs.mujoco":
        return StateAccess(_get_mujoco, _set_mujoco)
    return _PACKAGES.get(package, {}).get(kind.__name__)
