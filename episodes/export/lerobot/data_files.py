"""Writing the rows of episodes into Parquet files."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ....support.errors import require
from ....support.files import atomic_path
from ...formats.lerobot.extension import Feature
from .drafts import Spool
from .features import BOOKKEEPING, stored_shape

_GROUP_BYTES = 2 << 20  # a reader takes a row group whole, even for one image


class DataFileWriter:
    """Writes one file after the other. Each appears, whole, when the next starts or the `with` block ends."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.nbytes = 0  # of the open file, before compression
        self._features = [feature for feature in features if feature.storage != "video"]
        self._features += [Feature(key, "label", key, (), dtype) for key, dtype in BOOKKEEPING.items()]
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
            self._draft, table.schema, use_dictionary=False, write_statistics=list(BOOKKEEPING)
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
