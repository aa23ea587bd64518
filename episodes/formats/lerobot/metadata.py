"""What the `meta/` folder says of the whole set: features, paths, splits, tasks and statistics."""

import posixpath
import re
from bisect import bisect
from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np

from ....support.errors import DatasetError
from ....support.lazy import lazy_property
from ...containers.parquet import open_parquet, read_columns
from ...files import FileTree, natural_order, preload, reading

V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_PLACEHOLDER = re.compile(r"\{(\w+)(:0?\d?d)?\}")
_NUMBERED_EPISODE = re.compile(r"(?:^|/)(?:episode\D?)?(\d+)\.\w+$", re.IGNORECASE)
_MOST_PRELOADED = 32
_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi", ".webm")


class Metadata:
    """`meta/info.json`, GR00T's `meta/modality.json`, and the tasks."""

    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        if not tree.storage.is_local:
            needed = (name for name in tree.files if name.startswith("meta/") and "stats" not in name)
            preload(map(tree.file, islice(needed, _MOST_PRELOADED)))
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


class PathTemplate:
    """A template whose placeholders are known by their meaning, since writers name them in many ways."""

    def __init__(self, tree: FileTree, template: str) -> None:
        self._tree = tree
        template = posixpath.normpath(template.replace("\\", "/"))
        if template.startswith(("/", "../")):
            raise DatasetError(f"{tree.root}: its metadata names {template!r}, which leads outside the recording")
        literals, names, widths = (_PLACEHOLDER.split(template)[start::3] for start in range(3))
        fields = [_field(name, width or "") for name, width in zip(names, widths, strict=True)]
        escaped = [literal.replace("{", "{{").replace("}", "}}") for literal in literals]
        self._pattern = "".join(literal + field for literal, field in zip(escaped, [*fields, ""], strict=True))
        self.names_episodes = any(field.startswith("{episode") for field in fields)
        self._top_folder = template.partition("/")[0].lower() + "/"

    def fill(self, episode: int, chunk: int, file: int, key: str = "") -> str:
        return self._tree.spelled(self._pattern.format(episode=episode, chunk=chunk, file=file, key=key))

    def of_episode(self, episode: int, chunk: int, key: str = "") -> str:
        """The file of a set with one file an episode: where the template says, or else the only one that it can be."""
        name = self.fill(episode, chunk, episode, key)
        if name in self._tree:
            return name
        found = _of_kind(self.by_episode.get(episode, []), key)
        return found[0] if len(found) == 1 else name

    def all_files(self, key: str, is_only_camera: bool) -> list[str]:
        """The data files, or a camera's videos, whatever they are called."""
        inside = [name for name in self._tree.files if name.lower().startswith(self._top_folder)]
        videos = [name for name in inside if name.lower().endswith(_VIDEO_SUFFIXES)] if key and is_only_camera else []
        return sorted(_of_kind(inside, key) or videos, key=natural_order)

    @lazy_property
    def by_episode(self) -> dict[int, list[str]]:
        """The files under the template's top folder, by the episode number in their name."""
        files = defaultdict(list)
        for name in self._tree.files:
            if name.lower().startswith(self._top_folder) and (match := _NUMBERED_EPISODE.search(name)):
                files[int(match[1])].append(name)
        return files


def is_of_camera(path: str, key: str) -> bool:
    """Whether a path has a folder named for this camera."""
    return not {key.lower(), key.lower().rpartition(".")[2]}.isdisjoint(path.lower().split("/"))


def _of_kind(files: list[str], key: str) -> list[str]:
    if key:
        return [file for file in files if file.lower().endswith(_VIDEO_SUFFIXES) and is_of_camera(file, key)]
    return [file for file in files if file.lower().endswith(".parquet")]


def _field(name: str, width: str) -> str:
    if any(word in name for word in ("key", "cam", "name")):
        return "{key}"
    if "chunk" in name:
        return f"{{chunk{width}}}"
    return f"{{file{width}}}" if "file" in name else f"{{episode{width}}}"
