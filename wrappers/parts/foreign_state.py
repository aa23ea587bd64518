"""Where the envs and wrappers of Gymnasium, Gym, ale-py, dm_control and MiniGrid keep their state.

They are listed by name, so that looking one up imports no simulator.
"""

import copy
import io
from collections.abc import Callable, Iterable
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

    return StateAccess(get, lambda layer, state: layer.__dict__.update(state))


class _Mujoco:
    """The state of one MuJoCo env, with the model's numbers that domain randomisation may change."""

    def __init__(self, model: Any, data: Any) -> None:
        self._library = require("mujoco", "mujoco")
        self.model, self.data = model, data
        self._parts = int(self._library.mjtState.mjSTATE_INTEGRATION)
        self._physics = np.empty(self._library.mj_stateSize(model, self._parts))
        self._lagging = _byte_views(data, _LAGGING)
        self._parameters = _byte_views(model, [name for name in dir(model) if not name.startswith(_ASSETS)])
        options = [name for name in dir(model.opt) if not name.startswith("_")]
        self._parameters += _byte_views(model.opt, options)
        self._options = [name for name in options if isinstance(getattr(model.opt, name), int | float)]
        self._get_options = attrgetter(*self._options)

    def get(self) -> tuple[Any, ...]:
        self._library.mj_getState(self.model, self.data, self._physics, self._parts)
        return self._physics.tobytes(), b"".join(self._lagging), self._get_model()

    def set(self, physics: bytes, lagging: bytes, model: tuple[Any, ...]) -> None:
        own = self._get_model()
        if len(physics) != self._physics.nbytes or len(model[0]) != len(own[0]):
            raise SnapshotError("MujocoEnv", "the snapshot is of another MuJoCo model")
        if model != own:
            parameters, options, self.model.stat.meaninertia = model
            _fill(self._parameters, parameters)
            for name, value in zip(self._options, options, strict=True):
                setattr(self.model.opt, name, value)
        self._library.mj_setState(self.model, self.data, np.frombuffer(physics), self._parts)
        _fill(self._lagging, lagging)

    def _get_model(self) -> tuple[Any, ...]:
        return b"".join(self._parameters), self._get_options(self.model.opt), self.model.stat.meaninertia


def _byte_views(owner: Any, names: Iterable[str]) -> list[memoryview]:
    """The memory of those attributes that are arrays."""
    arrays = [value for name in names if isinstance(value := getattr(owner, name), np.ndarray)]
    return [array.reshape(-1).view(np.uint8).data for array in arrays if array.size and array.flags.writeable]


def _fill(views: list[memoryview], joined: bytes) -> None:
    unread = io.BytesIO(joined)
    for view in views:
        unread.readinto(view)


_simulators: WeakKeyDictionary[Any, _Mujoco] = WeakKeyDictionary()  # finding the arrays takes a millisecond
_MUJOCO_ENV = _with_parameters("init_qpos", "init_qvel")


def _simulator_of(env: Any, model: Any, data: Any) -> _Mujoco:
    simulator = _simulators.get(env)
    if simulator is None or simulator.model is not model or simulator.data is not data:
        simulator = _simulators[env] = _Mujoco(model, data)
    return simulator


def _get_mujoco(env: Any) -> tuple[Any, ...]:
    numbers = _MUJOCO_ENV.get(env)
    for name in ("init_qpos", "init_qvel"):  # lists pickle faster than arrays
        numbers[name] = np.asarray(numbers[name]).tolist()
    return _simulator_of(env, env.model, env.data).get(), numbers


def _set_mujoco(env: Any, state: tuple[Any, ...]) -> None:
    _simulator_of(env, env.model, env.data).set(*state[0])
    _MUJOCO_ENV.set(env, state[1])
    env.init_qpos, env.init_qvel = np.array(env.init_qpos), np.array(env.init_qvel)


_DM_CONTROL_EPISODE = attributes("_step_count", "_reset_next_step")


