"""A config's stack of wrappers, stage by stage, and a picture of what each passes on at the same moment."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..envs import Recipe
from ..frames import decode
from ..frames.montage import as_rgb
from ..frames.pictures import picture_shape
from .drawing import CARD, GAP, MARGIN, MUTED, blank, paste, scaled, shortened, wrapped, write

_STEPS = 30  # into the game, and past a stack's first, repeated frame


@dataclass
class StackStage:
    name: str
    arguments: dict[str, Any]
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    observation: Any = None

    @property
    def settings(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.arguments.items())


def walk(recipe: Recipe, play: bool) -> list[StackStage]:
    """The stages from the bare env outwards. With `play`, each has its observation after a few random steps."""
    cap = {} if recipe.max_episode_frames is None else {"max_episode_frames": recipe.max_episode_frames}
    layers = iter(recipe.layers)
    stages: list[StackStage] = []
    with ExitStack() as cleanup:
        for name, env in recipe.stages():
            cleanup.pop_all()  # closing the outermost closes all
            cleanup.callback(env.close)
            arguments = next(x.arguments for x in layers if x.name == name) if stages else recipe.env_kwargs | cap
            arguments = {
                key: "..." if key == "storage_options" else value for key, value in arguments.items()
            }  # secret
            stages.append(StackStage(name, arguments, env.observation_space, env.action_space))
            _watch(env, stages[-1])
        if play:
            env.reset(seed=0)
            env.action_space.seed(0)
            for _ in range(_STEPS):
                if any(env.step(env.action_space.sample())[2:4]):
                    break
    return stages


def _watch(env: gymnasium.Env, stage: StackStage) -> None:
    """Keep what `env` last returned to the wrapper above it."""

    def watched(method: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            result = method(*arguments, **options)
            stage.observation = result[0]
            return result

        return call

    for name in ("reset", "step"):
        setattr(env, name, watched(getattr(env, name)))


def describe(space: gymnasium.Space) -> str:
    """A space in a few words."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + "}"
    if isinstance(space, spaces.Box):
        low, high = space.low.min(), space.high.max()
        bounds = f" {low:.3g}..{high:.3g}" if np.isfinite([low, high]).all() else ""
        return f"{'x'.join(map(str, space.shape)) or 'scalar'} {space.dtype}{bounds}"
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.min() == space.nvec.max():
        return f"MultiDiscrete({'x'.join(map(str, space.shape))} of {space.nvec.max()})"
    return "text" if isinstance(space, spaces.Text) else " ".join(str(space).split())


_WIDTH, _TILE, _CARD_HEADER, _HEADER = 1320, 210, 72, 72
_NARROWEST = 250
_MOST_FRAMES = 4


def stages_picture(title: str, stages: list[StackStage]) -> np.ndarray:
    cards = [_card(number, stage) for number, stage in enumerate(stages)]
    corners, left, top, bottom = [], MARGIN, _HEADER, _HEADER
    for card in cards:
        if left > MARGIN and left + card.shape[1] > _WIDTH - MARGIN:
            left, top = MARGIN, bottom + GAP
        corners.append((left, top))
        left, bottom = left + card.shape[1] + GAP, max(bottom, top + len(card))
    right = max(corner[0] + card.shape[1] for corner, card in zip(corners, cards, strict=True))
    canvas = blank(bottom + MARGIN, max(right + MARGIN, 640))
    write(canvas, shortened(title, canvas.shape[1] - 2 * MARGIN, 0.8), MARGIN, 34, 0.8)
    write(canvas, "One moment, as each stage passes it on. The agent sees the last.", MARGIN, 58, 0.5, MUTED)
    for card, corner in zip(cards, corners, strict=True):
        paste(canvas, card, *corner)
    return canvas


def _card(number: int, stage: StackStage) -> np.ndarray:
    tiles = list(_tiles(stage.observation))
    room = _WIDTH - 2 * MARGIN - 2 * GAP
    shrink = min(1, (room - GAP * len(tiles)) / max(1, sum(tile.shape[1] for _, tile in tiles)))
    tiles = [(name, scaled(tile, (int(_TILE * shrink) or 1, int(tile.shape[1] * shrink) or 1))) for name, tile in tiles]
    width = max(_NARROWEST, GAP + sum(tile.shape[1] + GAP for _, tile in tiles))
    captions = 18 * any(name for name, _ in tiles)
    card = blank(_CARD_HEADER + int(_TILE * shrink) + captions + GAP, width, CARD)
    write(card, shortened(f"{number}. {stage.name}" if number else stage.name, width - 2 * GAP, 0.55), GAP, 23, 0.55)
    for baseline, text in ((43, describe(stage.observation_space)), (61, stage.settings)):
        write(card, shortened(text, width - 2 * GAP, 0.42), GAP, baseline, 0.42, MUTED)
    left = GAP
    for name, tile in tiles:
        paste(card, tile, left, _CARD_HEADER)
        write(card, shortened(name, tile.shape[1], 0.42), left, _CARD_HEADER + len(tile) + 16, 0.42)
        left += tile.shape[1] + GAP
    return card


def _tiles(observation: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Each frame in an observation with its key, and the other entries in words."""
    if isinstance(observation, Mapping | tuple):
        for key, part in observation.items() if isinstance(observation, Mapping) else enumerate(observation):
            yield from _tiles(part, f"{name} {key}".strip())
        return
    if isinstance(observation, bytes):
        observation, name = decode(observation), f"{name} ({len(observation):,} bytes)".strip()
    array = np.asarray(observation)
    frames = _frames(array)[-_MOST_FRAMES:]
    for frame in frames:
        width = min(max(1, round(frame.shape[1] * _TILE / len(frame))), 4 * _TILE)
        yield name, scaled(np.ascontiguousarray(as_rgb(_as_bytes(frame))), (_TILE, width))
    if not frames:
        yield name, _in_words(array)


def _frames(array: np.ndarray) -> list[np.ndarray]:
    """The pictures in an array, whichever axes hold its channels and its stack."""
    if shape := picture_shape(array.shape, array.dtype):
        return [array if array.ndim == 2 or array.shape == shape else array.transpose(1, 2, 0)]
    if array.ndim < 3:
        return []
    is_stacked_last = array.ndim == 3 and array.shape[2] < len(array)
    return [frame for part in (array.transpose(2, 0, 1) if is_stacked_last else array) for frame in _frames(part)]


def _as_bytes(frame: np.ndarray) -> np.ndarray:
    if frame.dtype == np.uint8:
        return frame
    frame = np.nan_to_num(frame.astype(float))
    low, high = min(0, frame.min()), max(1, frame.max())
    return ((frame - low) / (high - low) * 255).astype(np.uint8)


def _in_words(array: np.ndarray) -> np.ndarray:
    values = array.ravel()[:100].tolist()
    text = "  ".join(f"{value:.3g}" if isinstance(value, float) else str(value) for value in values)
    tile = blank(_TILE, 140)
    for number, line in enumerate(wrapped(text, 128, 0.42, most_lines=11), start=1):
        write(tile, line, 6, 18 * number, 0.42)
    return tile
