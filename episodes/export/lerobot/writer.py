"""The one writer of LeRobot sets: their data files, their videos and their `meta/` folder."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ....frames.rates import frame_rate
from ....frames.video_writer import VideoCut, VideoJoiner
from ....support.errors import require
from ....support.files import atomic_path, write_text
from ....support.json_files import read_json, write_json
from ....support.moments import Moments
from ...containers import parquet
from ...files import local_file
from ...formats.lerobot.extension import NOTE_COLUMN, Extension, Feature
from ...formats.lerobot.metadata import V2_DATA, V2_VIDEO, V3_DATA, V3_VIDEO
from .encoding import EpisodeBuffer, Spool
from .features import INDEX_COLUMNS, declared_features, stored_shape
from .statistics import Statistics, from_json, has_quantiles, moments_of, quantiles, quantiles_of_files, to_json

_FILES_PER_CHUNK = 1000
_EPISODES_PER_TABLE = 200  # a recorder writes the last table again for each episode
# lerobot looks tasks up in a pandas frame whose index is the text.
_TASKS_AS_PANDAS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": pandas_type, "numpy_type": numpy_type, "metadata": None}
        for name, pandas_type, numpy_type in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}
_GROUP_BYTES = 2 << 20  # a reader takes a row group whole, even for one image
INFO_FILE, STATISTICS_FILE = "meta/info.json", "meta/stats.json"
_DATA = "data"
_DATA_FILE_MB, _VIDEO_FILE_MB = 100, 200


class EpisodeWriterV2:
    """A v2.1 set has a line of JSON for each episode, and files of its own."""

    version = "v2.1"
    data_path = V2_DATA
    video_path = V2_VIDEO
    shares_files = False

    def __init__(self, folder: Path) -> None:
        self._meta = folder / "meta"

    def add(self, row: Mapping[str, Any], statistics: Mapping[str, Statistics]) -> None:
        # lerobot 0.3 insists on three channels, even for depth.
        statistics = {
            key: _in_three_channels(values) if "image" in key else values for key, values in statistics.items()
        }
        lines = {
            "episodes": {name: row[name] for name in ("episode_index", "tasks", "length", NOTE_COLUMN)},
            "episodes_stats": {"episode_index": row["episode_index"], "stats": statistics},
        }
        for name, line in lines.items():
            with (self._meta / f"{name}.jsonl").open("a", encoding="utf-8") as file:
                file.write(f"{json.dumps(line)}\n")

    def finish(self, tasks: list[str]) -> None:
        lines = (json.dumps({"task_index": number, "task": task}) for number, task in enumerate(tasks))
        write_text(self._meta / "tasks.jsonl", "".join(f"{line}\n" for line in lines))


class EpisodeWriterV3:
    """A v3.0 set has tables that say where in the shared files each episode lies."""

    version = "v3.0"
    data_path = V3_DATA
    video_path = V3_VIDEO
    shares_files = True

    def __init__(self, folder: Path) -> None:
        self._meta = folder / "meta"
        self._rows: list[dict[str, Any]] = []  # of the last table, and not yet in its file
        self._table: Any = None  # what that file holds
        self._saved_tasks: list[str] = []

    def add(self, row: Mapping[str, Any], statistics: Mapping[str, Statistics]) -> None:
        if row["episode_index"] % _EPISODES_PER_TABLE == 0:
            self._write_rows()
            self._table = None
        chunk, file = divmod(row["episode_index"] // _EPISODES_PER_TABLE, _FILES_PER_CHUNK)
        flat = {f"stats/{key}/{name}": value for key, values in statistics.items() for name, value in values.items()}
        self._rows.append({**row, **flat, "meta/episodes/chunk_index": chunk, "meta/episodes/file_index": file})

    def finish(self, tasks: list[str]) -> None:
        if tasks != self._saved_tasks:
            columns = {"task_index": range(len(tasks)), "task": tasks}
            table = require("pyarrow", "lerobot").table(
                columns, metadata={"pandas": json.dumps(_TASKS_AS_PANDAS_INDEX)}
            )
            _write_table(self._meta / "tasks.parquet", table)
        self._write_rows()

    def resume(self, counted: int) -> tuple[list[str], list[dict[str, Any]]]:
        """Go on with the set on disk. It gives the tasks, and the rows from the last of `counted` episodes on."""
        if (path := self._meta / "tasks.parquet").exists():
            self._saved_tasks = _read_table(path)["task"].to_pylist()
        number, first = divmod(max(0, counted - 1), _EPISODES_PER_TABLE)
        rows: list[dict[str, Any]] = []
        while (path := self._table_path(number)).exists():
            self._table = _read_table(path)
            rows += self._table.slice(first).to_pylist()
            number, first = number + 1, 0
        return self._saved_tasks, rows

    def _write_rows(self) -> None:
        if self._rows:
            arrow, number = require("pyarrow", "lerobot"), self._rows[0]["episode_index"] // _EPISODES_PER_TABLE
            new = arrow.Table.from_pylist(self._rows, None if self._table is None else self._table.schema)
            self._table, self._rows = new if self._table is None else arrow.concat_tables([self._table, new]), []
            _write_table(self._table_path(number), self._table)

    def _table_path(self, number: int) -> Path:
        return self._meta / "episodes/chunk-{:03d}/file-{:03d}.parquet".format(*divmod(number, _FILES_PER_CHUNK))


class DatasetWriter:
    """Adds episodes inside a `with` block. Their files are whole after it, and `publish` then lists them."""

    def __init__(
        self, folder: Path, extension: Extension, fps: float, episode_writer: EpisodeWriterV2 | EpisodeWriterV3
    ) -> None:
        self.episodes = self.steps = 0
        self._folder, self._extension, self._episode_writer = folder, extension, episode_writer
        self._fps = float(frame_rate(fps))
        self._tasks: dict[str, int] = {}
        self._moments: dict[str, Moments] = {}
        self._video_info: dict[str, dict[str, Any]] = {}
        self._open = ExitStack()
        self._data = self._open.enter_context(DataFileWriter(extension.features))
        videos = [feature.key for feature in extension.features if feature.storage == "video"]
        self._videos = {key: self._open.enter_context(VideoJoiner(fps)) for key in videos}
        self._files = dict.fromkeys([_DATA, *videos], 0)  # how many each has begun

    @classmethod
    def resume(cls, folder: Path, extension: Extension, fps: float) -> "DatasetWriter":
        """A writer that goes on with a v3.0 set, even one whose last `publish` was cut short."""
        writer = cls(folder, extension, fps, episode_writer := EpisodeWriterV3(folder))
        info, statistics = (read_json(p) if p.exists() else {} for p in (folder / INFO_FILE, folder / STATISTICS_FILE))
        writer._moments = {key: from_json(values) for key, values in statistics.items()}
        writer._video_info = {key: entry.get("info", {}) for key, entry in info.get("features", {}).items()}
        tasks, rows = episode_writer.resume(info.get("total_episodes", 0))
        writer._tasks = {task: number for number, task in enumerate(tasks)}
        counted_steps = max((moments.steps for moments in writer._moments.values()), default=0)
        for row in rows:
            if row["dataset_from_index"] >= counted_steps:
                writer._count({key: from_json(values) for key, values in _statistics_in(row).items()})
            writer.episodes, writer.steps = row["episode_index"] + 1, row["dataset_to_index"]
            for key in writer._files:
                prefix = _column_prefix(key)
                writer._files[key] = row[f"{prefix}/chunk_index"] * _FILES_PER_CHUNK + row[f"{prefix}/file_index"] + 1
        return writer

    def add(self, buffer: EpisodeBuffer) -> None:
        length, tasks = len(buffer.tasks), list(dict.fromkeys(buffer.tasks))
        for task in tasks:
            self._tasks.setdefault(task, len(self._tasks))
        for feature in self._extension.features:
            if feature.parts:
                parts = [buffer.columns[key].reshape(length, -1) for key in feature.parts]
                buffer.columns[feature.key] = np.concatenate(parts, axis=1, dtype=feature.dtype)
        row = {"episode_index": self.episodes, "tasks": tasks, "length": length, **self._add_rows(buffer)}
        for key, cut in sorted(buffer.videos.items()):
            row |= self._add_video(key, cut, length)
        row[NOTE_COLUMN] = replace(buffer.note, final_file=self._add_final_frames(buffer.final_frames)).to_text()
        numbers = {
            feature.key: buffer.columns[feature.key].reshape(length, *stored_shape(feature))
            for feature in self._extension.features
            if has_quantiles(feature)
        }
        moments = {key: moments_of(values) for key, values in numbers.items()} | dict(sorted(buffer.moments.items()))
        statistics = {key: to_json(values) for key, values in moments.items()}
        self._episode_writer.add(row, statistics | {key: statistics[key] | quantiles(numbers[key]) for key in numbers})
        self._count(moments)
        self.episodes, self.steps = self.episodes + 1, self.steps + length

    def publish(
        self, with_quantiles: bool, robot: str | None = None, splits: Mapping[str, range] | None = None
    ) -> None:
        """Write the metadata, in an order that leaves a sound set wherever it is cut short. Quantiles read all rows."""
        self._episode_writer.finish(list(self._tasks))
        statistics = {key: to_json(moments) for key, moments in self._moments.items()}
        if with_quantiles:
            files = (self._path(_DATA, number) for number in range(self._files[_DATA]))
            for key, values in quantiles_of_files(files, self._extension.features, self.steps).items():
                statistics[key] |= values
        write_json(self._folder / STATISTICS_FILE, statistics)
        write_json(self._folder / INFO_FILE, self._info(robot, splits or {"train": range(self.episodes)}))

    def __enter__(self) -> "DatasetWriter":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)

    def _add_rows(self, buffer: EpisodeBuffer) -> dict[str, Any]:
        if not (self._episode_writer.shares_files and 0 < self._data.nbytes < _DATA_FILE_MB << 20):
            self._data.start(self._next_path(_DATA))
        frames = np.arange(len(buffer.tasks))
        indices = {
            "timestamp": frames / self._fps,
            "frame_index": frames,
            "episode_index": np.full(len(frames), self.episodes),
            "index": self.steps + frames,
            "task_index": np.array([self._tasks[task] for task in buffer.tasks]),
        }
        self._data.append(buffer.columns | indices, len(frames))
        return self._place(_DATA) | {"dataset_from_index": self.steps, "dataset_to_index": self.steps + len(frames)}

    def _add_video(self, key: str, cut: VideoCut, length: int) -> dict[str, Any]:
        video = self._videos[key]
        if not (self._episode_writer.shares_files and video.can_append(cut) and video.nbytes < _VIDEO_FILE_MB << 20):
            video.start(self._next_path(key))
        first, (height, width) = video.append(cut), cut.format.size
        facts = {"height": height, "width": width, "codec": cut.format.codec, "pix_fmt": cut.format.pixels}
        facts |= {"fps": _plain_number(self._fps), "channels": 3, "is_depth_map": False}
        self._video_info[key] = {f"video.{name}": value for name, value in facts.items()} | {"has_audio": False}
        seconds = {"from": first / self._fps, "to": (first + length) / self._fps}
        return self._place(key) | {f"videos/{key}/{end}_timestamp": value for end, value in seconds.items()}

    def _add_final_frames(self, frames: Mapping[str, Any]) -> str | None:
        if not frames:
            return None
        name = f"final/chunk-{self.episodes // _FILES_PER_CHUNK:03d}/episode_{self.episodes:06d}.npz"
        with atomic_path(self._folder / name) as draft:
            np.savez_compressed(draft, **frames)
        return name

    def _count(self, moments: Mapping[str, Moments]) -> None:
        self._moments = {key: values.merged(self._moments.get(key)) for key, values in moments.items()}

    def _next_path(self, key: str) -> Path:
        self._files[key] += 1
        return self._path(key, self._files[key] - 1)

    def _path(self, key: str, number: int) -> Path:
        chunk, file = divmod(number, _FILES_PER_CHUNK)
        template = self._episode_writer.data_path if key == _DATA else self._episode_writer.video_path
        places = {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": number}
        return self._folder / template.format(video_key=key, **places)

    def _place(self, key: str) -> dict[str, Any]:
        chunk, file = divmod(self._files[key] - 1, _FILES_PER_CHUNK)
        return {f"{_column_prefix(key)}/chunk_index": chunk, f"{_column_prefix(key)}/file_index": file}

    def _info(self, robot: str | None, splits: Mapping[str, range]) -> dict[str, Any]:
        if self._episode_writer.shares_files:
            files = {"data_files_size_in_mb": _DATA_FILE_MB, "video_files_size_in_mb": _VIDEO_FILE_MB}
        else:
            files = {
                "total_videos": self.episodes * len(self._videos),
                "total_chunks": -(-self.episodes // _FILES_PER_CHUNK),
            }
        return {
            "codebase_version": self._episode_writer.version,
            "robot_type": robot,
            "fps": _plain_number(self._fps),
            "total_episodes": self.episodes,
            "total_frames": self.steps,
            "total_tasks": len(self._tasks),
            "splits": {name: f"{span.start}:{span.stop}" for name, span in splits.items()},
            "chunks_size": _FILES_PER_CHUNK,
            **files,
            "data_path": self._episode_writer.data_path,
            "video_path": self._episode_writer.video_path if self._videos else None,
            "features": declared_features(self._extension, self._video_info),
        }


class DataFileWriter:
    """Writes one file after the other. Each appears, whole, when the next starts or the `with` block ends."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.nbytes = 0  # of the open file, before compression
        self._features = [feature for feature in features if feature.storage != "video"]
        self._features += [Feature(key, "label", key, (), dtype) for key, dtype in INDEX_COLUMNS.items()]
        self._open = ExitStack()
        self._writer: Any = None
        self._blocks: list[dict[str, Any]] = []
        self._flushed_bytes = 0

    def start(self, path: Path) -> None:
        """Finish the open file, and begin another."""
        self._open.close()
        self._draft = self._open.enter_context(atomic_path(path))
        self._open.push(self._finish)
        self.nbytes = self._flushed_bytes = 0

    def append(self, columns: Mapping[str, Any], steps: int) -> None:
        nbytes = sum(column.nbytes for column in columns.values() if isinstance(column, np.ndarray | Spool))
        at_once = max(1, steps * _GROUP_BYTES // nbytes)
        for start in range(0, steps, at_once):
            self._blocks.append({key: column[start : start + at_once] for key, column in columns.items()})
            self.nbytes += nbytes * min(at_once, steps - start) // steps
            if self.nbytes - self._flushed_bytes >= _GROUP_BYTES / 2:
                self._flush()

    def __enter__(self) -> "DataFileWriter":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)

    def _flush(self) -> None:
        blocks, self._blocks, self._flushed_bytes = self._blocks, [], self.nbytes
        arrays = {feature.key: _array(feature, [block[feature.key] for block in blocks]) for feature in self._features}
        images = {feature.key: {"_type": "Image"} for feature in self._features if feature.storage == "image"}
        # For a v2.1 set, this is how Hugging Face's `datasets` learns which columns to decode.
        metadata = {"huggingface": json.dumps({"info": {"features": images}})}
        table = require("pyarrow", "lerobot").table(arrays, metadata=metadata)
        self._writer = self._writer or require("pyarrow.parquet", "lerobot").ParquetWriter(
            self._draft, table.schema, use_dictionary=False, write_statistics=list(INDEX_COLUMNS)
        )
        self._writer.write_table(table)

    def _finish(self, error: type[BaseException] | None, *_: Any) -> None:
        try:
            if self._blocks and not error:
                self._flush()
        finally:
            writer, self._writer = self._writer, None
            if writer:
                writer.close()


