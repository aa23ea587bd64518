"""The layers of a stack of wrappers: walking down them, and what each declares about itself."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium

_WRAPPERS = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)


def layers(env: Any, wrapper_types: type | tuple[type, ...] = _WRAPPERS) -> list[Any]:
    """`env` and each env beneath it, down to the bare one."""
    found = [env]
    while isinstance(env, wrapper_types):
        env = env.env  # type: ignore[attr-defined]
        found.append(env)
    return found


def beneath_sb3(env: Any) -> Any:
    """The vector env whose `to_sb3()` this is, or else the env itself."""
    return env.vector_env if hasattr(type(env), "adapts_vector_env") else env  # SB3's wrappers forward attributes


@dataclass(frozen=True, kw_only=True)
class WrapperTraits:
    """What a wrapper tells gymreel about itself, in its class attribute `traits`. The defaults are safe for any.

    Attributes:
        place: Where `gymreel.make` puts it when a keyword adds it: lower is further in, and None is outermost.
        looks_at_frames: False if it passes on the latest observation of its env, and neither reads nor keeps it.
            Frames then go through it unread, which is faster on Atari and on replay envs.
        renders: It calls `render()`, so `gymreel.make` sets `render_mode="rgb_array"`.
        records: It writes files as it steps.
        needs_images: It cannot work on a state vector.
        needs_array: It takes one array, so `gymreel.make` flattens a Dict or Tuple observation beneath it.
        needs_discrete_actions: It cannot work on continuous actions.
        hides_score: Its rewards or its episodes are not those of the game.
        reports_score: It puts each game's score in `info["episode"]`.
        is_transparent: It changes no result, so it is not a setting of an experiment.
    """

    place: float | None = None
    looks_at_frames: bool = True
    renders: bool = False
    records: bool = False
    needs_images: bool = False
    needs_array: bool = False
    needs_discrete_actions: bool = False
    hides_score: bool = False
    reports_score: bool = False
    is_transparent: bool = False


# Gymnasium's wrappers cannot declare theirs. Those that are not listed have the defaults.
_OF_GYMNASIUM = {
    "AddRenderObservation": WrapperTraits(place=1.2, renders=True),
    "ClipReward": WrapperTraits(place=6.4, hides_score=True),
    "NormalizeObservation": WrapperTraits(place=6.1, needs_array=True),
    "NormalizeReward": WrapperTraits(place=6.3),
    "OrderEnforcing": WrapperTraits(looks_at_frames=False, is_transparent=True),
    "PassiveEnvChecker": WrapperTraits(is_transparent=True),
    "RecordEpisodeStatistics": WrapperTraits(place=3.2, looks_at_frames=False, reports_score=True),
    "RecordVideo": WrapperTraits(place=1.1, renders=True, records=True),
    "TimeLimit": WrapperTraits(place=10.1, looks_at_frames=False),
}


def declared_traits(kind: Any) -> WrapperTraits | None:
    """The traits of exactly this class, if it declares them or is one of Gymnasium's wrappers."""
    if not isinstance(kind, type):
        return None
    name = kind.__name__
    if kind is vars(gymnasium.wrappers).get(name):
        return _OF_GYMNASIUM.get(name, WrapperTraits())
    traits = vars(kind).get("traits")
    return traits if isinstance(traits, WrapperTraits) else None


def traits_of(wrapper: Any) -> WrapperTraits:
    """The traits of a wrapper or of its class.

    A subclass that declares none may do more than its base. It inherits neither the place nor the short cuts.
    """
    kind, *bases = (wrapper if isinstance(wrapper, type) else type(wrapper)).__mro__
    if own := declared_traits(kind):
        return own
    inherited = next(filter(None, map(declared_traits, bases)), WrapperTraits())
    return replace(inherited, place=None, looks_at_frames=True, is_transparent=False)
