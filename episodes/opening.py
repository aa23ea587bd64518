"""`open_dataset`: from a path to the episodes that were asked for."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, compress
from pathlib import Path
from typing import Any

import numpy as np

from ..configs.robot import RobotProfile, load_robot
from ..support.arguments import as_path, flag, name_list, one_of, positive_number
from ..support.errors import ConfigError, DatasetError, option
from ..support.executors import Executor
from ..support.files import Location, PathLike, local_path
from .dataset import Dataset, join
from .edits import Edits, set_prefix
from .files import File, FileTree, local_file
from .formats import find_readers
from .formats.reader import Damage, DamageError, Part, Reader, StreamOptions
from .hub import fetch_episodes, fetch_metadata, is_hub_id, streamed_tree
from .index.index import Index, use_saved_index
from .index.shapes import CommonShapes
from .recording import Recording
from .remote.urls import is_url, remote_file, remote_tree
from .schema.roles import ColumnKeys
from .selection import ChosenEpisodes, positions_of
from .store import Spans


class StoredStepsError(ConfigError):
    """A rate was asked of a recording that has no streams to align."""


@dataclass(frozen=True)
class SkipFor:
    """`on_error="skip"` for a caller that needs only these cameras. An episode that lacks another one stays."""

    cameras: Collection[str]


def open_dataset(
    path: PathLike,
    robot: PathLike | None = None,
    split: str | None = None,
    episodes: Iterable[int | str] | None = None,
    on_error: str | SkipFor = "raise",
    swap_red_blue: bool | Sequence[str] | None = None,
    *,
    action_key: str | Sequence[str] | None = None,
    state_key: str | Sequence[str] | None = None,
    fps: float | None = None,
    format: str | None = None,
    mirror: bool | Sequence[str] | None = None,
    edits: PathLike | Edits | None = None,
    executor: str = "local",
    stream: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    index: PathLike | None = None,
) -> Dataset:
    """Open a recording in any known format. It is never written to.

    Args:
        path: A folder or one episode's file, on disk or at an s3://, gs://, az:// or https:// URL, or a hub id.
            A folder of several LeRobot sets opens as their union.
        robot: A profile's name or YAML file, or "raw" for the numbers as stored.
        split: A split's name, or "all". By default the training split, where files are stored by split.
        episodes: Ids to keep, in this order. Where ids are file names, whole numbers are positions.
        on_error: "raise", or "skip" to list damaged episodes in `skipped` and go on.
        swap_red_blue: Whether frames are stored with red and blue swapped, or the names of the cameras whose are.
            By default, as the format's writers leave them.
        action_key: The action's column, or several to join, where its name is unusual.
        state_key: Likewise for the state.
        fps: The rate of the steps, for a recording of time-stamped streams such as a ROS bag. By default the
            profile's, or that of the slowest camera, or else of the action.
        format: The format's name, for a folder that holds several.
        mirror: Whether to exchange left and right in frames, or the names of the cameras in whose.
        edits: An edits file, whose decisions to drop, trim and relabel episodes are applied.
        executor: "local", or "ray" to scan new files on the cluster that `ray.init` connected to.
        stream: Read a set on the hub where it lies. Otherwise it must be a LeRobot set, and is downloaded.
        storage_options: For a URL, the endpoint, credentials and other settings that the environment does not give.
        index: A file or URL from `gymreel index`, which spares this machine the scan.
    """
    executor = Executor(executor).name
    skip = on_error if isinstance(on_error, SkipFor) else one_of("on_error", on_error, ("raise", "skip")) == "skip"
    profile = None if robot is None else load_robot(robot)
    keys = ColumnKeys(_column_names("action_key", action_key), _column_names("state_key", state_key))
    changes = edits if isinstance(edits, Edits) else Edits() if edits is None else Edits.load(edits)
    if not isinstance(storage_options := storage_options or {}, Mapping):
        raise ConfigError(f"storage_options must be a dict, not a {type(storage_options).__name__}")
    is_downloaded = not flag("stream", stream) and is_hub_id(path)
    if is_downloaded and (storage_options or index is not None):
        raise ConfigError(f"{path}: a hub set takes storage options and an index only with stream=True, or --stream")
    location, tree = _listed(path, is_downloaded, storage_options, keys)

    def as_recording(index: Index, shapes: CommonShapes) -> Recording:
        frame_options = {}
        if swap_red_blue is not None:
            frame_options["swapped"] = _named_cameras("swap_red_blue", swap_red_blue, shapes.colour_cameras)
        if mirror is not None:
            frame_options["mirrored"] = _named_cameras("mirror", mirror, list(shapes.cameras))
        recording = Recording(index, shapes, profile, frame_options)
        return _with_usual_robot(recording) if robot is None else recording

    def open_one(reader: Reader, ids: Iterable[int | str] | None, dropped: Collection[str] = ()) -> Dataset:
        chosen = ChosenEpisodes(reader, split, ids)
        if dropped:  # they are not even scanned, so their damage does no harm
            chosen = ChosenEpisodes(reader, split, ids := _kept(chosen.ids, dropped, location))
        if is_downloaded:
            reader = fetch_episodes(str(path), reader, chosen.stored_ids())
            chosen = ChosenEpisodes(reader, split, None if ids is None else chosen.ids)
        return _open(reader, chosen, location, skip, as_recording, executor)

    with tree.storage.unfailing():
        readers = find_readers(tree, keys, format)
        _set_stream_options(readers, fps, profile)
        changes.check_ids(readers, location, split)
        if index is not None:
            use_saved_index(_index_file(index, storage_options), readers)
        if len(readers) == 1:
            return changes.apply(open_one(readers[0], episodes, changes.dropped))
        return changes.apply(_union(readers, location, split, episodes, changes.dropped, open_one))


def _listed(
    path: PathLike, is_downloaded: bool, options: Mapping[str, Any], keys: ColumnKeys
) -> tuple[Location, FileTree]:
    """Where a recording lies, and its files."""
    if is_url(path):
        return remote_tree(str(path), options, keys)
    if is_hub_id(path) and not is_downloaded:
        return streamed_tree(str(path), options)
    location = fetch_metadata(str(path)) if is_downloaded else _existing(path)
    return location, FileTree.walk(location)


def _index_file(index: PathLike, options: Mapping[str, Any]) -> File:
    file = remote_file(str(index), options) if is_url(index) else local_file(as_path("index", index).absolute())
    if not file.exists:
        raise ConfigError(f"{file}: no such index file; 'gymreel index' writes one")
    return file


def _set_stream_options(readers: list[Reader], fps: float | None, profile: RobotProfile | None) -> None:
    options = StreamOptions(profile.fps, profile.topics, profile.joints) if profile else StreamOptions()
    for reader in readers:
        if reader.has_streams:
            reader.options = options if fps is None else options._replace(fps=positive_number("fps", fps))
        elif fps is not None:
            raise StoredStepsError(
                f"{option('fps').rstrip('=')} sets the clock of time-stamped streams, but a {reader.name} recording "
                "has its steps already. resample lowers its rate, and a robot profile states a rate that it lacks"
            )


def _union(
    readers: list[Reader],
    folder: Location,
    split: str | None,
    episodes: Iterable[int | str] | None,
    dropped: Collection[str],
    open_one: Callable[[Reader, list[str] | None], Dataset],
) -> Dataset:
    """The LeRobot sets in a folder as one dataset, with ids such as `monday/0`."""
    prefixes = {reader: set_prefix(reader, folder) for reader in readers if reader.parts()}
    own_ids = {reader: ChosenEpisodes(reader, split, None).ids for reader in prefixes}
    every = [prefixes[reader] + name for reader, ids in own_ids.items() for name in ids]
    wanted = every if episodes is None else [every[position] for position in positions_of(every, episodes, folder)]
    wanted = _kept(wanted, dropped, folder)
    parts, names, is_wanted = [], [], set(wanted)
    for reader, ids in own_ids.items():
        if chosen := [name for name in ids if prefixes[reader] + name in is_wanted]:
            parts.append(open_one(reader, None if chosen == ids else chosen))
            names.append(prefixes[reader].removesuffix("/"))
    try:
        union = join(parts, names, only_shared=False, folder=folder)
    except DatasetError as error:
        raise DatasetError(f"{folder} holds several recordings; open one of them, since {error}") from None
    if wanted == every:
        return union
    positions = {name: position for position, name in enumerate(union.ids)}
    return union.select([positions[name] for name in wanted if name in positions])


def _kept(ids: list[str], dropped: Collection[str], location: Location) -> list[str]:
    gone = set(dropped)
    if kept := [name for name in ids if name not in gone]:
        return kept
    raise DatasetError(f"{location}: " + ("the edits keep none of these episodes" if ids else "it has no episodes"))


def _open(
    reader: Reader,
    chosen: ChosenEpisodes,
    location: Location,
    skip: bool | SkipFor,
    as_recording: Callable[[Index, CommonShapes], Recording],
    executor: str,
) -> Dataset:
    """Scan the chosen episodes of one recording, and sort out those that cannot be used."""
    index = Index(reader, chosen.parts, None if skip else _is_among(chosen), executor=executor)
    is_readable = index.rows["steps"][chosen.rows] > 0
    damage = {n: index.damage[chosen.rows[n]] for n in np.flatnonzero(~is_readable).tolist()}
    skipped = {n: Damage(chosen.ids[n], each.reason, each.step) for n, each in damage.items()}
    if not is_readable.any():
        raise _nothing_readable(location, list(skipped.values()))
    shapes = CommonShapes(index, chosen.rows[is_readable])
    recording = as_recording(index, shapes)

    for position, reason in _unfit(recording, chosen.rows, is_readable, skip).items():
        skipped[position] = Damage(chosen.ids[position], reason)
        if not skip:
            raise DamageError(reason, [skipped[position]])
        is_readable[position] = False
    listing = [skipped[position] for position in sorted(skipped)]
    if not is_readable.any():
        raise _nothing_readable(location, listing)
    ids, spans = list(compress(chosen.ids, is_readable)), Spans.entire(recording, chosen.rows[is_readable])
    return Dataset(spans, ids, location, chosen.is_everything, listing, chosen.splits, chosen.split)


def _existing(path: PathLike) -> Path:
    try:
        location = local_path(path, "a recording that is not named by text").absolute()
    except TypeError:
        raise ConfigError(f"the path of a recording must be text or a Path, not {path!r}") from None
    if not location.exists():
        raise DatasetError(f"{path}: no such file or folder")
    # A file is not resolved: it may be a link into a store, and its name and neighbours matter.
    return location.resolve() if location.is_dir() else location.parent.resolve() / location.name


def _column_names(keyword: str, key: str | Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(key, set | frozenset) and len(key) > 1:
        raise ConfigError(f"{keyword} must be a list, since the order of its columns matters, not the set {key!r}")
    return () if key is None else tuple(name_list(keyword, key))


def _is_among(chosen: ChosenEpisodes) -> Callable[[Part, int], bool]:
    sizes = [len(part.ids) for part in chosen.parts]
    starts = dict(zip((part.name for part in chosen.parts), accumulate(sizes, initial=0), strict=False))
    is_chosen = np.bincount(chosen.rows, minlength=sum(sizes)) > 0
    return lambda part, position: is_chosen[starts[part.name] + position]


def _named_cameras(keyword: str, value: bool | Sequence[str], cameras: list[str]) -> list[str]:
    if not isinstance(value, Iterable):
        return cameras if flag(keyword, value) else []
    return [one_of(f"camera in {keyword}", name, cameras) for name in name_list(keyword, value)]


def _with_usual_robot(recording: Recording) -> Recording:
    """Under the format's own profile, if it fits."""
    if name := recording.index.reader.usual_robot:
        with suppress(DatasetError):
            return Recording(recording.index, recording.shapes, load_robot(name), recording.frame_options)
    return recording


def _unfit(recording: Recording, rows: np.ndarray, is_readable: np.ndarray, skip: bool | SkipFor) -> dict[int, str]:
    """Why readable episodes are left out, by position. A camera that none of them has is no reason."""
    positions, reasons = np.flatnonzero(is_readable), dict[int, str]()
    needed = skip.cameras if isinstance(skip, SkipFor) else recording.shapes.colour_cameras
    for camera, lacking in recording.lacking(rows[positions]).items():
        if skip and camera in needed:
            reasons |= {n: recording.why_absent(rows[n], camera) for n in positions[lacking].tolist()}
    return reasons | {int(positions[n]): reason for n, reason in recording.misfits(rows[positions]).items()}


def _nothing_readable(location: Location, damage: list[Damage]) -> DatasetError:
    message = f"{location}: none of the {len(damage)} episodes can be read. The first: {damage[0].reason}"
    return DamageError(message, damage)