def _get_dm_control(env: Any) -> tuple[Any, ...]:
    """The model is part of the state, since tasks move their targets in it at each reset."""
    inner = vars(env)["_env"]
    if type(inner).__module__ != "dm_control.rl.control":
        raise SnapshotError(type(inner).__name__, "of dm_control, only the suite's tasks can be captured")
    simulator = _simulator_of(env, inner.physics.model.ptr, inner.physics.data.ptr)
    return simulator.get(), _DM_CONTROL_EPISODE.get(inner), type(inner.task), vars(inner.task)


def _set_dm_control(env: Any, state: tuple[Any, ...]) -> None:
    inner, mujoco = vars(env)["_env"], require("mujoco", "dm-control")
    simulator, episode, kind, task = state
    if kind is not type(inner.task):
        raise SnapshotError(type(env).__name__, "the snapshot is of another task of dm_control")
    model, data = inner.physics.model.ptr, inner.physics.data.ptr
    terrain = model.hfield_data.copy()
    _simulator_of(env, model, data).set(*simulator)
    mujoco.mj_step1(model, data)  # dm_control ends each step with the first half of the next
    _DM_CONTROL_EPISODE.set(inner, episode)
    vars(inner.task).update(task)
    if not np.array_equal(terrain, model.hfield_data):  # the renderer has a copy of its own
        with inner.physics.contexts.gl.make_current() as context:
            for number in range(model.nhfield):
                context.call(mujoco.mjr_uploadHField, model, inner.physics.contexts.mujoco.ptr, number)


def _of_one_task(get: Callable[[Any], Any], set_state: Callable[[Any, Any], None]) -> StateAccess:
    """For a class that serves several ids. Its state holds the task's settings, and would turn one into another."""

    def set_if_same(env: Any, state: tuple[str | None, Any]) -> None:
        if env.spec and state[0] not in (None, env.spec.id):
            raise SnapshotError(type(env).__name__, f"the snapshot is of another task: {state[0]}, not {env.spec.id}")
        set_state(env, state[1])

    return StateAccess(lambda env: (env.spec and env.spec.id, get(env)), set_if_same)


_THE_ENV = Ellipsis  # stands for the env in its own state, and is the same object after unpickling
_NOT_OF_THE_GRID = {
    *("spec", "metadata", "action_space", "observation_space", "_np_random"),
    *("render_mode", "render_size", "screen_size", "tile_size", "window", "clock"),
}


def _get_minigrid(env: Any) -> dict[str, Any]:
    """All its attributes in one copy, since they share the grid's objects. A BabyAI mission refers back to the env."""
    state = {name: value for name, value in vars(env).items() if name not in _NOT_OF_THE_GRID}
    return copy.deepcopy(state, {id(env): _THE_ENV})


def _set_minigrid(env: Any, state: dict[str, Any]) -> None:
    vars(env).update(copy.deepcopy(state, {id(_THE_ENV): env}))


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
_STATELESS_OF_MINIGRID = (
    "DictObservationSpaceWrapper FlatObsWrapper FullyObsWrapper ImgObsWrapper MoveActionWrapper NoDeath "
    "OneHotPartialObsWrapper RGBImgObsWrapper RGBImgPartialObsWrapper StochasticActionWrapper SymbolicObsWrapper "
    "ViewSizeWrapper"
)
_MINIGRID_WRAPPERS = {
    **dict.fromkeys(_STATELESS_OF_MINIGRID.split(), STATELESS),
    **dict.fromkeys(("ActionBonus", "PositionBonus"), attributes("counts")),
    "DirectionObsWrapper": attributes("goal_position"),
    "ReseedWrapper": attributes("seed_idx"),
}
_PACKAGES = {
    "minigrid": _MINIGRID_WRAPPERS,
    "shimmy": {"DmControlCompatibilityV0": _of_one_task(_get_dm_control, _set_dm_control)},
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
    if package.startswith("minigrid.envs"):
        return _of_one_task(_get_minigrid, _set_minigrid)
    return _PACKAGES.get(package, {}).get(kind.__name__)
