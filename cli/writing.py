"""What `convert` and `clean` share: the options of a LeRobot set."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..support.errors import ConfigError
from . import options
from .program import remark

if TYPE_CHECKING:
    from ..episodes import Dataset

LEROBOT_OPTIONS = ("version", "fps", "force_fps", "lossless", "codec", "crf")

lerobot_options = options.together(
    click.option(
        "--version",
        type=click.Choice(["v3.0", "v2.1"], case_sensitive=False),
        help="The LeRobot version; by default v3.0. lerobot 0.3, openpi and GR00T read v2.1.",
    ),
    click.option("--fps", type=float, help="The rate to declare, for a recording that stores none; by default 30."),
    click.option("--force-fps", is_flag=True, default=None, help="Let --fps replace a stored rate that is wrong."),
    click.option(
        "--lossless/--lossy",
        default=None,
        help="Store frames that cannot be copied as PNG, or as video. By default only those like a camera's are video.",
    ),
    click.option(
        "--codec",
        type=click.Choice(["h264", "av1"], case_sensitive=False),
        help="Encode all video anew with this. By default video is copied, and new video is h264.",
    ),
    click.option("--crf", type=int, help="Encode all video anew at this quality; a lower one is finer and larger."),
)


def take_lerobot_options(given: dict[str, Any]) -> dict[str, Any]:
    """Remove these options from a command's keywords, and return those that the user set."""
    taken = {name: given.pop(name) for name in LEROBOT_OPTIONS}
    return {name: value for name, value in taken.items() if value is not None}


def write_lerobot(dataset: "Dataset", folder: str, force_fps: bool = False, **settings: Any) -> Path:
    from ..episodes import export_lerobot
    from ..frames.rates import DEFAULT_FPS

    fps = settings.get("fps")
    if fps and dataset.fps and abs(fps - dataset.fps) > 1e-3:
        change = f"--fps {fps:g} changes how fast the same steps play, from the recording's {dataset.fps:g} Hz"
        if not force_fps and dataset.schema.fps_known == "metadata":
            raise ConfigError(
                f"{change}. To keep the speed, use convert --resample {fps:g}; if that rate is wrong, add --force-fps"
            )
        remark(f"{change}; convert --resample keeps the speed.")
    if settings.get("codec") == "av1":
        os.environ.setdefault("SVT_LOG", "1")  # the encoder prints its settings for every episode otherwise
    written = export_lerobot(dataset, folder, **settings)
    if dataset.fps is None and "fps" not in settings:
        remark(f"The recording has no rate, so the set declares {DEFAULT_FPS} fps; --fps sets another.")
    return written
