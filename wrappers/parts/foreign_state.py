"""Where the envs and wrappers of Gymnasium, Gym and ale-py keep their state.

They are listed by name, so that looking one up imports nothing.
"""

from .layer_state import STATELESS, StateAccess, attributes
from .simulator_state import ATARI, MUJOCO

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
_CLASSIC_CONTROL = {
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
    "ale_py": {"AtariEnv": ATARI},
    "gym.envs.classic_control": _CLASSIC_CONTROL,
    "gym.wrappers": _ADDED_BY_MAKE,
    "gymnasium.envs.classic_control": _CLASSIC_CONTROL,
    "gymnasium.envs.toy_text": _TOY_TEXT,
    "gymnasium.wrappers": _WRAPPERS,
    "gymnasium.wrappers.vector": _VECTOR_WRAPPERS,
}


def foreign_access(kind: type) -> StateAccess | None:
    """How to reach the state of exactly this class, if it is a known one. A subclass may hold more."""
    package = kind.__module__.rpartition(".")[0]
    if package == "gymnasium.envs.mujoco":
        return MUJOCO
    return _PACKAGES.get(package, {}).get(kind.__name__)
