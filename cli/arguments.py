"""From what the user typed to recordings, episodes, env settings and places to write."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import yaml

from ..configs.yaml_file import StrictYamlLoader
from ..episodes import Dataset, open_dataset
from ..episodes.formats.reader import DamageError
from ..episodes.hub import is_hub_id
from ..episodes.opening import SkipFor, StoredStepsError
from ..episodes.remote.urls import is_url
from ..episodes.selection import positions_of
from ..support.errors import ConfigError, DatasetError, listed
from ..support.files import Location, local_path
from ..support.terminal import counted
from .program import remark


def existing(path: str) -> str:
    """`path`, if it can name a recording. A mistyped one is wrong use, and must not pass for damage."""
    if not path or not (is_url(path) or Path(path).expanduser().exists() or is_hub_id(path)):
        raise ConfigError(f"{path or repr(path)}: no such file or folder")
    return path


def open_as_asked(path: str, reading: dict[str, Any]) -> Dataset:
    """`open_dataset`. A command's own --fps, for what it writes, is also the rate of the steps in a bag."""
    if "fps" not in reading and (fps := click.get_current_context().params.get("fps")):
        with suppress(StoredStepsError):
            return open_dataset(existing(path), **reading, fps=fps)
    return open_dataset(existing(path), **reading)


def opened(path: str, reading: dict[str, Any]) -> Dataset:
    """The recording, with a remark on what is left out of it."""
    try:
        dataset = open_as_asked(path, reading)
    except DamageError as error:
        advice = ", and --on-error skip goes on without it" if reading["on_error"] == "raise" else ""
        raise DatasetError(f"{str(error).rstrip('.')}. 'gymreel check' lists all damage{advice}.") from error
    if dataset.skipped:
        remark(f"Skipping {counted(len(dataset.skipped), 'damaged episode')}. The first: {dataset.skipped[0].reason}")
    if len(dataset.splits) > 1 and reading["split"] is None and dataset.split_name != "all":
        remark(
            f"Using the {dataset.split_name} split, of {', '.join(dataset.splits)}; --split chooses another, or all."
        )
    return dataset


def opened_with_damage(path: str, reading: dict[str, Any]) -> Dataset:
    """The recording for a page that shows what is wrong. An episode that only lacks a camera stays in."""
    return opened(path, reading | {"on_error": SkipFor([])})


def for_cameras(reading: dict[str, Any], cameras: list[str] | None) -> dict[str, Any]:
    """`reading` for a command that uses only these cameras, so that it skips no episode for the lack of another."""
    return (
        reading | {"on_error": SkipFor(cameras)} if reading["on_error"] == "skip" and cameras is not None else reading
    )


def remark_on_absent_cameras(dataset: Dataset) -> None:
    if dataset.absent_cameras:
        names, first = listed(dataset.absent_cameras), next(iter(dataset.absent_cameras.values()))
        remark(f"Leaving out cameras that lack their files ({names}). The first: {first}")


def position_of(dataset: Dataset, episode: str | None) -> int:
    """Where the episode that the user named stands; by default first."""
    return 0 if episode is None else positions_of(dataset.ids, [episode], dataset.path)[0]


def asked_cameras(cameras: list[str] | None, no_cameras: bool) -> list[str] | None:
    if cameras and no_cameras:
        raise click.UsageError("give --cameras or --no-cameras, not both", click.get_current_context())
    return [] if no_cameras else cameras


def env_overrides(env_id: str | None, settings: Sequence[str]) -> dict[str, Any]:
    """The keywords for `make`."""
    overrides: dict[str, Any] = {} if env_id is None else {"env_id": env_id}
    for setting in settings:
        key, is_pair, text = setting.partition("=")
        if not is_pair or not key.strip():
            raise ConfigError(f"--set takes KEY=VALUE, not {setting!r}")
        try:
            overrides[key.strip()] = yaml.load(text, StrictYamlLoader)
        except yaml.YAMLError as error:
            raise ConfigError(f"--set {key}: {text!r} is not YAML: {getattr(error, 'problem', error)}") from None
    return overrides


def import_from_here() -> None:
    """Let "module:name" find a module in the current folder, as it would under `python -m`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))


def output_file(name: str, suffixes: tuple[str, ...], force: bool, recording: Location | None = None) -> Path:
    """The path of a new file. One that exists is replaced only by `force`, and never in a recording."""
    path = local_path(name)
    if path.is_dir():
        raise ConfigError(f"{name} is a folder; name a file, such as {path / ''.join(('output', *suffixes[:1]))}")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ConfigError(f"{name}: the name must end in {' or '.join(suffixes)}")
    check_place(path, recording)
    if os.path.lexists(path) and not force:
        raise ConfigError(f"{name} exists already; choose another name, or replace it with --force")
    return path


def check_place(path: Path, recording: Location | None) -> None:
    """Refuse a path that lies in the recording, or that cannot be written."""
    places = path.resolve(), path.absolute().parent.resolve() / path.name  # it may be a link, from or into there
    if recording and any(place.is_relative_to(recording) for place in places):
        raise ConfigError(f"{path} lies inside the recording {recording}, which is never written to")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ConfigError(f"{path} cannot be written: {folder} is {'read-only' if folder.is_dir() else 'not a folder'}")
