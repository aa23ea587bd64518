"""Arguments of an env that its config's wrappers cannot work with, refused with the keywords that mend it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...support.errors import ConfigError
from ..layer import Layer

_NEED_IMAGES = ("WarpFrame", "ChannelFirst", "JpegCompression")
_NEED_DISCRETE_ACTIONS = ("EpisodicLife", "FireReset", "LegalActions")


def refuse_conflicts(env_kwargs: Mapping[str, Any], layers: Sequence[Layer]) -> None:
    """One message names every wrapper in the way. Each wrapper would name only itself, and not the argument."""
    ours = {layer.name: layer for layer in layers if layer.is_ours}
    if "FrameSkip" in ours and "max_episode_steps" in env_kwargs:
        raise ConfigError(
            "max_episode_steps would count frames beneath FrameSkip: give max_episode_frames=, "
            "or TimeLimit={'max_episode_steps': ...} to count the agent's steps"
        )
    causes, fixes = [], []
    if env_kwargs.get("obs_type") == "ram" and not any(layer.name == "AddRenderObservation" for layer in layers):
        pools = "FrameSkip" in ours and bool(ours["FrameSkip"].arguments.get("max_pool"))
        fixes = ["FrameSkip={'max_pool': False}"] * pools + [f"{name}=None" for name in _NEED_IMAGES if name in ours]
        causes += ["obs_type='ram' gives no image"] * bool(fixes)
    if env_kwargs.get("continuous") and (in_the_way := [name for name in _NEED_DISCRETE_ACTIONS if name in ours]):
        causes.append("continuous=True gives no discrete actions")
        fixes += [f"{name}=None" for name in in_the_way]
    if causes:
        raise ConfigError(f"{' and '.join(causes)}, which some wrappers need: also pass {', '.join(fixes)}")
