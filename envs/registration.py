"""Our env ids, for `gymnasium.make` and `gym.make`. Both libraries load this at start-up, so it imports little."""

import warnings
from typing import Any

REPLAY_ENVS = {
    "Replay-v0": "gymreel.envs.replay:ReplayEnv",
    "BimanualReplay-v0": "gymreel.envs.replay.token_env:BimanualReplayEnv",
}
ATARI_PRESETS = {
    "AtariDQN-v0": "atari_dqn",
    "AtariDopamine-v0": "atari_dopamine",
    "Atari100k-v0": "atari_100k",
    "AtariEfficientZero-v0": "atari_efficientzero",
    "AtariDreamer-v0": "atari_dreamer",
    "AtariLightZero-v0": "atari_lightzero",
}


def register_with_gymnasium() -> None:
    """Runs on `import gymreel`."""
    try:
        import gymnasium
    except Exception as error:  # gym imports us as a plugin, and an error here would break `import gym`
        warnings.warn(f"gymreel registered no envs, since gymnasium fails to import: {error!r}", stacklevel=2)
        return
    for name, entry_point in REPLAY_ENVS.items():
        gymnasium.register(f"gymreel/{name}", entry_point, disable_env_checker=True)
    for name, preset in ATARI_PRESETS.items():
        gymnasium.register(
            f"gymreel/{name}",
            "gymreel.envs.factory:make",
            kwargs={"config": preset},
            disable_env_checker=True,
            order_enforce=False,
        )


def register_with_gym() -> None:
    """Runs half-way through `import gym`, which puts each name in the namespace of our entry point."""
    from gym.envs.registration import register

    # Their checker fails on NumPy 2; 0.23 has none.
    options = {"disable_env_checker": True} if _gym_version() >= (0, 25) else {}
    for name in (*REPLAY_ENVS, *ATARI_PRESETS):
        register(name, entry_point=f"{__name__}:make_for_gym", kwargs={"gymnasium_id": f"gymreel/{name}"}, **options)


def make_for_gym(gymnasium_id: str, **kwargs: Any) -> Any:
    """One of our envs with the API of the installed gym."""
    import gymnasium

    from ..wrappers import GymnasiumToGym

    return GymnasiumToGym(gymnasium.make(gymnasium_id, **kwargs), api="0.26" if _gym_version() >= (0, 26) else "0.21")


def _gym_version() -> tuple[int, ...]:
    from gym.version import VERSION

    return tuple(int(part) for part in VERSION.split(".")[:2])
