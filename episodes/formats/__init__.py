"""One reader per format, and recognising which a folder holds."""

from ...support.arguments import one_of
from ...support.errors import DatasetError, listed, option
from ..files import FileTree, natural_order, reading
from ..schema.roles import ColumnKeys
from .agilex import AgileX
from .aloha import Aloha
from .carla import Carla
from .d4rl import D3rlpy, D4rl, NumberedArrays
from .hdf5 import OneEpisodeHdf5
from .lerobot import LeRobot
from .minari import Minari
from .npz import Npz
from .parquet import LooseParquet
from .reader import Reader
from .rlds import Rlds
from .robomimic import ManiSkill, Robomimic
from .robotwin import RoboTwin
from .rosbag import Rosbag
from .unitree import Unitree
from .zarr import Zarr

# Formats that describe themselves come first, so that their data files are not taken for loose episodes.
READERS: list[type[Reader]] = [LeRobot, Rlds, Minari, AgileX, Zarr, Unitree]
# The more particular an HDF5 layout, the earlier it comes; `OneEpisodeHdf5` takes any.
READERS += [Aloha, RoboTwin, Carla, ManiSkill, Robomimic, D3rlpy, NumberedArrays, D4rl, OneEpisodeHdf5]
READERS += [Rosbag, LooseParquet, Npz]
for _built_in in READERS:
    _built_in.scans_in_workers = True


def register_format(reader: type[Reader]) -> type[Reader]:
    """Make `open_dataset` try a reader of your own first. Works as a class decorator."""
    READERS[:] = [reader, *(other for other in READERS if other.name != reader.name)]
    return reader


def find_readers(tree: FileTree, keys: ColumnKeys, name: str | None = None) -> list[Reader]:
    """The reader for the one recording in `tree`, or one for each of the LeRobot sets in its subfolders."""
    names = [reader.name for reader in READERS]
    candidates = READERS if name is None else [READERS[names.index(one_of("format", name, names))]]
    found: list[tuple[type[Reader], str]] = []
    unclaimed = tree
    for reader in candidates:
        for folder in () if found and reader.is_last_resort else reader.find(unclaimed):
            found.append((reader, folder))
            left = [file for file in unclaimed.files if not reader.claims(folder, file)]
            unclaimed = FileTree(tree.storage, tree.root, left)
    if not found:
        raise DatasetError(
            f"{tree.root}: found no recording among its {len(tree.files)} files ({listed(tree.files[:5])}). "
            f"Formats looked for: {listed(reader.name for reader in candidates)}"
        )
    if len(found) > 1 and not all(reader is LeRobot and folder for reader, folder in found):
        recordings = listed(f"{folder or './'} ({reader.name})" for reader, folder in found)
        raise DatasetError(
            f"{tree.root} holds several recordings; open one of them, or name its {option('format')}: {recordings}"
        )
    readers = []
    for reader, folder in sorted(found, key=lambda each: natural_order(each[1])):
        with reading(tree.path(folder).removesuffix("/")):
            readers.append(reader(tree.below(folder), keys))
    return readers
