"""The base of wrappers that convert frames, and the space of compressed frames."""

import math
import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from ...frames.compression import decode, encode
from ...frames.pictures import holds_pixels
from ...support.arguments import name_list
from ...support.errors import ConfigError, listed, unknown
from ...support.spaces import ByteSlots, leaves
from ...support.spaces import KeyPath as KeyPath
from .base import Wrapper

Keys = str | Sequence[str] | None


def is_image(space: Space) -> bool:
    """Whether `space` holds pixels, in any layout: uint8, scaled to 0–1, or compressed."""
    return isinstance(space, ImageBytes) or holds_pixels(space)


class FrameKeys:
    """The parts of an observation that the wrapper `user` works on: all of a Box, or `keys` of a Dict.

    Without `keys` it takes every image of a Dict, at any depth.
    """

    def __init__(self, user: str, space: Space, keys: Keys) -> None:
        self._user, self._whole = user, space
        self.boxes: dict[KeyPath, spaces.Box] = {}
        for place, part in self._choose(space, keys):
            if isinstance(part, ImageBytes):
                raise self.refusal(place, "is compressed already: compression goes last")
            if not isinstance(part, spaces.Box):
                raise self.refusal(place, f"must be a Box, not {part}")
            self.boxes[place] = part
        self.is_whole = () in self.boxes  # the observation is the frame

    def refusal(self, place: KeyPath, reason: str) -> ConfigError:
        subject = f"the observation's {'/'.join(map(str, place))!r}" if place else "the observation"
        return ConfigError(f"{self._user}: {subject} {reason}")

    def require_uint8(self) -> None:
        for place, box in self.boxes.items():
            if box.dtype != np.uint8:
                fix = f": apply {self._user} to unscaled frames, before ScaleFrame or in its place" * is_image(box)
                raise self.refusal(place, f"must be uint8 pixels, not {box.dtype}{fix}")

    def require_channels_last(self, channels: tuple[int, ...]) -> None:
        for place, box in self.boxes.items():
            if len(box.shape) != 2 and not (len(box.shape) == 3 and box.shape[2] in channels):
                raise self.refusal(
                    place,
                    f"must be one image, (height, width) or (height, width, channels) with channels one of "
                    f"{listed(channels)}, not {box.shape}: apply {self._user} before ChannelFirst and FrameStack",
                )

    def space_after(self, convert: Callable[[spaces.Box], Space]) -> Space:
        """A new observation space, with each chosen Box converted."""

        def rebuilt(space: Space, place: KeyPath) -> Space:
            if isinstance(space, spaces.Dict):  # from pairs, since Dict sorts the keys of a dict
                return spaces.Dict([(key, rebuilt(part, (*place, key))) for key, part in space.items()])
            return convert(self.boxes[place]) if place in self.boxes else space

        return rebuilt(self._whole, ())

    def map(self, convert: Callable[[Any, KeyPath], Any], observation: Any) -> Any:
        """A new observation, with `convert(frame, place)` for each chosen frame."""
        if self.is_whole:
            return convert(observation, ())
        observation = dict(observation)
        for place in self.boxes:
            parent = observation
            for key in place[:-1]:
                parent[key] = dict(parent[key])
                parent = parent[key]
            parent[place[-1]] = convert(parent[place[-1]], place)
        return observation

    def _choose(self, space: Space, keys: Keys) -> list[tuple[KeyPath, Space]]:
        if not isinstance(space, spaces.Dict):
            if keys is not None:
                raise self.refusal((), f"is not a Dict, so keys={keys!r} selects nothing")
            return [((), space)]
        if keys is None:
            images = _images(space, ())
            # Cameras that an inner wrapper has compressed are left alone, unless there are no others.
            chosen = [(place, part) for place, part in images if not isinstance(part, ImageBytes)] or images
        else:
            chosen = []
            for key in name_list("keys", keys):
                if key not in space.spaces:
                    raise ConfigError(f"{self._user}: {unknown('key', key, space.spaces)}")
                part = space[key]
                chosen += _images(part, (key,)) if isinstance(part, spaces.Dict) else [((key,), part)]
        if not chosen:
            raise self.refusal((), f"has no image to work on; its keys are: {listed(space.spaces)}")
        return chosen


def _images(space: Space, place: KeyPath) -> list[tuple[KeyPath, Space]]:
    return [(path, leaf) for path, leaf in leaves(space, place, tuples=False) if is_image(leaf)]


class FrameWrapper(Wrapper, gymnasium.ObservationWrapper):
    """Passes each selected frame of every observation through `_convert`."""

    def __init__(self, env: gymnasium.Env, keys: Keys, **arguments: Any) -> None:
        super().__init__(env, keys=keys, **arguments)
        self._frames = FrameKeys(type(self).__name__, env.observation_space, keys)

    def observation(self, observation: Any) -> Any:
        """What this wrapper makes of one of the inner env's observations."""
        return self._frames.map(self._convert, observation)

    def _convert(self, frame: Any, place: KeyPath) -> Any:
        raise NotImplementedError


class ImageBytes(Space[bytes]):
    """`bytes` that `gymreel.frames.decode` turns into a uint8 array of `image_shape`.

    They are JPEG at `quality`, or lossless where that is None.
    """

    def __init__(self, image_shape: tuple[int, ...], quality: int | None = None) -> None:
        super().__init__()
        self.image_shape = tuple(image_shape)
        self.quality = quality

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: None = None, probability: None = None) -> bytes:  # type: ignore[override]
        return encode(self.np_random.integers(0, 256, self.image_shape, np.uint8), self.quality)

    def contains(self, x: Any) -> bool:
        try:
            return isinstance(x, bytes) and decode(x).shape == self.image_shape
        except ValueError:
            return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImageBytes) and (self.image_shape, self.quality) == (other.image_shape, other.quality)

    def __repr__(self) -> str:
        return f"ImageBytes({self.image_shape}, {'lossless' if self.quality is None else f'JPEG {self.quality}'})"


@create_shared_memory.register
def _create(space: ImageBytes, n: int = 1, ctx: Any = multiprocessing) -> Any:
    # Noise at quality 100 grows to under twice its size, and JPEG pads each side to 16 pixels.
    padded = math.prod(side + 16 for side in space.image_shape[:2]) * math.prod(space.image_shape[2:])
    return ByteSlots(2 * (padded if space.quality else math.prod(space.image_shape)) + 4096, n, ctx)


@read_from_shared_memory.register
def _read(space: ImageBytes, shared_memory: ByteSlots, n: int = 1) -> Any:
    return shared_memory


@write_to_shared_memory.register
def _write(space: ImageBytes, index: int, value: bytes, shared_memory: ByteSlots) -> None:
    shared_memory[index] = value
