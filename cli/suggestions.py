"""Commands that a user can paste. They open the recording as the running command did."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import click

from ..episodes.checks import CheckResult
from ..episodes.checks.findings import episode_name
from ..episodes.remote.urls import is_url
from ..support.files import Url

_READING = (
    "robot",
    "split",
    "episodes",
    "action_key",
    "state_key",
    "fps",
    "format",
    "swap_red_blue",
    "mirror",
    "index",
)


def clean_command(result: CheckResult, split: str | None = None) -> str | None:
    """The command that removes what is certainly bad, if any. `split` is the one that was checked, if not all."""
    if not result.can_be_cleaned:
        return None
    words = ["clean", _path(), "-o", _new_folder("-clean"), *_flags(**{"split": split} if split else {})]
    if result.dead_cameras:
        others = [name for name in (*result.cameras, *result.empty_cameras) if name not in result.dead_cameras]
        words += ["--cameras", ",".join(others)] if others else ["--no-cameras"]
    return shlex.join(["gymreel", *words])


def convert_command(edits: str, split: str | None, ending: str = "-clean", skips_damage: bool = False) -> str:
    """The command that applies an edits file to the split that it was made for."""
    words = ["convert", _path(), *_flags(split=split), "--edits", _as_argument(edits), "--to", "lerobot"]
    given = click.get_current_context().params
    words += ["--cameras", ",".join(given["cameras"])] if given.get("cameras") else []
    words += ["--no-cameras"] if given.get("no_cameras") else []
    words += ["--on-error", "skip"] if skips_damage else []
    return shlex.join(["gymreel", *words, "-o", _new_folder(ending)])


def replay_command(episode: str) -> str:
    """The command that films an episode."""
    output = re.sub(r"\W+", "-", re.sub(r"\.\w+$", "", episode_name(episode)))[-80:].strip("-") + ".mp4"
    return shlex.join(["gymreel", "replay", _path(), *_flags(episodes=None), "--episode", episode, "-o", output])


def _path() -> str:
    given = click.get_current_context().params
    return _as_argument(given.get("path") or given["target"])


def named_after_recording(ending: str) -> Path:
    """A path in the current folder, or beside the recording if the current folder is in it."""
    if is_url(_path()):
        return Path(Url(_path()).stem + ending)
    source = Path(_path()).expanduser().resolve()
    folder = source.parent if Path.cwd().is_relative_to(source) else Path()
    return folder / f"{source.stem if source.is_file() else source.name}{ending}"


def _new_folder(ending: str) -> str:
    names = (named_after_recording(f"{ending}-{number}" if number > 1 else ending) for number in count(1))
    return _as_argument(str(next(name for name in names if not name.exists())))


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _flags(**changes: str | None) -> Iterator[str]:
    given = {**click.get_current_context().params, **changes}
    for name in _READING:
        flag, value = name.replace("_", "-"), given.get(name)
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, float):
            yield from (f"--{flag}", f"{value:.10g}")
        elif value:
            yield from (f"--{flag}", value if isinstance(value, str) else _joined(value))
    yield from storage_flags()


def storage_flags() -> Iterator[str]:
    """Those that say how to reach the recording."""
    given = click.get_current_context().params
    yield from ["--stream"] if given.get("stream") else []
    for key, value in (given.get("storage_options") or {}).items():
        yield from ("--storage-option", f"{key}={value}")


def _joined(names: Sequence[str]) -> str:
    """With commas, or as the range that the user gave."""
    is_range = names[0].isdecimal() and list(names) == [str(int(names[0]) + n) for n in range(len(names))]
    return f"{names[0]}-{names[-1]}" if is_range and len(names) > 2 else ",".join(names)
