"""Options that several commands share."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from ..support.errors import SECRET_NAME, require
from ..support.executors import EXECUTORS

Command = TypeVar("Command", bound=Callable[..., Any])

HTML = (".html", ".htm")
COUNT = click.IntRange(min=1)

_MOST_IN_A_RANGE = 1_000_000


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _names(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """Names given with commas, or by repeating the option."""
    names = [name.strip() for text in given for name in text.split(",") if name.strip()]
    return names if given else None


def episode_ids(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    ids: list[str] = []
    for name in _names(context, option, given) or ():
        if match := re.fullmatch(r"(\d{1,9})-(\d{1,9})", name):
            numbers = range(int(match[1]), int(match[2]) + 1)
            if not 0 < len(numbers) <= _MOST_IN_A_RANGE:
                raise click.BadParameter(f"the range {name} must run upwards, over at most {_MOST_IN_A_RANGE:,} ids")
            ids += map(str, numbers)
        else:
            ids.append(name)
    return list(dict.fromkeys(ids)) if given else None


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX×,]\s*(\d{1,9}))?\s*", text)):
        raise click.BadParameter(f"write a size as HEIGHTxWIDTH, such as 224x224, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _storage_options(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any] | None:
    """Secrets are refused, since a command line shows in process lists, and in the commands that reports suggest."""
    settings: dict[str, Any] = {}
    for key, is_pair, text in (setting.partition("=") for setting in given):
        if not is_pair:
            raise click.BadParameter("write it as KEY=VALUE, such as region=eu-west-1")
        if SECRET_NAME.search(key) or re.search("://.*[@?]", text):
            raise click.BadParameter(f"{key} may hold a secret; set it in the environment, as AWS_SECRET_ACCESS_KEY is")
        is_number = re.search("timeout|retries|_gb", key) and re.fullmatch(r"\d+(\.\d+)?", text)
        settings[key] = (int(text) if text.isdecimal() else float(text)) if is_number else text
    return settings or None


def _connected(_context: click.Context, _option: click.Parameter, executor: str) -> str:
    """Connect to the user's cluster. Without an address, or with "local", Ray would start one of its own."""
    if executor == "ray":
        if (address := os.environ.get("RAY_ADDRESS", "").strip()) in ("", "local"):
            raise click.BadParameter("set RAY_ADDRESS to a running cluster's address, since gymreel starts none")
        if not (ray := require("ray", "ray")).is_initialized():
            ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    return executor


def _listed(flag: str, explanation: str, metavar: str, callback: Any = _names) -> Callable[[Command], Command]:
    return click.option(flag, multiple=True, callback=callback, metavar=metavar, help=explanation)


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
executor = click.option(
    "--executor",
    type=click.Choice(EXECUTORS, case_sensitive=False),
    default="local",
    callback=_connected,
    help="Work on this machine (the default), or on the Ray cluster that RAY_ADDRESS names.",
)
force = click.option("--force", "-f", is_flag=True, help="Replace an output file that exists.")
image_size = click.option("--image-size", callback=_size, metavar="HxW", help="Resize every camera to this.")
cameras = together(
    _listed("--cameras", "The cameras to use, with commas between; by default all.", "NAMES"),
    click.option("--no-cameras", is_flag=True, help="Use no camera."),
)
quick = click.option("--quick", is_flag=True, help="Check the numbers only, without decoding every frame.")
report = together(
    click.option("--report", metavar="FILE.html", help="Write a report that opens in a browser, offline."),
    click.option("--play", metavar="ID", help="The episode that the report opens on; by default the worst."),
    quick,
)
env = together(
    click.option("--env-id", metavar="ID", help="Another env for the config, such as ALE/Breakout-v5."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        help="A keyword of gymreel.make, with a YAML value: dataset=recordings, or 'WarpFrame={width: 96}'.",
    ),
)
on_error = click.option(
    "--on-error",
    type=click.Choice(["raise", "skip"], case_sensitive=False),
    default="raise",
    help="Stop at a damaged episode (the default), or go on without it.",
)


def recording(
    split: str = "by default train, where the recording has splits",
    episodes: str = "The episodes to use",
    has_own_fps: bool = False,
    takes_all: bool = False,
) -> Callable[[Command], Command]:
    """The keywords of `open_dataset`, but for `on_error`."""
    fps = click.option("--fps", type=float, help="Steps a second in a ROS bag; by default its slowest camera's.")
    choosing = [
        click.option("--split", metavar="NAME", help=f"A split, or all; {split}."),
        _listed("--episodes", f"{episodes}: ids, such as 0,2,5-9.", "IDS", episode_ids),
    ]
    return together(
        click.option("--robot", metavar="PROFILE", help="A robot profile's name or YAML file, or raw for none."),
        *([] if takes_all else choosing),
        _listed("--action-key", "The action's column, or several to join.", "NAMES"),
        _listed("--state-key", "The state's column, or several to join.", "NAMES"),
        *([] if has_own_fps else [fps]),
        click.option("--format", metavar="NAME", help="The format, for a folder that holds several."),
        click.option(
            "--swap-red-blue/--no-swap-red-blue", default=None, help="Whether frames have red and blue swapped."
        ),
        click.option("--mirror/--no-mirror", default=None, help="Whether to exchange left and right in frames."),
        click.option("--stream", is_flag=True, help="Read a set on the hub where it lies, without downloading it."),
        click.option(
            "--storage-option",
            "storage_options",
            multiple=True,
            callback=_storage_options,
            metavar="KEY=VALUE",
            help="For a URL: a setting such as endpoint=URL. Credentials come from the environment.",
        ),
        click.option("--index", metavar="FILE", help="The scan that 'gymreel index' saved, as a file or URL."),
    )


def check_report_options(report: str | None, play: str | None, quick: bool) -> None:
    if report is None and (play is not None or quick):
        raise click.UsageError(f"{'--quick' if quick else '--play'} needs --report", click.get_current_context())
