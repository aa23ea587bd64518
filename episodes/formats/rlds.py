"""RLDS and Open X-Embodiment, as TFDS stores them: shards of TFRecords, an Example an episode."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from ..storage.files import FileTree, read_json, reading
from ..storage.tfds_features import step_leaves, step_values
from ..storage.tfrecord import Record, read_records
from ..storage.tracks import EncodedTrack, RawTrack, Track, colour_shape
from .columns import MAX_SENSOR_VALUES, action_columns, camera_names, joined, sort_columns, state_columns
from .instructions import add_step_instructions
from .reader import MAX_EPISODES, ColumnKeys, Damage, Part, Reader, Scan, attempt

_SHARD_NAME = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FLAGS = ("is_first", "is_last", "is_terminal")


class Rlds(Reader):
    name = "rlds"

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self.metadata_files = [tree.spelled("dataset_info.json"), tree.spelled("features.json")]
        info_path, features_path = map(tree.confined, self.metadata_files)
        with reading(info_path):
            self._parts = list(_shards(read_json(info_path), tree))
        with reading(f"{features_path}: not the features of an RLDS set"):
            self._leaves = step_leaves(read_json(features_path))
        with reading(features_path):
            self._cameras = camera_names([key for key, leaf in self._leaves.items() if leaf.is_camera])
            numeric = [key for key, leaf in self._leaves.items() if leaf.is_numeric and key not in self._cameras]
            self._action_group = _action_group(numeric, keys.action)
            self._action = list(self._action_group) or action_columns(numeric, keys.action)
            self._state = state_columns(numeric, keys.state)
        small = [key for key in numeric if _is_small(self._leaves[key].shape)]
        self._columns = list(dict.fromkeys([*self._action, *self._state, *small]))
        texts = [key for key, leaf in self._leaves.items() if leaf.kind == "text" and not leaf.shape]
        self._instructions = [key for key in texts if "instruction" in key] or [k for k in texts if "language" in k]

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        described = set(tree.folders_holding("dataset_info.json")) & set(tree.folders_holding("features.json"))
        return sorted(described | {name[: name.rfind("/") + 1] for name in tree.files if ".tfrecord-0" in name})

    def parts(self) -> list[Part]:
        return self._parts

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        count = 0
        for count, record in enumerate(read_records(self.tree.confined(part.name)), start=1):
            if count > len(part.ids):
                raise ValueError(f"it holds more than the {len(part.ids)} episodes that dataset_info.json counts")
            episode_id = part.ids[count - 1]
            yield attempt(
                episode_id, f"{record.where}, episode {episode_id}", self._scan_record, part, episode_id, record
            )
        if count < len(part.ids):
            raise ValueError(f"the file is cut off: it holds {count} of {len(part.ids)} episodes")

    def _scan_record(self, part: Part, episode_id: str, record: Record) -> Scan:
        from ..storage import tf_example  # imports protobuf, which an indexed recording never needs

        features = {key.removeprefix("steps/"): feature for key, feature in tf_example.features(record).items()}
        values = {key: step_values(self._leaves[key], key, features) for key in self._columns}
        sensors, labels = sort_columns(values, self._action, self._state)
        _, is_last, is_terminal = (labels.pop(flag, np.zeros(1, bool)) for flag in _FLAGS)
        has_final = bool(is_last[-1:].any())
        steps = slice(-1 if has_final else None)  # the last step's action and reward are then not real
        if self._action_group:
            actions: Any = {name: values[key][steps] for key, name in self._action_group.items()}
        else:
            actions = joined(values, self._action)[steps]
        labels = {name: column[steps] for name, column in labels.items()}
        locator = tf_example.Locator(record)
        tracks = {
            key: self._track(part, key, record, features[key], locator) for key in features if key in self._cameras
        }
        scan = Scan(episode_id, actions, sensors, {name: tracks[key] for key, name in self._cameras.items()}, labels)
        scan.rewards = labels.pop("reward", None)
        scan.terminated, scan.has_final_observation = bool(is_terminal[-1:].any()), has_final
        scan.left_out = [key for key in self._leaves if key not in (*values, *self._cameras, *self._instructions[:1])]
        texts = features[self._instructions[0]].bytes_list.value if self._instructions else ()
        return add_step_instructions(scan, [text.decode(errors="replace") for text in texts])

    def _track(self, part: Part, key: str, record: Record, feature: Any, locator: Any) -> Track:
        path, leaf, images = self.tree.path(part.name), self._leaves[key], feature.bytes_list.value
        places = np.array([locator.place(image) for image in images])
        if leaf.kind == "image":
            track: Track = EncodedTrack(path, colour_shape(images[0]), places)
        else:
            track = RawTrack(path, leaf.shape, places, leaf.encoding)
        return replace(track, in_compressed_file=record.compressed)


def _shards(info: dict[str, Any], tree: FileTree) -> Iterator[Part]:
    if info.get("fileFormat", "tfrecord") != "tfrecord":
        raise ValueError(f"its fileFormat is {info['fileFormat']}, and only tfrecord can be read")
    for split in info["splits"]:
        lengths = [int(length) for length in split.get("shardLengths", ())]
        if sum(lengths) > MAX_EPISODES or min(lengths, default=0) < 0:
            raise ValueError(f"the split {split['name']} counts {sum(lengths)} episodes; the limit is {MAX_EPISODES}")
        for number, (length, end) in enumerate(zip(lengths, accumulate(lengths), strict=True)):
            fields = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": "tfrecord"}
            fields |= {"SHARD_INDEX": f"{number:05}", "NUM_SHARDS": f"{len(lengths):05}"}
            name = (split.get("filepathTemplate") or _SHARD_NAME).replace(
                "{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}"
            )
            for field, value in fields.items():
                name = name.replace(f"{{{field}}}", value)
            name = tree.spelled(name)
            yield Part(name, [str(episode) for episode in range(end - length, end)], (name,), split["name"])


def _action_group(columns: list[str], named: tuple[str, ...]) -> dict[str, str]:
    """Where the action is a dict of columns, each column's key in that dict."""
    group = f"{named[0].strip('/') if named else 'action'}/"
    members = [key for key in columns if key.startswith(group)] if len(named) <= 1 else []
    return {key: key.removeprefix(group).replace("/", ".") for key in members}


def _is_small(shape: tuple[int, ...]) -> bool:
    return -1 not in shape and math.prod(shape) <= MAX_SENSOR_VALUES
