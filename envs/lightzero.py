"""LightZero's entry points, as calls of the factory, and the env that its `AtariEnvLightZero` expects of them."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from ..support.arguments import flag
from ..support.errors import ConfigError
from ..wrappers.episodic_life import EpisodicLife
from ..wrappers.gymnasium_to_gym import GymnasiumToGym
from ..wrappers.parts.base import Info
from ..wrappers.parts.layers import layers
from ..wrappers.parts.snapshots import Snapshot, restore, snapshot
from ..wrappers.parts.space_conversion import gym
from .atari import quicken_resets
from .factory import make


class LightZeroEnv(gym.Wrapper):  # type: ignore[name-defined]
    """A four-value Gym env over another, since LightZero reads spaces from its `env` and seeds that.

    LightZero seeds before every reset, also after a lost life. So here a seed waits for the next new game.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(_SeedsWholeGames(env))

    # Gym's own methods assume the API of the installed release.
    def reset(self, **arguments: Any) -> Any:
        return self.env.reset(**arguments)

    def step(self, action: Any) -> tuple[Any, ...]:
        return self.env.step(action)

    def render(self, mode: str | None = None) -> Any:
        return self.env.render(mode)

    def get_snapshot(self) -> Snapshot:
        return snapshot(self.env)

    def set_snapshot(self, state: Snapshot) -> None:
        restore(self.env, state)


class _SeedsWholeGames(GymnasiumToGym):
    def _take_seed(self, options: Info | None) -> int | None:
        goes_on = any(isinstance(layer, EpisodicLife) and layer.is_between_lives for layer in layers(self.env))
        return None if goes_on and not options else super()._take_seed(options)


_ATARI_FPS = 60


def wrap_lightzero(config: Mapping[str, Any], episode_life: bool, clip_rewards: bool) -> LightZeroEnv:
    """LightZero's Atari env from its own config: a four-value Gym env with (H, W, C) frames.

    Keys that the env does not use are ignored, and missing ones take LightZero's defaults.
    """

    def setting(*spellings: str, default: Any = None) -> Any:
        return next((config[key] for key in spellings if config.get(key) is not None), default)

    def switch(*spellings: str, default: bool = False) -> bool:
        return flag(spellings[0], setting(*spellings, default=default))

    env_id = setting("env_id", "env_name")
    if env_id is None:
        raise ConfigError("wrap_lightzero: the config has no env_id")
    as_jpeg = switch("transform2string", "cvt_string")
    warp = None
    if switch("warp_frame", default=True):
        shape = setting("observation_shape", "obs_shape", default=(4, 96, 96))
        if not isinstance(shape, list | tuple) or len(shape) != 3:
            raise ConfigError(f"observation_shape must be (channels, height, width), not {shape!r}")
        warp = {"height": shape[1], "width": shape[2], "grayscale": setting("gray_scale", default=True)}

    video = None
    folder = setting("replay_path", "save_path")
    if switch("save_replay", "save_video") and folder is not None:
        prefix = "-".join(str(part) for part in (env_id, setting("uid")) if part is not None)
        video = {"video_folder": folder, "name_prefix": prefix, "fps": _ATARI_FPS}
    env = make(
        "atari_lightzero",
        env_id=env_id,
        render_mode="human" if switch("render_mode_human") else "rgb_array",
        full_action_space=switch("full_action_space"),
        FrameSkip={"skip": setting("frame_skip", default=4)},
        EpisodicLife=flag("episode_life", episode_life),
        TimeLimit={"max_episode_steps": setting("max_episode_steps")},
        WarpFrame=warp,
        ScaleFrame=switch("scale", default=True) and not as_jpeg,  # a JPEG holds the unscaled frame
        ClipReward=flag("clip_rewards", clip_rewards),
        JpegCompression=as_jpeg,
        LegalActions=switch("game_wrapper", default=True),
        RecordVideo=video,
    )
    quicken_resets(env)  # LightZero seeds every game
    return LightZeroEnv(env)


def wrap_deepmind(
    env_id: str,
    episode_life: bool = True,
    clip_rewards: bool = True,
    frame_stack: int = 4,
    scale: bool = True,
    warp_frame: bool = True,
) -> GymnasiumToGym:
    """The DQN protocol as a four-value Gym env with (frame_stack, 84, 84) frames. `frame_stack=0` stacks nothing."""
    return make(
        "atari_dqn",
        api="gym",
        env_id=env_id,
        EpisodicLife=flag("episode_life", episode_life),
        WarpFrame=flag("warp_frame", warp_frame),
        ScaleFrame=flag("scale", scale),
        ClipReward=flag("clip_rewards", clip_rewards),
        FrameStack={"size": frame_stack} if frame_stack else None,
    )


# LightZero has a second name for Montezuma's Revenge, with the same stack.
wrap_deepmind_mr = wrap_deepmind