def _statistics_in(row: Mapping[str, Any]) -> dict[str, Statistics]:
    """The statistics in a row of a v3.0 table, by feature key."""
    statistics: dict[str, Statistics] = {}
    for column, value in row.items():
        if column.startswith("stats/"):
            _, key, name = column.split("/")
            statistics.setdefault(key, {})[name] = value
    return statistics


def _in_three_channels(statistics: Statistics) -> Statistics:
    return {name: value if name == "count" else (value * 3)[:3] for name, value in statistics.items()}


def _read_table(path: Path) -> Any:
    with parquet.open_parquet(local_file(path)) as file:
        return file.read(use_threads=False)


def _write_table(path: Path, table: Any) -> None:
    with atomic_path(path) as draft:
        require("pyarrow.parquet", "lerobot").write_table(table, draft, use_dictionary=False, write_statistics=False)


def _array(feature: Feature, blocks: list[Any]) -> Any:
    """Blocks of rows as one Arrow array, of the type that lerobot expects."""
    arrow, shape = require("pyarrow", "lerobot"), stored_shape(feature)
    if feature.storage == "numbers":
        flat = np.concatenate([block.ravel() for block in blocks], dtype=feature.dtype)
    else:
        rows = [row for block in blocks for row in block]
        if feature.storage == "text":
            return arrow.array(rows, arrow.string())
        if feature.storage == "image":
            fields = arrow.array(rows, arrow.binary()), arrow.nulls(len(rows), arrow.string())
            return arrow.StructArray.from_arrays(fields, ["bytes", "path"])
        flat = np.frombuffer(b"".join(rows), feature.dtype)
    array = arrow.array(flat)
    for size in reversed(shape) if shape != (1,) else ():
        array = arrow.FixedSizeListArray.from_arrays(array, size)
    return array


def _column_prefix(key: str) -> str:
    return key if key == _DATA else f"videos/{key}"


def _plain_number(value: float) -> float:
    return int(value) if value.is_integer() else value
