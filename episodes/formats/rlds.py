"""RLDS and Open X-Embodiment, as TFDS stores them: shards of TFRecords, with one Example per episode."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from ..containers import tf_example
from ..containers.tfds import Leaf, episode_leaves, episode_value, step_leaves, step_track, step_values
from ..containers.tfrecord import Record, read_records
from ..files import File, FileTree, reading
from ..schema.roles import ColumnKeys, Roles, Stored
from ..schema.scan import Scan
from .reader import COLOUR_ORDER, MAX_EPISODES, Damage, Part, Reader, attempt

_SHARD_NAME = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
# The Open X sets that store BGR, and the cameras on which they do.
_BGR_CAMERAS = {
    "berkeley_autolab_ur5": ("hand_image",),
    "berkeley_fanuc_manipulation": ("image", "wrist_image"),
    "stanford_hydra_dataset_converted_externally_to_rlds": ("image", "wrist_image"),
    "utaustin_mutex": ("image", "wrist_image"),
}
_MENDED_SIZE = (256, 256)  # of Octo's and OpenVLA's copies of them, which keep the name and have true colours


class Rlds(Reader):
    name = "rlds"

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self.metadata_files = [tree.spelled("dataset_info.json"), tree.spelled("features.json")]
        info_file, features_file = map(tree.confined, self.metadata_files)
        with reading(info_file):
            info = info_file.read_json()
            self._parts = list(_shards(info, tree))
        with reading(f"{features_file}: not the features of an RLDS set"):
            features = features_file.read_json()
            self._steps, self._fields = step_leaves(features), episode_leaves(features)
        with reading(features_file):
            self._swapped = _bgr_cameras(info["name"], self._steps)
            self._roles = _roles(self._steps, keys)
        if self._swapped:
            cameras = " and ".join(self._swapped)
            self.assumed = [f"{COLOUR_ORDER}{cameras} have red and blue swapped, as in the published {info['name']}"]

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        described = set(tree.folders_holding("dataset_info.json")) & set(tree.folders_holding("features.json"))
        return sorted(described | {name[: name.rfind("/") + 1] for name in tree.files if ".tfrecord-0" in name})

    def parts(self) -> list[Part]:
        return self._parts

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        count, file = 0, self.tree.confined(part.name)
        for count, record in enumerate(read_records(file), start=1):
            if count > len(part.ids):
                raise ValueError(f"it holds more than the {len(part.ids)} episodes that dataset_info.json counts")
            episode_id = part.ids[count - 1]
            where = f"{record.where}, episode {episode_id}"
            yield attempt(episode_id, where, self._scan_record, file, episode_id, record)
        if count < len(part.ids):
            raise ValueError(f"the file is cut off: it holds {count} of {len(part.ids)} episodes")

    def _scan_record(self, file: File, episode_id: str, record: Record) -> Scan:
        roles, leaves, frames = self._roles, self._steps, self._roles.tracks
        stored, locator = tf_example.features(record), tf_example.Locator(record)
        features = {key.removeprefix("steps/"): feature for key, feature in stored.items() if key.startswith("steps/")}
        values = {key: step_values(leaves[key], key, features) for key in roles.numbers}
        texts = {key: [text.decode(errors="replace") for text in features[key].bytes_list.value] for key in roles.texts}
        tracks = {
            key: step_track(file, leaves[key], frames[key][0], feature, locator)
            for key, feature in features.items()  # in the file's order, as the locator needs
            if key in frames
        }
        if missing := frames.keys() - tracks.keys():
            raise KeyError(min(missing))
        is_last = values["is_last"].ravel() != 0 if "is_last" in values else None
        scan = roles.scan(episode_id, values, tracks, texts, self._episode_fields(stored), is_last=is_last)
        scan.cameras = {name: replace(track, swapped=name in self._swapped) for name, track in scan.cameras.items()}
        scan.left_out += [key for key in leaves if key not in values and key not in tracks and key not in texts]
        for flag in ("is_first", "is_last", "is_terminal"):
            if flag in scan.labels and not (flag == "is_terminal" and scan.labels[flag][:-1].any()):
                del scan.labels[flag]  # the episode's own ends tell all that it does
        if scan.metadata.get("invalid") is True:
            scan.assumed.append("episodes whose metadata says invalid are wanted; ds.without drops them")
        return scan

    def _episode_fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        fields = {}
        for key, leaf in self._fields.items():
            short = key.removeprefix("episode_metadata/")
            fields[key if short in self._fields else short] = episode_value(leaf, key, stored)
        return fields


def _roles(leaves: dict[str, Leaf], keys: ColumnKeys) -> Roles:
    """A feature whose shape may vary is left out, unless it is an image, the action or the state."""
    columns = {key: _stored(leaf) for key, leaf in leaves.items() if leaf.is_numeric}
    group = f"{keys.action[0].strip('/') if keys.action else 'action'}/"
    members = [key for key in columns if key.startswith(group)] if len(keys.action) <= 1 else []
    parts = {key: key.removeprefix(group).replace("/", ".") for key in members}
    chosen = Roles(columns, keys, action_parts=parts)
    for key, leaf in leaves.items():
        if leaf.kind == "text" and not leaf.shape:
            columns[key] = Stored((), np.dtype(str))
        elif key in columns and key not in (*chosen.action, *chosen.state) and columns[key].kind != "picture":
            may_vary = -1 in leaf.shape or (leaf.is_sequence and key in chosen.tracks)
            if may_vary:
                del columns[key]
    return Roles(columns, keys, action_parts=parts)


def _stored(leaf: Leaf) -> Stored:
    dtype = np.dtype(leaf.dtype)
    if leaf.kind == "image" and not leaf.is_sequence and (dtype != np.uint8 or leaf.shape[2:] == (3,)):
        return Stored((*leaf.shape, 1)[:3], dtype, "picture")
    return Stored(leaf.shape, dtype)


def _bgr_cameras(name: str, steps: dict[str, Leaf]) -> list[str]:
    leaves = {camera: steps.get(f"observation/{camera}") for camera in _BGR_CAMERAS.get(name, ())}
    return [camera for camera, leaf in leaves.items() if leaf and leaf.shape[:2] != _MENDED_SIZE]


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
