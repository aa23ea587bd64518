"""Colours, text and tiles on RGB arrays."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from ..frames.resize import Size, resize
from ..support.files import atomic_path

Colour = tuple[int, int, int]

PAGE, CARD, INK, MUTED = (246, 247, 249), (255, 255, 255), (27, 31, 39), (100, 108, 122)
ACTION, STATE = (37, 99, 235), (234, 140, 30)
MARGIN, GAP = 16, 8

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LONGEST_TEXT = 600


def blank(height: int, width: int, colour: Colour = PAGE) -> np.ndarray:
    return np.full((height, width, 3), colour, np.uint8)


def paste(canvas: np.ndarray, image: np.ndarray, left: int, top: int) -> None:
    place = canvas[top : top + image.shape[0], left : left + image.shape[1]]
    place[:] = image[: place.shape[0], : place.shape[1]]


def scaled(image: np.ndarray, size: Size) -> np.ndarray:
    """An image at another size. A small one keeps its pixels sharp, since they are what a policy sees."""
    if size[0] >= 2 * len(image):
        return cv2.resize(image, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return resize(image, size, bilinear=size[0] > len(image))


def text_width(text: str, scale: float) -> int:
    return cv2.getTextSize(_drawable(text), _FONT, scale, 1)[0][0]


def write(canvas: np.ndarray, text: str, left: int, baseline: int, scale: float, colour: Colour = INK) -> None:
    cv2.putText(canvas, _drawable(text), (left, baseline), _FONT, scale, colour, 1, cv2.LINE_AA)


def wrapped(text: str, width: int, scale: float, most_lines: int) -> list[str]:
    """`text` in lines that fit `width`, ending in dots if there is more."""
    rest = _drawable(text)
    lines: list[str] = []
    while len(lines) < most_lines - 1 and text_width(rest, scale) > width:
        fits = _fitting(rest, width, scale)
        cut = rest.rfind(" ", 1, fits + 1)
        cut = cut if cut > 0 else fits
        lines.append(rest[:cut])
        rest = rest[cut:].lstrip()
    return [*lines, shortened(rest, width, scale)]


def shortened(text: str, width: int, scale: float) -> str:
    if text_width(text, scale) <= width:
        return text
    return text[: _fitting(text, width - text_width("...", scale), scale)] + "..."


def save_picture(path: Path, image: np.ndarray) -> None:
    """Write a PNG or a JPEG, as the suffix says."""
    with atomic_path(path) as draft:
        draft.write_bytes(cv2.imencode(path.suffix.lower(), image[..., ::-1])[1].tobytes())


def _fitting(text: str, width: int, scale: float) -> int:
    """How many characters fit; at least one."""
    return next((count for count in range(1, len(text)) if text_width(text[: count + 1], scale) > width), len(text))


def _drawable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text[:_LONGEST_TEXT])


_HEADER = 96


def filmstrip(title: str, subtitle: str, moments: Mapping[int, Mapping[str, np.ndarray]]) -> np.ndarray:
    """`moments` holds, by step, each camera's frame. All frames have one size."""
    first = next(iter(moments.values()))
    height, width = next(iter(first.values())).shape[:2]
    canvas = blank(_HEADER + len(first) * (height + GAP) + GAP, 2 * MARGIN + len(moments) * (width + GAP) - GAP)
    write(canvas, title, MARGIN, 34, 0.8)
    write(canvas, subtitle, MARGIN, 58, 0.5, MUTED)
    for column, (step, frames) in enumerate(moments.items()):
        left = MARGIN + column * (width + GAP)
        write(canvas, f"step {step}", left, _HEADER - 8, 0.5)
        for row, (camera, frame) in enumerate(frames.items()):
            top = _HEADER + row * (height + GAP)
            paste(canvas, frame, left, top)
            if not column:
                write(canvas, camera, left + 8, top + 18, 0.45, MUTED)
    return canvas
