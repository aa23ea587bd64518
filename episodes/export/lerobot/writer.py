"""The one writer of LeRobot sets: their data files, their videos and their `meta/` folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ....frames.rates import frame_rate
from ....frames.video_writer import VideoCut, VideoJoiner
from ....support.errors import ConfigError, require
from ....support.json_files import read_json
from ...containers import parquet
from ...files import local_file
from ...formats.lerobot.extension import NOTE_COLUMN, Feature
from ...formats.lerobot.metadata import V2_DATA, V2_VIDEO, V3_DATA, V3_VIDEO
from ..output import Scratch
from .encoding import EpisodeBuffer
from .features import ACTION, INDEX_FEATURES
from .statistics import NAMES, Statistics, Totals, from_json, quantiles_of_files, statistics_of, to_json

VERSIONS = ("v3.0", "v2.1")
INFO_FILE, STATISTICS_FILE = "meta/info.json", "meta/stats.json"

_DATA = "data"
_FILES_PER_CHUNK = 1000
_DATA_FILE_MB, _VIDEO_FILE_MB = 100, 200
_EPISODES_PER_TABLE = 200  # a recorder writes the last table again for each episode
_GROUP_BYTES = 2 << 20  # a reader takes a row group whole, even for one image

# lerobot looks tasks up in a pandas frame whose index is the text.
_TASKS_AS_PANDAS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": pandas_type, "numpy_type": numpy_type, "metadata": None}
        for name, pandas_type, numpy_type in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def new_info(version: str, fps: float, features: dict[str, Any], robot: str | None = None) -> dict[str, Any]:
    """The `meta/info.json` of a set that has no episodes yet, and these declared features."""
    rate, has_video = frame_rate(fps), any(entry["dtype"] == "video" for entry in features.values())
    if version == "v2.1":
        data_path, video_path, files = V2_DATA, V2_VIDEO, {"total_videos": 0, "total_chunks": 0}
    else:
        data_path, video_path = V3_DATA, V3_VIDEO
        files = {"data_files_size_in_mb": _DATA_FILE_MB, "video_files_size_in_mb": _VIDEO_FILE_MB}
    return {
        "codebase_version": version,
        "robot_type": robot,
        "fps": rate.numerator if rate.denominator == 1 else float(rate),
        "total_episodes": 0,
        "total_frames": 0,
        "total_tasks": 0,
        "splits": None,
        "chunks_size": _FILES_PER_CHUNK,
        **files,
        "data_path": data_path,
        "video_path": video_path if has_video else None,
        "features": features,
    }


def shares_videos(version: str, fps: float) -> bool:
    """lerobot rounds the rate down when it encodes part of a shared file again, and then cannot find the frames."""
    return version != "v2.1" and frame_rate(fps).denominator == 1


class DatasetWriter:
    """Adds episodes to the set in `folder`, which `info` describes.

    Args:
        tasks: Those that the list of tasks begins with.
        field_types: The Arrow types of the episodes' own `fields`.
    """

    def __init__(
        self,
        folder: Path,
        features: Sequence[Feature],
        info: dict[str, Any],
        tasks: Sequence[str] = (),
        field_types: Mapping[str, Any] | None = None,
    ) -> None:
        self.episodes = self.steps = 0
        self._folder, self._features, self._info = folder, [*features, *INDEX_FEATURES], info
        self._tasks = {task: number for number, task in enumerate(tasks)}
        self._is_v2 = info["codebase_version"] == "v2.1"
        self._list = _EpisodeLines(folder) if self._is_v2 else _EpisodeTables(folder, field_types or {})
        self._totals: Totals | None = None
        declared = {feature.key: tuple(info["features"][feature.key]["shape"]) for feature in self._features}
        self._statistic_shapes = {f.key: declared[f.key][-1:] for f in self._features if f.storage == "numbers"}
        self._stored = {feature: declared[feature.key] for feature in self._features if feature.storage != "video"}
        self._video_keys = [feature.key for feature in features if feature.storage == "video"]
        self._files = dict.fromkeys([_DATA, *self._video_keys], 0)  # how many each has begun
        self._info_version = local_file(folder / INFO_FILE).fingerprint

    @classmethod
    def resume(cls, folder: Path, features: Sequence[Feature], info: dict[str, Any]) -> "DatasetWriter":
        """A writer that goes on with a v3.0 set, even one that lerobot has added to, or that a kill cut short."""
        info = read_json(folder / INFO_FILE) if (folder / INFO_FILE).exists() else info
        writer = cls(folder, features, info | {"splits": None})
        if (folder / STATISTICS_FILE).exists():
            stored = read_json(folder / STATISTICS_FILE)
            writer._totals = Totals(
                {key: from_json(entry) for key, entry in stored.items()}, stored[ACTION]["count"][0]
            )
            writer._statistic_shapes |= {
                k: s for k, s in writer._totals.shapes.items() if k in writer._statistic_shapes
            }
        writer._list = tables = _EpisodeTables(folder, {})
        tasks, rows = tables.resume(writer._totals.steps if writer._totals else 0)
        writer._tasks = {task: number for number, task in enumerate(tasks)}
        for row in rows:
            if not writer._totals or row["dataset_from_index"] >= writer._totals.steps:
                writer._count(_statistics_in(row), row["length"])
            writer.episodes, writer.steps = row["episode_index"] + 1, row["dataset_to_index"]
            for key in writer._files:
                chunk, file = (row[f"{_column_prefix(key)}/{name}_index"] for name in ("chunk", "file"))
                writer._files[key] = chunk * _FILES_PER_CHUNK + file + 1
        if info["total_episodes"] > writer.episodes:
            raise ConfigError(
                f"{folder} counts {info['total_episodes']} episodes and lists {writer.episodes}: another program is "
                "adding to it, or was stopped while it did; name a new folder"
            )
        return writer

    def is_current(self) -> bool:
        """Whether nobody else has written to the set since this writer did. Every writer begins with a data file."""
        has_grown = self._path(_DATA, self._files[_DATA]).exists()
        return not has_grown and local_file(self._folder / INFO_FILE).fingerprint == self._info_version

    def repair(self, scratch: Scratch) -> None:
        """Finish a save that was cut short after its episode was listed, and undo one that was cut short before."""
        if self.episodes > self._info["total_episodes"]:
            self.publish(scratch, with_quantiles=False)
        for key, number in self._files.items():
            self._path(key, number).unlink(missing_ok=True)
        (self._folder / self._final_file()).unlink(missing_ok=True)

    @contextmanager
    def adding(self, scratch: Scratch) -> Iterator[None]:
        """The block in which to `add`. The files wait in `scratch` until `publish`."""
        with ExitStack() as self._open:
            self._scratch, self._data = scratch, self._open.enter_context(_DataFiles(self._stored))
            self._videos = {key: self._open.enter_context(VideoJoiner(self._info["fps"])) for key in self._video_keys}
            yield

    def add(self, buffer: EpisodeBuffer) -> None:
        length, columns = len(buffer.tasks), buffer.columns | self._indices(buffer.tasks)
        for feature in self._features:
            if feature.parts:
                parts = [columns[key].reshape(length, -1) for key in feature.parts]
                columns[feature.key] = np.concatenate(parts, axis=1, dtype=feature.dtype)
        row = {"episode_index": self.episodes, "tasks": list(dict.fromkeys(buffer.tasks)), "length": length}
        row |= buffer.fields | self._add_rows(columns, length)
        for key, cut in sorted(buffer.videos.items()):
            row |= self._add_video(key, cut, length)
        row[NOTE_COLUMN] = replace(buffer.note, final_file=self._add_final_frames(buffer.final_frames)).to_text()
        statistics = statistics_of(columns, self._statistic_shapes) | dict(sorted(buffer.statistics.items()))
        self._list.add(row, statistics, self._scratch)
        self._count(statistics, length)
        self.episodes, self.steps = self.episodes + 1, self.steps + length

    def publish(self, scratch: Scratch, with_quantiles: bool) -> None:
        """Put the files in place, in an order that leaves a sound set wherever it is cut short.

        The quantiles of numbers take a pass over all rows.
        """
        assert self._totals
        self._list.finish(list(self._tasks), scratch)
        indices = {feature.key for feature in INDEX_FEATURES}  # no policy is normalised by these
        shapes = {key: shape for key, shape in self._statistic_shapes.items() if key not in indices}
        quantiles: Mapping[str, np.ndarray | None] = dict.fromkeys(shapes)
        if with_quantiles:
            scratch.commit()
            files = (self._path(_DATA, number) for number in range(self._files[_DATA]))
            quantiles = quantiles_of_files(files, shapes, self.steps)
        # In v2.1, videos have no quantiles. GR00T N1.5 would take a file with all for its own, and fail on `count`.
        statistics = self._totals.to_json({**dict.fromkeys(self._video_keys if self._is_v2 else ()), **quantiles})
        self._info |= {"total_episodes": self.episodes, "total_frames": self.steps, "total_tasks": len(self._tasks)}
        if self._is_v2:
            chunks = -(-self.episodes // _FILES_PER_CHUNK)
            self._info |= {"total_videos": self.episodes * len(self._video_keys), "total_chunks": chunks}
        splits = self._info["splits"] or {"train": f"0:{self.episodes}"}
        scratch.stage(self._folder / STATISTICS_FILE).write_text(json.dumps(statistics, allow_nan=False))
        scratch.stage(self._folder / INFO_FILE).write_text(json.dumps(self._info | {"splits": splits}, indent=1))
        scratch.commit()
        self._info_version = local_file(self._folder / INFO_FILE).fingerprint

    def _indices(self, tasks: list[str]) -> dict[str, np.ndarray]:
        frames = np.arange(len(tasks))
        return {
            "timestamp": frames / self._info["fps"],
            "frame_index": frames,
            "episode_index": np.full(len(frames), self.episodes),
            "index": self.steps + frames,
            "task_index": np.array([self._tasks.setdefault(task, len(self._tasks)) for task in tasks]),
        }

    def _add_rows(self, columns: Mapping[str, Any], length: int) -> dict[str, Any]:
        if self._is_v2 or not 0 < self._data.nbytes < _DATA_FILE_MB << 20:
            self._data.start(self._next_file(_DATA))
        self._data.append(columns, length)
        return self._place(_DATA) | {"dataset_from_index": self.steps, "dataset_to_index": self.steps + length}

    def _add_video(self, key: str, cut: VideoCut, length: int) -> dict[str, Any]:
        video, fps = self._videos[key], self._info["fps"]
        may_share = shares_videos(self._info["codebase_version"], fps)
        if not (may_share and video.can_append(cut) and video.nbytes < _VIDEO_FILE_MB << 20):
            video.start(self._next_file(key))
        first, (height, width), entry = video.append(cut), cut.format.size, self._info["features"][key]
        if "video.codec" not in (entry.get("info") or {}) | (entry.get("video_info") or {}):
            facts = {"height": height, "width": width, "codec": cut.format.codec, "pix_fmt": cut.format.pixels}
            facts = {f"video.{name}": value for name, value in (facts | {"fps": fps, "channels": 3}).items()}
            entry["info"] = facts | {"has_audio": False} | (entry.get("info") or {})
        seconds = {"from": first / fps, "to": (first + length) / fps}
        return self._place(key) | {f"videos/{key}/{end}_timestamp": value for end, value in seconds.items()}

    def _add_final_frames(self, frames: Mapping[str, Any]) -> str | None:
        if not frames:
            return None
        np.savez_compressed(self._scratch.stage(self._folder / self._final_file()), **frames)
        return self._final_file()

    def _final_file(self) -> str:
        return f"final/chunk-{self.episodes // _FILES_PER_CHUNK:03d}/episode_{self.episodes:06d}.npz"

    def _count(self, statistics: Mapping[str, Statistics], steps: int) -> None:
        if self._totals:
            self._totals.add(statistics, steps)
        else:
            self._totals = Totals(statistics, steps)

    def _next_file(self, key: str) -> Path:
        self._files[key] += 1
        return self._scratch.stage(self._path(key, self._files[key] - 1))

    def _path(self, key: str, number: int) -> Path:
        chunk, file = divmod(number, _FILES_PER_CHUNK)
        data, video = (V2_DATA, V2_VIDEO) if self._is_v2 else (V3_DATA, V3_VIDEO)
        places = {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": number}
        return self._folder / (data if key == _DATA else video).format(video_key=key, **places)

    def _place(self, key: str) -> dict[str, Any]:
        chunk, file = divmod(self._files[key] - 1, _FILES_PER_CHUNK)
        return (
            {}
            if self._is_v2
            else {f"{_column_prefix(key)}/chunk_index": chunk, f"{_column_prefix(key)}/file_index": file}
        )


class _EpisodeLines:
    """The episodes and tasks of a v2.1 set, with a line of JSON for each."""

    def __init__(self, folder: Path) -> None:
        self._meta = folder / "meta"

    def add(self, row: Mapping[str, Any], statistics: Mapping[str, Statistics], scratch: Scratch) -> None:
        entries = {key: to_json(values, row["length"]) for key, values in statistics.items()}
        for key, entry in entries.items():
            if "image" in key:  # lerobot 0.3 insists on three channels, even for depth
                entry |= {name: (entry[name] * 3)[:3] for name in NAMES}
        listed = {name: value for name, value in row.items() if not name.startswith(("dataset_", "videos/"))}
        self._append("episodes", [listed])
        self._append("episodes_stats", [{"episode_index": row["episode_index"], "stats": entries}])

    def finish(self, tasks: list[str], scratch: Scratch) -> None:
        self._append("tasks", [{"task_index": number, "task": task} for number, task in enumerate(tasks)])

    def _append(self, name: str, lines: list[dict[str, Any]]) -> None:
        with (self._meta / f"{name}.jsonl").open("a", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(line)}\n" for line in lines)


class _EpisodeTables:
    """The episodes and tasks of a v3.0 set, as tables that say where in the shared files each episode lies."""

    def __init__(self, folder: Path, field_types: Mapping[str, Any]) -> None:
        self._meta, self._field_types = folder / "meta", field_types
        self._schema: Any = None  # that of the first table, since lerobot refuses columns that this one lacks
        self._row_type: Any = None  # of its columns but for the statistics
        self._number = 0  # of the last table
        self._saved: list[Any] = []  # what its file holds
        self._rows: list[dict[str, Any]] = []  # what is still to be added to it
        self._statistics: list[Mapping[str, Statistics]] = []  # of those rows
        self._saved_tasks: list[str] = []

    def resume(self, counted_steps: int) -> tuple[list[str], list[dict[str, Any]]]:
        """Go on with the set on disk. It gives the tasks, and the rows from the last that was counted on."""
        if (path := self._meta / "tasks.parquet").exists():
            self._saved_tasks = _read_table(path).drop_columns("task_index").column(0).to_pylist()
        if not (paths := sorted(self._meta.glob("episodes/chunk-*/file-*.parquet"))):
            return self._saved_tasks, []
        with parquet.open_parquet(local_file(paths[0])) as first:
            self._schema = first.schema_arrow.remove_metadata()
        last = _read_table(paths[-1])
        chunk, file = (int(name.partition("-")[2]) for name in (paths[-1].parent.name, paths[-1].stem))
        self._number = chunk * _FILES_PER_CHUNK + file
        if last.schema.equals(self._schema):
            self._saved = [last]
        else:
            self._number += 1
        counted = np.count_nonzero(parquet.as_array(last["dataset_to_index"]) <= counted_steps)  # type: ignore[operator]
        return self._saved_tasks, last.slice(max(0, counted - 1)).to_pylist()

    def add(self, row: Mapping[str, Any], statistics: Mapping[str, Statistics], scratch: Scratch) -> None:
        if sum(map(len, self._saved)) + len(self._rows) >= _EPISODES_PER_TABLE:
            self._write_rows(scratch)
            self._number, self._saved = self._number + 1, []
        chunk, file = divmod(self._number, _FILES_PER_CHUNK)
        self._rows.append({**row, "meta/episodes/chunk_index": chunk, "meta/episodes/file_index": file})
        self._statistics.append(statistics)

    def finish(self, tasks: list[str], scratch: Scratch) -> None:
        if tasks != self._saved_tasks:
            columns, pandas = {"task_index": range(len(tasks)), "task": tasks}, json.dumps(_TASKS_AS_PANDAS_INDEX)
            table = require("pyarrow", "lerobot").table(columns, metadata={"pandas": pandas})
            _write_table(scratch.stage(self._meta / "tasks.parquet"), table)
            self._saved_tasks = tasks
        self._write_rows(scratch)

    def _write_rows(self, scratch: Scratch) -> None:
        if not self._rows:
            return
        arrow = require("pyarrow", "lerobot")
        if self._row_type is None:
            known = {field.name: field.type for field in self._schema or ()} | dict(self._field_types)
            first = arrow.array([{name: value for name, value in self._rows[0].items() if name not in known}]).type
            found = {field.name: field.type for field in first} | known
            self._row_type = arrow.struct({name: found[name] for name in (*self._rows[0], *self._field_types)})
        rows = arrow.array(self._rows, self._row_type)
        columns = {field.name: rows.field(field.name) for field in self._row_type}
        counts = _nested(_flat(np.array([row["length"] for row in self._rows], np.int64)), (1,))
        for key in self._statistics[0]:
            values = np.stack([statistics[key] for statistics in self._statistics], axis=1)
            lists = _nested(_flat(values), values.shape[2:])  # one statistic after the other
            columns |= {f"stats/{key}/{name}": lists.slice(n * len(rows), len(rows)) for n, name in enumerate(NAMES)}
            columns[f"stats/{key}/count"] = counts
        if self._schema is None:
            self._schema = arrow.table(columns).schema
        new = arrow.table([columns[name] for name in self._schema.names], schema=self._schema)
        self._saved, self._rows, self._statistics = [arrow.concat_tables([*self._saved, new]).combine_chunks()], [], []
        name = "episodes/chunk-{:03d}/file-{:03d}.parquet".format(*divmod(self._number, _FILES_PER_CHUNK))
        _write_table(scratch.stage(self._meta / name), self._saved[0])


class _DataFiles:
    """Writes rows into one Parquet file after the other. `shapes` has the declared shape of each feature."""

    def __init__(self, shapes: Mapping[Feature, tuple[int, ...]]) -> None:
        self.nbytes = 0  # of the open file, before compression
        self._shapes = shapes
        self._writer: Any = None
        self._blocks: list[dict[str, Any]] = []
        self._flushed_bytes = 0

    def start(self, path: Path) -> None:
        """Finish the open file, and begin another."""
        self.__exit__(None)
        self._path, self.nbytes, self._flushed_bytes = path, 0, 0

    def append(self, columns: Mapping[str, Any], steps: int) -> None:
        nbytes = sum(getattr(column, "nbytes", 0) for column in columns.values())
        at_once = max(1, steps * _GROUP_BYTES // nbytes)
        for start in range(0, steps, at_once):
            self._blocks.append({key: column[start : start + at_once] for key, column in columns.items()})
            self.nbytes += nbytes * min(at_once, steps - start) // steps
            if self.nbytes - self._flushed_bytes >= _GROUP_BYTES / 2:
                self._flush()

    def __enter__(self) -> "_DataFiles":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: Any) -> None:
        try:
            if self._blocks and not error:
                self._flush()
        finally:
            writer, self._writer = self._writer, None
            if writer:
                writer.close()

    def _flush(self) -> None:
        blocks, self._blocks, self._flushed_bytes = self._blocks, [], self.nbytes
        arrays = {f.key: _array(f, shape, [block[f.key] for block in blocks]) for f, shape in self._shapes.items()}
        images = {feature.key: {"_type": "Image"} for feature in self._shapes if feature.storage == "image"}
        # For a v2.1 set, this is how Hugging Face's `datasets` learns which columns to decode.
        metadata = {"huggingface": json.dumps({"info": {"features": images}})}
        arrow = require("pyarrow", "lerobot")
        fields = [arrow.field(f.key, arrays[f.key].type, metadata=_matrix_mark(f, s)) for f, s in self._shapes.items()]
        table = arrow.table(arrays, arrow.schema(fields, metadata))
        self._writer = self._writer or require("pyarrow.parquet", "lerobot").ParquetWriter(
            self._path, table.schema, use_dictionary=False, write_statistics=[f.key for f in INDEX_FEATURES]
        )
        self._writer.write_table(table)


def _array(feature: Feature, shape: tuple[int, ...], blocks: list[Any]) -> Any:
    """Blocks of rows as one Arrow array, of the type that lerobot expects."""
    arrow = require("pyarrow", "lerobot")
    if feature.storage == "verbatim":
        return arrow.concat_arrays([chunk for block in blocks for chunk in block.chunks])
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
    array = _flat(flat)
    if len(shape) == 1:
        return array if shape == (1,) else arrow.FixedSizeListArray.from_arrays(array, shape[0])
    return _nested(array, shape)


def _nested(array: Any, shape: tuple[int, ...]) -> Any:
    """A flat Arrow array as lists of lists, of this shape in each row."""
    for size in reversed(shape):
        offsets = _flat(np.arange(0, len(array) + 1, size, dtype=np.int32))
        array = require("pyarrow", "lerobot").ListArray.from_arrays(offsets, array)
    return array


def _flat(values: np.ndarray) -> Any:
    """As `pyarrow.array`, which looks for pandas at every call."""
    arrow, values = require("pyarrow", "lerobot"), np.ascontiguousarray(values).ravel()
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    return arrow.Array.from_buffers(arrow.from_numpy_dtype(values.dtype), len(values), [None, arrow.py_buffer(data)])


def _matrix_mark(feature: Feature, shape: tuple[int, ...]) -> dict[str, str] | None:
    """What makes a column an array type of Hugging Face's `datasets`. lerobot's tools fail on bare nested lists."""
    if len(shape) < 2 or "numbers" not in feature.storage:
        return None
    return {
        "ARROW:extension:name": f"datasets.features.features.Array{len(shape)}DExtensionType",
        "ARROW:extension:metadata": json.dumps([shape, feature.dtype]),
    }


def _statistics_in(row: Mapping[str, Any]) -> dict[str, Statistics]:
    """Those in a row of a v3.0 table, by feature key."""
    entries: dict[str, dict[str, Any]] = {}
    for column, value in row.items():
        if column.startswith("stats/"):
            key, _, name = column.removeprefix("stats/").rpartition("/")
            entries.setdefault(key, {})[name] = value
    return {key: from_json(entry) for key, entry in entries.items()}


def _read_table(path: Path) -> Any:
    with parquet.open_parquet(local_file(path)) as file:
        return file.read(use_threads=False)


def _write_table(path: Path, table: Any) -> None:
    require("pyarrow.parquet", "lerobot").write_table(table, path, use_dictionary=False, write_statistics=False)


def _column_prefix(key: str) -> str:
    return key if key == _DATA else f"videos/{key}"
