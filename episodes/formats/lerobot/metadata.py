"""What the `meta/` folder says of the whole set: features, paths, splits, tasks and statistics."""

import re
from bisect import bisect
from typing import Any

import numpy as np

from ....support.lazy import lazy_property
from ...containers.parquet import open_parquet, read_columns
from ...files import FileTree, reading
from .paths import PathTemplate

V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


class Metadata:
    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        info_file = tree.spelled("meta/info.json")
        self.info = tree.confined(info_file).read_json()
        self.episode_tables = [f"meta/episodes/{name}" for name in tree.below("meta/episodes/").with_suffix(".parquet")]
        with reading(tree.path(info_file)):
            version = str(self.info.get("codebase_version", "v3" if self.episode_tables else "v2")).lstrip("vV")
            if not version.startswith(("2", "3")):
                raise ValueError(f"this is LeRobot v{version}; v2.0, v2.1 and v3.0 can be read")
            has_lines = tree.spelled("meta/episodes.jsonl") in tree
            self.shares_files = version.startswith("3") and (bool(self.episode_tables) or not has_lines)
            self.fps = float(self.info.get("fps") or 0) or None
            if self.fps is not None and not 0 < self.fps < 1e6:
                raise ValueError(f"fps is {self.fps}")
            self.features = dict(self.info["features"])
            self.cameras = [key for key, feature in self.features.items() if feature.get("dtype") in ("video", "image")]
            data, video = (V3_DATA, V3_VIDEO) if self.shares_files else (V2_DATA, V2_VIDEO)
            self.data_paths = PathTemplate(tree, self.info.get("data_path") or data)
            self.video_paths = PathTemplate(tree, self.info.get("video_path") or video)
            self.chunk_size = int(self.info.get("chunks_size") or 1000)
            ranges = {
                name: re.fullmatch(r"(\d+):(\d+)", str(span)) for name, span in (self.info.get("splits") or {}).items()
            }
            self.splits = {name: range(int(span[1]), int(span[2])) for name, span in ranges.items() if span}
        self.modality: dict[str, dict[str, Any]] = self.optional("meta/modality.json") or {}  # GR00T's

    def total(self, what: str) -> int:
        """How many "episodes" or "frames" the set is said to have; 0 where it does not say."""
        count = self.info.get(f"total_{what}")
        return count if isinstance(count, int) else 0

    def details(self, key: str) -> dict[str, Any]:
        """What is said of a camera's encoding, in whichever place and with whichever prefix."""
        feature = self.features.get(key, {})
        both = (feature.get("video_info") or {}) | (feature.get("info") or {})
        return {name.removeprefix("video."): value for name, value in both.items()}

    @lazy_property
    def tasks(self) -> dict[int, str]:
        """By index, in ascending order."""
        if (name := self.tree.spelled("meta/tasks.parquet")) in self.tree:
            with reading(self.tree.path(name)):
                table = self.table(name)
                text = "task" if "task" in table.column_names else "__index_level_0__"
                texts = table[text].to_pylist() if text in table.column_names else [""] * len(table)
                pairs = list(zip(table["task_index"].to_pylist(), texts, strict=True))
        else:
            with reading(self.tree.path(name := "meta/tasks.jsonl")):
                pairs = [(row["task_index"], row.get("task", "")) for row in self.optional(name, lines=True) or []]
        with reading(self.tree.path(name)):
            tasks: dict[int, str] = {}
            for index, task in pairs:
                if tasks.setdefault(int(index), str(task or "")) != str(task or ""):
                    raise ValueError(f"task {index} is listed twice, with different texts")
            return dict(sorted(tasks.items()))

    def tasks_up_to(self, index: int) -> int:
        """How many of the tasks reach up to this one; one more than all for a task that is not listed."""
        return bisect(self._task_indices, index) if index in self.tasks else len(self.tasks) + 1

    @lazy_property
    def _task_indices(self) -> list[int]:
        return list(self.tasks)

    def declared_bounds(self, column: str) -> np.ndarray | None:
        with reading(self.tree.path("meta/stats.json")):
            per_episode = self.optional("meta/episodes_stats.jsonl", lines=True) or []
            everything = [self.optional("meta/stats.json") or {}, *(line["stats"] for line in per_episode)]
            known = [stats[column] for stats in everything if {"min", "max"} <= set(stats.get(column, ()))]
            bounds = np.array([[np.ravel(stats["min"]), np.ravel(stats["max"])] for stats in known], float)
        return np.stack([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)]) if known else None

    def optional(self, name: str, lines: bool = False) -> Any:
        """A JSON or JSON Lines file's content, or None without that file."""
        name = self.tree.spelled(name)
        return self.tree.confined(name).read_json(lines) if name in self.tree else None

    def table(self, name: str) -> Any:
        """A parquet file, but for its statistics."""
        with reading(self.tree.path(name)), open_parquet(self.tree.confined(name)) as file:
            return read_columns(file, [column for column in file.schema_arrow.names if not column.startswith("stats/")])
