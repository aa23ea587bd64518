"""Two planar arms that hand a block from one to the other, and drawings of them."""

from itertools import pairwise

import cv2
import numpy as np

HEIGHT, WIDTH = 240, 320
_BASES = np.array([[80.0, 205.0], [240.0, 205.0]])
_LINKS = np.array([26.0, 30, 26, 22, 16, 12])
_ARM_COLOURS = ((50, 110, 220), (240, 150, 40))
_BLOCK, _WALL, _TABLE, _DARK = (215, 45, 45), (236, 238, 242), (176, 150, 120), (45, 48, 56)
_FINGER, _FINE = 13, 4  # a finger's length, and the bits of a pixel that drawing keeps

# One arm's six joint angles. Positive bends toward the middle of the table.
_REST = np.array([-0.25, 0.2, 0.35, 0.4, 0.3, 0.2])
_AT_TABLE = np.array([0.05, 0.55, 0.95, 0.85, 0.5, 0.24])
_AT_MIDDLE = np.array([0.0, 0.22, 0.45, 0.45, 0.3, 0.15])
# Through an episode: the share of its time, then each arm's pose and how far its gripper is open.
_PLAN = [
    (0.00, _REST, 1, _REST, 1),
    (0.20, _AT_TABLE, 1, _REST, 1),
    (0.26, _AT_TABLE, 0, _REST, 1),
    (0.50, _AT_MIDDLE, 0, _AT_MIDDLE, 1),
    (0.56, _AT_MIDDLE, 0, _AT_MIDDLE, 0),
    (0.62, _AT_MIDDLE, 1, _AT_MIDDLE, 0),
    (0.88, _REST, 1, _AT_TABLE, 0),
    (0.94, _REST, 1, _AT_TABLE, 1),
    (1.00, _REST, 1, _AT_TABLE - 0.08, 1),
]
_PICKED, _HANDED, _PLACED = 0.26, 0.56, 0.90


def plan_motion(steps: int, random: np.random.Generator) -> np.ndarray:
    """Smooth (steps, 14) joint positions, a little different each time."""
    times = [time for time, *_ in _PLAN]
    poses = np.array([np.hstack(pose) for _, *pose in _PLAN])
    sway = (
        0.03 * np.sin(np.linspace(0, 2 * np.pi, steps)[:, None] * random.integers(1, 4, 14)) * random.uniform(-1, 1, 14)
    )
    progress = np.interp(np.linspace(0, 1, steps), times, np.arange(len(times)))
    leg = np.minimum(progress.astype(int), len(times) - 2)
    eased = (1 - np.cos(np.pi * (progress - leg)))[:, None] / 2
    sway[:, [6, 13]] = 0
    return poses[leg] + eased * (poses[leg + 1] - poses[leg]) + sway


def draw_cameras(motion: np.ndarray, step: int) -> dict[str, np.ndarray]:
    """What the overhead camera and the two wrist cameras see at a step."""
    arms = _arms(motion[step])
    views = {"cam_high": (np.array([WIDTH / 2, HEIGHT / 2 + 20]), 1.2)}
    views |= {f"cam_{side}_wrist": (points[-1], 3.0) for side, (points, _) in zip(("left", "right"), arms, strict=True)}
    block = _block(motion, step)
    return {name: _draw(arms, motion[step, [6, 13]], block, *view) for name, view in views.items()}


def _arms(joints: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Per arm, the points from base to wrist, and the direction in which the gripper points."""
    arms = []
    for base, inward, angles in zip(_BASES, (1, -1), (joints[:6], joints[7:13]), strict=True):
        directions = np.stack([inward * np.sin(angles.cumsum()), -np.cos(angles.cumsum())], axis=1)
        arms.append((np.vstack([base, base + (directions * _LINKS[:, None]).cumsum(axis=0)]), directions[-1]))
    return arms


def _block(motion: np.ndarray, step: int) -> np.ndarray:
    last = max(1, len(motion) - 1)
    held_at = min(max(step, round(_PICKED * last)), round(_PLACED * last), len(motion) - 1)
    points, direction = _arms(motion[held_at])[held_at / last >= _HANDED]
    return points[-1] + direction * _FINGER * 0.8


def _draw(arms: list, openings: np.ndarray, block: np.ndarray, centre: np.ndarray, zoom: float) -> np.ndarray:
    image = np.full((HEIGHT, WIDTH, 3), _WALL, np.uint8)

    def pixel(point: np.ndarray) -> list[int]:
        return (((point - centre) * zoom + (WIDTH / 2, HEIGHT / 2)) * 2**_FINE).astype(int).tolist()

    def line(start: np.ndarray, end: np.ndarray, colour: tuple[int, ...], width: float) -> None:
        cv2.line(image, pixel(start), pixel(end), colour, round(width * zoom), cv2.LINE_AA, _FINE)

    cv2.rectangle(
        image, pixel(np.array([-400, _BASES[0, 1] + 6])), pixel(np.array([800, 600])), _TABLE, -1, shift=_FINE
    )
    for (points, direction), opening, colour in zip(arms, openings, _ARM_COLOURS, strict=True):
        line(points[0] + (-14, 3), points[0] + (14, 3), _DARK, 8)
        for start, end in pairwise(points):
            line(start, end, colour, 8)
            line(start, start, _DARK, 5)
        across = np.array([-direction[1], direction[0]]) * (6.5 + 5 * opening)
        line(points[-1] - across, points[-1] + across, _DARK, 3)
        for knuckle in (points[-1] - across, points[-1] + across):
            line(knuckle, knuckle + direction * _FINGER, _DARK, 3)
    cv2.rectangle(image, pixel(block - 5), pixel(block + 5), _BLOCK, -1, cv2.LINE_AA, _FINE)
    return image
