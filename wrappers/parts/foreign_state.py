"""Where the envs and wrappers of Gymnasium, Gym and ale-py keep their state.

They are listed by name, so that looking one up imports no simulator.
"""

import io
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.envs import classic_control

from ...support.errors import SnapshotError, require
from .ale import get_atari_state, set_atari_state

CLASSIC_CONTROL = tuple(kind for kind in vars(classic_control).values() if isinstance(kind, type))

# MuJoCo computes these before it integrates, so they lag behind the joints. Envs read them as they are.
_LAGGING = ("xpos", "xquat", "xmat", "xipos", "geom_xpos", "geom_xmat", "site_xpos", "subtree_com", "sensordata")
_ASSETS = ("_", "bvh_", "mesh_", "name_", "names", "oct_", "skin_", "tex_")  # how their names in a model begin
_NUMBERS = (int, float, np.number)
_NOT_PHYSICS = {
    "_np_random_seed",
    "camera_id",
    "height",
    "isopen",
    "screen_dim",
    "screen_height",
    "screen_width",
    "width",
}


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


def _with_parameters(*names: str) -> StateAccess:
    """For an env whose state is these attributes and its plain numbers, such as a gravity that a user has changed."""

    def get(env: Any) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(env).items()
            if name in names or (isinstance(value, _NUMBERS) and name not in _NOT_PHYSICS)
        }

    return StateAccess(get, lambda env, state: vars(env).update(state))


class _ModelParameters:
    """The numbers of a MuJoCo model that domain randomisation may change: all but its meshes and textures."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._views: list[memoryview] = []
        self._options = []
        for owner in (model, model.opt):
            for name in dir(owner):
                value = None if name.startswith(_ASSETS) else getattr(owner, name)
                if isinstance(value, np.ndarray) and value.size and value.flags.writeable:
                    self._views.append(value.reshape(-1).view(np.uint8).data)
                elif owner is not model and isinstance(value, int | float):
                    self._options.append(name)
        self._get_options = attrgetter(*self._options)

    def get(self) -> tuple[bytes, tuple[float, ...], float]:
        return b"".join(self._views), self._get_options(self.model.opt), self.model.stat.meaninertia

    def set(self, saved: tuple[bytes, tuple[float, ...], float]) -> None:
        if saved == (own := self.get()):
            return
        if len(saved[0]) != len(own[0]):
            raise SnapshotError("MujocoEnv", "the snapshot is of another MuJoCo model")
        arrays, options, self.model.stat.meaninertia = saved
        unread = io.BytesIO(arrays)
        for view in self._views:
            unread.readinto(view)
        for name, value in zip(self._options, options, strict=True):
            setattr(self.model.opt, name, value)


_models: WeakKeyDictionary[Any, _ModelParameters] = WeakKeyDictionary()  # finding the arrays takes a millisecond
_MUJOCO_ENV = _with_parameters("init_qpos", "init_qvel")


def _parameters_of(env: Any) -> _ModelParameters:
    parameters = _models.get(env)
    if parameters is None or parameters.model is not env.model:
        parameters = _models[env] = _ModelParameters(env.model)
    return parameters


def _get_mujoco(env: Any) -> tuple[Any, ...]:
    mujoco = require("mujoco", "mujoco")
    physics = np.empty(mujoco.mj_stateSize(env.model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(env.model, env.data, physics, mujoco.mjtState.mjSTATE_INTEGRATION)
    lagging = [getattr(env.data, name).tobytes() for name in _LAGGING]
    return physics.tobytes(), lagging, _parameters_of(env).get(), _MUJOCO_ENV.get(env)


def _set_mujoco(env: Any, state: tuple[Any, ...]) -> None:
    mujoco = require("mujoco", "mujoco")
    physics, (lagging, parameters, settings) = np.frombuffer(state[0]), state[1:]
    if len(physics) != mujoco.mj_stateSize(env.model, mujoco.mjtState.mjSTATE_INTEGRATION):
        raise SnapshotError(type(env).__name__, "the snapshot is of another MuJoCo model")
    _parameters_of(env).set(parameters)
    _MUJOCO_ENV.set(env, settings)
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
    **dict.fromkeys(("AcrobotEnv", "MountainCarEnv", "Continuous_MountainCarEnv"), _with_parameters("state")),
    "CartPoleEnv": _with_parameters("state", "steps_beyond_terminated", "steps_beyond_done"),
    "PendulumEnv": _with_parameters("state", "last_u"),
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
