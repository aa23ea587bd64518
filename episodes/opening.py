"""`open_dataset`: from a path to the episodes that were asked for."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from ..configs.robot import load_robot
from ..support.arguments import flag, one_of
from ..support.errors import ConfigError, DatasetError
from ..support.files import PathLike
from .dataset import Dataset
from .formats import find_reader
from .formats.reader import ColumnKeys, Damage, DamageError
from .hub import fetch_episodes, fetch_metadata, is_hub_id
from .index.cache import Entry, Index
from .index.schema import Schema
from .recording import Recording
from .selection import Choice, Selection
from .storage.files import FileTree


def open_dataset(
    path: PathLike,
    robot: PathLike | None = None,
    split: str | None = None,
    episodes: Iterable[int | str] | None = None,
    on_error: str = "raise",
    swap_red_blue: bool | None = None,
    *,
    action_key: str | Sequence[str] | None = None,
    state_key: str | Sequence[str] | None = None,
    format: str | None = None,
) -> Dataset:
    """Open a recording in any known format. It is never written to.

    Args:
        path: A folder, one episode's file, or the hub id of a LeRobot set.
        robot: A profile's name or YAML file, or "raw" for the numbers as stored.
        split: A split's name, or "all". By default the training split, where files are stored by split.
        episodes: Ids to keep, in this order. Where ids are file names, whole numbers are positions.
        on_error: "raise", or "skip" to list damaged episodes in `skipped` and go on.
        swap_red_blue: Whether frames have red and blue swapped. By default, as the format's writers leave them.
        action_key: The action's column, or several to join, where its name is unusual.
        state_key: Likewise for the state.
        format: The format's name, for a folder that holds several.
    """
    skip = one_of("on_error", on_error, ("raise", "skip")) == "skip"
    swap_red_blue = None if swap_red_blue is None else flag("swap_red_blue", swap_red_blue)
    profile = None if robot is None else load_robot(robot)
    keys = ColumnKeys(_as_names(action_key), _as_names(state_key))
    location = fetch_metadata(str(path)) if is_hub_id(path) else _existing(path)
    reader = find_reader(FileTree.walk(location), keys, format)
    selection = Selection(reader, split, episodes)
    if is_hub_id(path):
        reader = fetch_episodes(str(path), reader, [choice.stored_id for choice in selection.chosen])
        selection = Selection(reader, split, [choice.id for choice in selection.chosen])

    index = Index(reader)
    found = _scan(index, selection.chosen, skip)
    readable = [entry for entry in found if isinstance(entry, Entry)]
    if not readable:
        raise _nothing_readable(location, [damage for damage in found if isinstance(damage, Damage)])
    recording = Recording(index, Schema(entry.summary.schema for entry in readable), profile, swap_red_blue)
    if robot is None and reader.usual_robot and not any(keys):
        with suppress(DatasetError):  # the usual profile is only for recordings of the usual shape
            recording = recording.with_robot(load_robot(reader.usual_robot))

    ids, entries, skipped = [], [], []
    for choice, entry in zip(selection.chosen, found, strict=True):
        if isinstance(entry, Damage):
            skipped.append(Damage(choice.id, entry.reason))
        elif reason := recording.misfit(entry) or (skip and _lost_camera(entry, recording.schema)):
            if not skip:
                raise DamageError(reason, [Damage(choice.id, reason)])
            skipped.append(Damage(choice.id, reason))
        else:
            ids.append(choice.id)
            entries.append(entry)
    if not entries:
        raise _nothing_readable(location, skipped)
    return Dataset(
        location, ids, skipped, selection.splits, selection.split, recording, entries, selection.is_everything
    )


def _existing(path: PathLike) -> Path:
    try:
        location = Path(path).expanduser().absolute()
    except TypeError:
        raise ConfigError(f"the path of a recording must be text or a Path, not {path!r}") from None
    if not location.exists():
        raise DatasetError(f"{path}: no such file or folder")
    # A file is not resolved: it may be a link into a store, and its name and neighbours matter.
    return location.resolve() if location.is_dir() else location.parent.resolve() / location.name


def _as_names(key: str | Sequence[str] | None) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else tuple(key or ())


def _scan(index: Index, chosen: list[Choice], skip: bool) -> list[Entry | Damage]:
    wanted = {(choice.part.name, choice.stored_id) for choice in chosen}
    found: dict[tuple[str, str], Entry | Damage] = {}
    with closing(index.scan(list({choice.part.name: choice.part for choice in chosen}.values()))) as scans:
        for part, episodes in scans:
            for stored_id, episode in zip(part.ids, episodes, strict=True):
                if isinstance(episode, Damage) and not skip and (part.name, stored_id) in wanted:
                    raise DamageError(episode.reason, [episode])
                found[part.name, stored_id] = episode
    return [found[choice.part.name, choice.stored_id] for choice in chosen]


def _lost_camera(entry: Entry, schema: Schema) -> str | None:
    """Why an episode lacks a camera that others have. A camera that none has is no reason to skip."""
    return next((why for name, why in entry.summary.absent_cameras.items() if name in schema.cameras), None)


def _nothing_readable(location: Path, damage: list[Damage]) -> DatasetError:
    message = f"{location}: none of the {len(damage)} episodes can be read. The first: {damage[0].reason}"
    return DamageError(message, damage)
