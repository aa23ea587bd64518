"""Opening a video, and listing its frames."""

from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import av
import numpy as np

from .images import check_size
from .resize import MAX_SIDE, Size

# Playlist formats are left out, since they would have FFmpeg open other files or URLs.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}
_FRAMES_TO_CHECK_ORDER = 300


class VideoIndex(NamedTuple):
    """A video's frames in the order shown."""

    size: Size  # as shown, after any rotation
    seconds: np.ndarray  # when each frame is shown, counted from the first
    places: np.ndarray  # per frame, its own time stamp and that of the keyframe that decoding starts from
    bits: int  # of a number in the first plane
    is_gray: bool


def open_video(path: str) -> Any:
    """A container whose first video stream decodes on the calling thread, and fails on damage."""
    container = av.open(f"file:{path}", container_options=_CONTAINERS)
    if not container.streams.video or (codec := container.streams.video[0].codec_context) is None:
        container.close()
        raise ValueError("the file holds no video that can be decoded")
    codec.thread_count = 1
    codec.options = {"max_pixels": str(MAX_SIDE**2), "err_detect": "explode"}
    return container


def quarter_turns(frame: av.VideoFrame) -> int:
    """How often a frame is turned anticlockwise for display, as phones and some cameras ask."""
    return round(frame.rotation / 90) % 4


def index_video(path: str) -> VideoIndex:
    """List a video's frames, decoding as a rule only the first. Damage is a ValueError."""
    with open_video(path) as container:
        stream = container.streams.video[0]
        codec, tick = stream.codec_context, float(stream.time_base)
        size, parts = (codec.height, codec.width), codec.format.components if codec.format else ()
        check_size(size)
        packets = [
            (packet.pts, packet.is_keyframe, packet.is_discard)
            for packet in container.demux(stream)
            if packet.size and packet.pts is not None and not packet.is_corrupt
        ]
        if len(packets) < max(1, stream.frames):
            raise ValueError(f"the video is cut off: it holds {len(packets)} of {stream.frames} frames")
        # B-frames are stored out of order. Time stamps that rise all the same may be made up, as they are in AVI.
        is_doubtful = codec.has_b_frames and packets == sorted(packets)
        bits = parts[0].bits if parts else 8
    stamps = np.sort([pts for pts, _, hidden in packets if not hidden])
    keyframes = np.sort([pts for pts, is_keyframe, _ in packets if is_keyframe])
    if not len(keyframes) or keyframes[0] > stamps[0] or not np.diff(stamps).all():
        raise ValueError("the video's table of frames is damaged")
    first = _first_frames(path, _FRAMES_TO_CHECK_ORDER if is_doubtful else 1)
    if first != sorted(first):
        raise ValueError("the video has B-frames but no time stamps that tell their order; encode it again as MP4")
    starts = keyframes[np.searchsorted(keyframes, stamps, side="right") - 1]
    shown = size[::-1] if first and first[0][1] % 2 else size
    return VideoIndex(shown, (stamps - stamps[0]) * tick, np.stack([stamps, starts], axis=1), bits, len(parts) == 1)


def _first_frames(path: str, count: int) -> list[tuple[int, int]]:
    """Each one's time stamp and quarter turns, up to any damage, which is reported when that frame is read."""
    found: list[tuple[int, int]] = []
    with open_video(path) as container, suppress(av.error.InvalidDataError):
        found.extend((frame.pts or 0, quarter_turns(frame)) for frame in islice(container.decode(video=0), count))
    return found
