"""The one writer of LeRobot sets."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ....frames.rates import frame_rate
from ....frames.video_copy import VideoCut, VideoJoiner
from ....support.files import atomic_path
from ....support.json_files import read_json, write_json
from ...formats.lerobot.extension import NOTE_COLUMN, Additions
from .catalogues import FILES_A_FOLDER, CatalogueV2, CatalogueV3, statistics_in
from .data_files import DataFileWriter
from .drafts import EpisodeDraft
from .features import declared_features, stored_shape
from .statistics import Moments, has_quantiles, quantiles, quantiles_of_files

INFO_FILE, STATISTICS_FILE = "meta/info.json", "meta/stats.json"
_DATA = "data"
_DATA_FILE_MB, _VIDEO_FILE_MB = 100, 200


class SetWriter:
    """Adds episodes inside a `with` block. Their files are whole after it, and `publish` then lists them."""

    def __init__(self, folder: Path, additions: Additions, fps: float, catalogue: CatalogueV2 | CatalogueV3) -> None:
        self.episodes = self.steps = 0
        self._folder, self._additions, self._catalogue = folder, additions, catalogue
        self._fps = float(frame_rate(fps))
        self._tasks: dict[str, int] = {}
        self._moments: dict[str, Moments] = {}
        self._video_info: dict[str, dict[str, Any]] = {}
        self._open = ExitStack()
        self._data = self._open.enter_context(DataFileWriter(additions.features))
        videos = [feature.key for feature in additions.features if feature.storage == "video"]
        self._videos = {key: self._open.enter_context(VideoJoiner(fps)) for key in videos}
        self._files = dict.fromkeys([_DATA, *videos], 0)  # how many each has begun

    @classmethod
    def resume(cls, folder: Path, additions: Additions, fps: float) -> "SetWriter":
        """A writer that goes on with a v3.0 set, even one whose last `publish` was cut short."""
        writer = cls(folder, additions, fps, catalogue := CatalogueV3(folder))
        info, statistics = (read_json(p) if p.exists() else {} for p in (folder / INFO_FILE, folder / STATISTICS_FILE))
        writer._moments = {key: Moments.from_json(values) for key, values in statistics.items()}
        writer._video_info = {key: entry.get("info", {}) for key, entry in info.get("features", {}).items()}
        tasks, rows = catalogue.resume(info.get("total_episodes", 0))
        writer._tasks = {task: number for number, task in enumerate(tasks)}
        counted_steps = max((moments.steps for moments in writer._moments.values()), default=0)
        for row in rows:
            if row["dataset_from_index"] >= counted_steps:
                writer._count({key: Moments.from_json(values) for key, values in statistics_in(row).items()})
            writer.episodes, writer.steps = row["episode_index"] + 1, row["dataset_to_index"]
            for key in writer._files:
                prefix = _column_prefix(key)
                writer._files[key] = row[f"{prefix}/chunk_index"] * FILES_A_FOLDER + row[f"{prefix}/file_index"] + 1
        return writer

    def add(self, draft: EpisodeDraft) -> None:
        length, tasks = len(draft.tasks), list(dict.fromkeys(draft.tasks))
        for task in tasks:
            self._tasks.setdefault(task, len(self._tasks))
        row = {"episode_index": self.episodes, "tasks": tasks, "length": length, **self._add_rows(draft)}
        for key, cut in sorted(draft.videos.items()):
            row |= self._add_video(key, cut, length)
        row[NOTE_COLUMN] = replace(draft.note, final_file=self._add_final_frames(draft.final_frames)).to_text()
        numbers = {
            feature.key: draft.columns[feature.key].reshape(length, *stored_shape(feature))
            for feature in self._additions.features
            if has_quantiles(feature)
        }
        moments = {key: Moments.of(values) for key, values in numbers.items()} | dict(sorted(draft.moments.items()))
        statistics = {key: values.to_json() for key, values in moments.items()}
        self._catalogue.add(row, statistics | {key: statistics[key] | quantiles(numbers[key]) for key in numbers})
        self._count(moments)
        self.episodes, self.steps = self.episodes + 1, self.steps + length

    def publish(
        self, with_quantiles: bool, robot: str | None = None, splits: Mapping[str, range] | None = None
    ) -> None:
        """Write the metadata, in an order that leaves a sound set wherever it is cut short. Quantiles read all rows."""
        self._catalogue.finish(list(self._tasks))
        statistics = {key: moments.to_json() for key, moments in self._moments.items()}
        if with_quantiles:
            files = (self._path(_DATA, number) for number in range(self._files[_DATA]))
            for key, values in quantiles_of_files(files, self._additions.features, self.steps).items():
                statistics[key] |= values
        write_json(self._folder / STATISTICS_FILE, statistics)
        write_json(self._folder / INFO_FILE, self._info(robot, splits or {"train": range(self.episodes)}))

    def __enter__(self) -> "SetWriter":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)

    def _add_rows(self, draft: EpisodeDraft) -> dict[str, Any]:
        if not (self._catalogue.shares_files and 0 < self._data.nbytes < _DATA_FILE_MB << 20):
            self._data.start(self._next_path(_DATA))
        frames = np.arange(len(draft.tasks))
        bookkeeping = {
            "timestamp": frames / self._fps,
            "frame_index": frames,
            "episode_index": np.full(len(frames), self.episodes),
            "index": self.steps + frames,
            "task_index": np.array([self._tasks[task] for task in draft.tasks]),
        }
        self._data.append(draft.columns | bookkeeping, len(frames))
        return self._place(_DATA) | {"dataset_from_index": self.steps, "dataset_to_index": self.steps + len(frames)}

    def _add_video(self, key: str, cut: VideoCut, length: int) -> dict[str, Any]:
        video = self._videos[key]
        if not (self._catalogue.shares_files and video.can_append(cut) and video.nbytes < _VIDEO_FILE_MB << 20):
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
        name = f"final/chunk-{self.episodes // FILES_A_FOLDER:03d}/episode_{self.episodes:06d}.npz"
        with atomic_path(self._folder / name) as draft:
            np.savez_compressed(draft, **frames)
        return name

    def _count(self, moments: Mapping[str, Moments]) -> None:
        self._moments = {key: values.merged(self._moments.get(key)) for key, values in moments.items()}

    def _next_path(self, key: str) -> Path:
        self._files[key] += 1
        return self._path(key, self._files[key] - 1)

    def _path(self, key: str, number: int) -> Path:
        chunk, file = divmod(number, FILES_A_FOLDER)
        template = self._catalogue.data_path if key == _DATA else self._catalogue.video_path
        places = {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": number}
        return self._folder / template.format(video_key=key, **places)

    def _place(self, key: str) -> dict[str, Any]:
        chunk, file = divmod(self._files[key] - 1, FILES_A_FOLDER)
        return {f"{_column_prefix(key)}/chunk_index": chunk, f"{_column_prefix(key)}/file_index": file}

    def _info(self, robot: str | None, splits: Mapping[str, range]) -> dict[str, Any]:
        if self._catalogue.shares_files:
            files = {"data_files_size_in_mb": _DATA_FILE_MB, "video_files_size_in_mb": _VIDEO_FILE_MB}
        else:
            files = {
                "total_videos": self.episodes * len(self._videos),
                "total_chunks": -(-self.episodes // FILES_A_FOLDER),
            }
        return {
            "codebase_version": self._catalogue.version,
            "robot_type": robot,
            "fps": _plain_number(self._fps),
            "total_episodes": self.episodes,
            "total_frames": self.steps,
            "total_tasks": len(self._tasks),
            "splits": {name: f"{span.start}:{span.stop}" for name, span in splits.items()},
            "chunks_size": FILES_A_FOLDER,
            **files,
            "data_path": self._catalogue.data_path,
            "video_path": self._catalogue.video_path if self._videos else None,
            "features": declared_features(self._additions, self._video_info),
        }


def _column_prefix(key: str) -> str:
    return key if key == _DATA else f"videos/{key}"


def _plain_number(value: float) -> float:
    return int(value) if value.is_integer() else value
