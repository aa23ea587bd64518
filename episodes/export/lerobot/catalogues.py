"""The lists of episodes and tasks under `meta/`, in which the two versions of the format differ most."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....support.errors import require
from ....support.files import atomic_path, write_text
from ...containers import parquet
from ...formats.lerobot.extension import NOTE_COLUMN
from ...formats.lerobot.metadata import V2_DATA, V2_VIDEO, V3_DATA, V3_VIDEO
from .statistics import Statistics

FILES_A_FOLDER = 1000
_EPISODES_A_TABLE = 200  # a recorder writes the last table again for each episode

# lerobot looks tasks up in a pandas frame whose index is the text.
_TASKS_AS_PANDAS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": pandas_type, "numpy_type": numpy_type, "metadata": None}
        for name, pandas_type, numpy_type in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class CatalogueV2:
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


class CatalogueV3:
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
        if row["episode_index"] % _EPISODES_A_TABLE == 0:
            self._write_rows()
            self._table = None
        chunk, file = divmod(row["episode_index"] // _EPISODES_A_TABLE, FILES_A_FOLDER)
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
        number, first = divmod(max(0, counted - 1), _EPISODES_A_TABLE)
        rows: list[dict[str, Any]] = []
        while (path := self._table_path(number)).exists():
            self._table = _read_table(path)
            rows += self._table.slice(first).to_pylist()
            number, first = number + 1, 0
        return self._saved_tasks, rows

    def _write_rows(self) -> None:
        if self._rows:
            arrow, number = require("pyarrow", "lerobot"), self._rows[0]["episode_index"] // _EPISODES_A_TABLE
            new = arrow.Table.from_pylist(self._rows, None if self._table is None else self._table.schema)
            self._table, self._rows = new if self._table is None else arrow.concat_tables([self._table, new]), []
            _write_table(self._table_path(number), self._table)

    def _table_path(self, number: int) -> Path:
        return self._meta / "episodes/chunk-{:03d}/file-{:03d}.parquet".format(*divmod(number, FILES_A_FOLDER))


def statistics_in(row: Mapping[str, Any]) -> dict[str, Statistics]:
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
    with parquet.open_parquet(str(path)) as file:
        return file.read(use_threads=False)


def _write_table(path: Path, table: Any) -> None:
    with atomic_path(path) as draft:
        require("pyarrow.parquet", "lerobot").write_table(table, draft, use_dictionary=False, write_statistics=False)
