"""Loose Parquet files, one per episode, such as the data files of a LeRobot v2 set without its `meta/` folder."""

from dataclasses import replace

import numpy as np

from ...support.errors import DatasetError, listed
from ..files import FileTree
from ..schema.roles import ColumnKeys, Roles, Stored, UnclearColumnsError
from ..schema.scan import Scan, instruction_names
from .lerobot.rows import DataFile
from .reader import FilePerEpisode

_BOOKKEEPING = ("index", "episode_index", "frame_index")


class LooseParquet(FilePerEpisode):
    name = "parquet"
    suffixes = (".parquet",)
    is_last_resort = True

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        first = tree.with_suffix(*self.suffixes)[0]
        try:
            self.scan_file(first, tree.path(first))
        except UnclearColumnsError as error:
            raise DatasetError(f"{tree.path(first)}: {error}") from error
        except ValueError:  # damage, which its scan will report
            pass

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        is_part_of_a_set = any({"meta", "videos"} & set(name.lower().split("/")) for name in tree.files)
        return [] if is_part_of_a_set else super().find(tree)

    def scan_file(self, name: str, path: str) -> Scan:
        file = DataFile(self.tree.file(name))
        if len(file.episode_numbers) > 1:
            raise ValueError(f"it holds several episodes ({listed(file.episode_numbers)}), and no meta/ lists them")
        rows = file.all_rows
        small = [key for key in file.small if key not in _BOOKKEEPING]
        values = {key: found for key in small if (found := file.numbers(key, rows)) is not None}
        tracks = {key: track for key in (*file.images, *file.large) if (track := file.track(key, rows))}
        columns = {key: Stored(found.shape[1:], found.dtype) for key, found in values.items()}
        for key, track in tracks.items():
            columns[key] = Stored(track.shape, np.dtype(track.dtype), "picture" if key in file.images else "")
        roles = Roles(columns, self.keys)
        for key, (shape, _) in roles.tracks.items():
            if track := tracks.get(key) or file.track(key, rows):
                tracks[key] = replace(track, shape=shape)
        others = [key for key in file.columns if key not in columns and key not in _BOOKKEEPING]
        texts = {key: [str(text or "") for text in file.values(key, rows)] for key in instruction_names(others)}
        scan = roles.scan(name, values, tracks, texts)
        scan.left_out += [key for key in others if key not in texts]
        return scan
