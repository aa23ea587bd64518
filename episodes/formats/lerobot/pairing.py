"""Which frame of a video belongs to which row."""

import numpy as np

from .listings import Clip

_TOLERANCE = 1 / 3  # of a frame's duration; any further off, and the neighbouring frame is nearly as likely


def frame_duration(seconds: np.ndarray) -> float:
    return float(np.median(np.diff(seconds[:100]))) if len(seconds) > 1 else 1e-3


def frames_for_rows(
    seconds: np.ndarray, duration: float, clip: Clip, rows: int, timestamps: np.ndarray | None
) -> slice | np.ndarray:
    """Each row's frame number in a video whose frames are shown at `seconds`.

    Where the clip has a frame for each row, clocks are ignored, since they drift. Otherwise every row's
    timestamp must point clearly at a frame of its own.
    """
    if clip.total is not None:
        if len(seconds) != clip.total:
            raise ValueError(f"it has {len(seconds)} frames for {clip.total} rows, and meta/episodes gives no times")
        return slice(int(clip.start), int(clip.end))
    first, end = seconds.searchsorted((clip.start - duration / 2, clip.end - duration / 2)).tolist()
    shown = seconds[first:end] - clip.start
    if len(shown) and abs(shown[0]) > _TOLERANCE * duration:
        raise ValueError(f"the episode starts at {clip.start} s, which lies between two frames")
    if len(shown) == rows:
        return slice(first, end)
    if len(shown) > rows and timestamps is not None:
        nearest = np.searchsorted(shown, timestamps.reshape(rows) - duration / 2).clip(max=len(shown) - 1)
        is_clear = np.abs(shown[nearest] - timestamps.reshape(rows)) <= _TOLERANCE * duration
        if is_clear.all() and (np.diff(nearest) > 0).all():
            return first + nearest
    raise ValueError(
        f"it has {len(shown)} frames for {rows} rows, and the timestamps do not tell which belong together"
    )
