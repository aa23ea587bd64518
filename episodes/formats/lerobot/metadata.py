"""What the `meta/` folder says: episodes, their files, tasks and names."""

import re
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...storage.files import FileTree, read_json, reading
from ...storage.parquet import open_parquet, read_columns
from .paths import PathTemplate

_V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_V2_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
_V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


class Clip(NamedTuple):
    """An episode's stretch of one video file, in seconds."""

    file: str
    start: float = 0.0
    end: float = float("inf")


class Listing(NamedTuple):
    """An episode as the metadata has it."""

    number: int
    length: int | None
    tasks: list[str]
    data: str
    clips: dict[str, Clip]


class Metadata:
    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        info_file = tree.spelled("meta/info.json")
        self.info = read_json(tree.confined(info_file))
        self._episode_tables = tree.below("meta/episodes/").with_suffix(".parquet")
        with reading(tree.path(info_file)):
            version = str(self.info.get("codebase_version", "v3" if self._episode_tables else "v2")).lstrip("vV")
            if not version.startswith(("2", "3")):
                raise ValueError(f"this is LeRobot v{version}; v2.0, v2.1 and v3.0 can be read")
            self.shares_files = version.startswith("3") and (bool(self._episode_tables) or not self._episode_lines)
            self.fps = float(self.info.get("fps") or 0) or None
            if self.fps is not None and not 0 < self.fps < 1e6:
                raise ValueError(f"fps is {self.fps}")
            self.features = dict(self.info["features"])
            pictures = [key for key, feature in self.features.items() if feature.get("dtype") in ("video", "image")]
            self.depth_maps = [key for key in pictures if _is_depth(key, self.features[key])]
            self.cameras = [key for key in pictures if key not in self.depth_maps]
            data, video = (_V3_DATA, _V3_VIDEO) if self.shares_files else (_V2_DATA, _V2_VIDEO)
            self._data = PathTemplate(tree, self.info.get("data_path") or data)
            self._video = PathTemplate(tree, self.info.get("video_path") or video)
            self._chunk_size = int(self.info.get("chunks_size") or 1000)
            ranges = {
                name: re.fullmatch(r"(\d+):(\d+)", str(span)) for name, span in (self.info.get("splits") or {}).items()
            }
            self.splits = {name: range(int(span[1]), int(span[2])) for name, span in ranges.items() if span}
        self.listings = self._listings()

    @cached_property
    def tasks(self) -> dict[int, str]:
        if (table := self._tree.spelled("meta/tasks.parquet")) in self._tree:
            rows = self._table(table)
        else:
            rows = self._optional("meta/tasks.jsonl", lines=True) or []
        with reading(self._tree.path("meta/tasks")):
            return {row["task_index"]: str(row.get("task", row.get("__index_level_0__", ""))) for row in rows}

    @cached_property
    def modality(self) -> dict[str, dict[str, Any]]:
        """GR00T's `modality.json`; empty without one."""
        return self._optional("meta/modality.json") or {}

    def names(self, column: str, kind: str, width: int) -> list[str] | None:
        """The names of a column's values. `kind` is "action" or "state"."""
        declared = _listed_names(self.features.get(column, {}).get("names"))
        declared = declared if len(set(declared)) == len(declared) == width else []
        if declared and not all(re.fullmatch(r"[a-z]*_?\d+", name) for name in declared):
            return declared
        names = list(declared) or [f"{kind}_{number}" for number in range(width)]
        groups = {name: g for name, g in self.modality.get(kind, {}).items() if g.get("original_key", column) == column}
        for name, group in groups.items():  # better than `motor_0`, `motor_1` and so on
            places = range(width)[group["start"] : group["end"]]
            for number, place in enumerate(places):
                names[place] = f"{name}_{number}" if len(places) > 1 else name
        return names if declared or groups else None

    def declared_bounds(self, column: str) -> np.ndarray | None:
        with reading(self._tree.path("meta/stats.json")):
            per_episode = self._optional("meta/episodes_stats.jsonl", lines=True) or []
            everything = [self._optional("meta/stats.json") or {}, *(line["stats"] for line in per_episode)]
            known = [stats[column] for stats in everything if {"min", "max"} <= set(stats.get(column, ()))]
            bounds = np.array([[np.ravel(stats["min"]), np.ravel(stats["max"])] for stats in known], float)
        return np.stack([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)]) if known else None

    @cached_property
    def _episode_lines(self) -> list[dict[str, Any]] | None:
        return self._optional("meta/episodes.jsonl", lines=True)

    def _listings(self) -> dict[int, Listing]:
        where = self._tree.path("meta/episodes" if self.shares_files else "meta/episodes.jsonl")
        if self.shares_files:
            rows = [row for name in self._episode_tables for row in self._table(f"meta/episodes/{name}")]
        else:
            rows = self._episode_lines or [{"episode_index": number} for number in self._data.by_episode]
        self.__dict__.pop("_episode_lines", None)
        with reading(where):
            listings: dict[int, Listing] = {}
            for listing in map(self._listing, rows):
                if listings.setdefault(listing.number, listing) != listing:
                    raise ValueError(f"episode {listing.number} is listed twice, in different ways")
            total = self.info.get("total_episodes")
            # A list that was cut between two lines shows only in the total, and in files that are there but unlisted.
            if isinstance(total, int) and len(listings) < total and (self.shares_files or self.unlisted(listings)):
                raise ValueError(f"it lists {len(listings)} episodes, but info.json counts {total}: it may be cut off")
        return dict(sorted(listings.items()))

    def unlisted(self, listings: dict[int, Listing]) -> list[str]:
        """The data files that no episode uses."""
        used = {listing.data for listing in listings.values()}
        return [n for n in self._tree.files if n.startswith("data/") and n.endswith(".parquet") and n not in used]

    def _listing(self, row: dict[str, Any]) -> Listing:
        number, tasks = int(row["episode_index"]), row.get("tasks") or []
        if self.shares_files:
            data = self._data.fill(number, int(row["data/chunk_index"]), int(row["data/file_index"]))
            clips = {key: self._clip(number, row, key) for key in self.cameras}
        else:
            data = self._data.of_episode(number, chunk := number // self._chunk_size)
            clips = {key: Clip(self._video.of_episode(number, chunk, key)) for key in self.cameras}
        return Listing(number, row.get("length"), [tasks] if isinstance(tasks, str) else tasks, data, clips)

    def _clip(self, number: int, row: dict[str, Any], key: str) -> Clip:
        chunk, file, start, end = (
            row.get(f"videos/{key}/{field}")
            for field in ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        )
        if chunk is None or file is None or start is None:
            return Clip(f"videos/{key}/(the file for episode {number}, which meta/episodes does not name)")
        return Clip(self._video.fill(number, int(chunk), int(file), key), start, float("inf") if end is None else end)

    def _optional(self, name: str, lines: bool = False) -> Any:
        name = self._tree.spelled(name)
        return read_json(self._tree.confined(name), lines) if name in self._tree else None

    def _table(self, name: str) -> list[dict[str, Any]]:
        with reading(self._tree.path(name)), open_parquet(self._tree.confined(name)) as file:
            return read_columns(file, [c for c in file.schema_arrow.names if not c.startswith("stats/")]).to_pylist()


def _is_depth(key: str, feature: dict[str, Any]) -> bool:
    details = feature.get("info") or feature.get("video_info") or {}
    return bool(details.get("is_depth_map") or details.get("video.is_depth_map")) or "depth" in key.lower()


def _listed_names(names: Any) -> list[str]:
    """Names from a list, a nested list, `{"motors": [...]}` or `{name: index}`."""
    if isinstance(names, dict):
        is_indexed = all(isinstance(index, int) for index in names.values())
        return sorted(names, key=names.__getitem__) if is_indexed else _listed_names(list(names.values()))
    if isinstance(names, list):
        return [name for item in names for name in _listed_names(item)]
    return [] if names is None else [str(names)]
