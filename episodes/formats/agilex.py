"""AgileX recordings as RDT converts them: a TFRecord an episode, an Example a step."""

from collections import defaultdict
from typing import Any

import numpy as np

from ...frames.images import is_image
from ..storage.files import reading
from ..storage.tfrecord import Record, read_records
from ..storage.tracks import EncodedTrack, Track, colour_shape
from .columns import action_columns, joined, sort_columns, state_columns
from .instructions import add_rdt_instructions, rdt_instruction_file
from .reader import FilePerEpisode, Scan

_END = "terminate_episode"


class AgileX(FilePerEpisode):
    name = "agilex"
    suffixes = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")
    usual_fps = 25
    usual_robot = "agilex"

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(rdt_instruction_file(name))]

    def scan_file(self, name: str, path: str) -> Scan:
        steps = _Steps(path)
        for record in read_records(path):
            with reading(record.where):
                steps.add(record)
        if not steps.count:
            raise ValueError("the file holds no records")
        values = {key: np.array(rows) for key, rows in steps.numbers.items()}
        if _END in values:
            values[_END] = values[_END].reshape(steps.count).astype(bool)
            if not values[_END][-1]:  # a file cut between two records has no other sign of it
                raise ValueError(f"the file is cut off: its last record, {steps.count - 1}, does not set {_END}")
            if values[_END][:-1].any():
                raise ValueError(f"record {values[_END].argmax()} sets {_END}, but {steps.count} records are there")
        action = action_columns(values, self.keys.action)
        sensors, labels = sort_columns(values, action, state_columns(values, self.keys.state))
        scan = Scan(name, joined(values, action), sensors, steps.tracks(), labels, terminated=_END in values)
        scan.instruction = steps.instruction
        return add_rdt_instructions(scan, self.tree.path(self.companions(name)[0]))


class _Steps:
    """Gathers a file's records into columns. Of an image it keeps only the place."""

    def __init__(self, path: str) -> None:
        from ..storage import tf_example  # imports protobuf, which an indexed recording never needs

        self._parsing = tf_example
        self._path = path
        self._keys: set[str] = set()
        self._places: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._compressed = False
        self.numbers: dict[str, list[np.ndarray]] = defaultdict(list)
        self.instruction = ""
        self.count = 0

    def add(self, record: Record) -> None:
        features = self._parsing.features(record)
        self._keys, self._compressed = self._keys or set(features), record.compressed
        if features.keys() != self._keys:
            odd = ", ".join(sorted(features.keys() ^ self._keys))
            raise ValueError(f"it differs from the first record in having or lacking {odd}")
        locator = self._parsing.Locator(record)
        for key, feature in features.items():
            if key == "instruction":
                self.instruction = self.instruction or b"".join(feature.bytes_list.value).decode(errors="replace")
                continue
            value = self._value(key, feature)
            if isinstance(value, np.ndarray):
                self.numbers[key].append(value)
                self._check_shape(key, value.shape)
            elif is_image(value):
                self._places[key].append(locator.place(value))
                if not self.count:  # later frames are measured when they are decoded
                    self._shapes[key] = colour_shape(value)
            elif key in self._shapes:
                raise ValueError(f"{key} is not a JPEG or PNG image, nor numbers")
        self.count += 1

    def tracks(self) -> dict[str, Track]:
        return {
            key: EncodedTrack(
                self._path, self._shapes[key], np.array(places), swapped=True, in_compressed_file=self._compressed
            )
            for key, places in sorted(self._places.items())
        }

    def _value(self, key: str, feature: Any) -> np.ndarray | bytes:
        if not (strings := feature.bytes_list.value):
            return self._parsing.numbers(feature)
        data = strings[0]
        return self._parsing.tensor_values(data) if data.startswith(b"\x08") else data  # a TensorProto's first tag

    def _check_shape(self, key: str, shape: tuple[int, ...]) -> None:
        if self._shapes.setdefault(key, shape) != shape:
            raise ValueError(f"{key} has shape {shape}, but {self._shapes[key]} in the first record")
