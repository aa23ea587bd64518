"""The spaces of a vector env, from those of its envs."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from ...support.arguments import one_of
from ...support.errors import ConfigError

ObservationMode = str | tuple[Space, Space]  # "same", "different", or the spaces of a batch and of one env


class SpaceMismatchError(ConfigError, RuntimeError):
    """The envs of a vector env differ in a space. It is a RuntimeError too, as in Gymnasium."""

    @classmethod
    def of(cls, name: str, first: Space, other: Space, advice: str = "") -> "SpaceMismatchError":
        return cls(f"the envs differ in {name}: {first} and {other}{advice}")


def as_observation_mode(value: Any) -> ObservationMode:
    if isinstance(value, tuple) and len(value) == 2 and all(isinstance(space, Space) for space in value):
        return value
    return one_of("observation_mode", value, ("same", "different"))


def single_observation_space(spaces: Sequence[Space], mode: ObservationMode) -> Space:
    """The space that stands for each env's. Unless the mode is "same", theirs may have other bounds."""
    single = spaces[0] if isinstance(mode, str) else mode[1]
    for space in spaces:
        if space is single or space == single:
            continue
        if not _have_one_layout(space, single):
            raise SpaceMismatchError.of("observation_space", single, space)
        if mode == "same":
            advice = '; if they are meant to, give observation_mode="different"'
            raise SpaceMismatchError.of("observation_space", single, space, advice)
    return single


def batched_observation_space(spaces: Sequence[Space], mode: ObservationMode) -> Space:
    if not isinstance(mode, str):
        return mode[0]
    return batch_space(spaces[0], len(spaces)) if mode == "same" else batch_differing_spaces(spaces)


def _have_one_layout(space: Space, other: Space) -> bool:
    try:
        return is_space_dtype_shape_equiv(space, other)
    except NotImplementedError:  # a user's own kind of space
        return False
