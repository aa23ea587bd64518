"""The report on a closed-loop evaluation."""

from pathlib import Path

from ...evaluation import Result
from .page import VIDEO_BYTES, inlined, write_page


def write_closed_loop_report(path: Path, title: str, policy: str, result: Result, why_no_videos: str | None) -> None:
    room, videos = VIDEO_BYTES * 3 // 2, {}  # there are no joint plots to leave room for
    for label, video in sorted(result.videos.items(), key=lambda entry: entry[1].path.stat().st_size):
        room -= video.path.stat().st_size
        videos[label] = inlined(video.path) if room >= 0 else None
    plots = {"returns": result.returns, "lengths": result.lengths}
    context = {"title": title, "policy": policy, "result": result, "videos": videos, "why_no_videos": why_no_videos}
    write_page(path, "closed_loop.html", plots, **context)
