"""RLDS and Open X-Embodiment, as TFDS stores them: shards of TFRecords, an Example an episode."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from ..containers.tfds import Leaf, episode_leaves, step_leaves
from ..containers.tfrecord import read_records
from ..files import FileTree, reading
from .reader import COLOUR_ORDER, MAX_EPISODES, ColumnKeys, Damage, Part, Reader, Scan, attempt
from .rlds_episodes import RldsEpisodes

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
    scans_in_workers = True

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self.metadata_files = [tree.spelled("dataset_info.json"), tree.spelled("features.json")]
        info_file, features_file = map(tree.confined, self.metadata_files)
        with reading(info_file):
            info = info_file.read_json()
            self._parts = list(_shards(info, tree))
        with reading(f"{features_file}: not the features of an RLDS set"):
            features = features_file.read_json()
            steps, fields = step_leaves(features), episode_leaves(features)
        with reading(features_file):
            swapped = _bgr_cameras(info["name"], steps)
            self._episodes = RldsEpisodes(steps, fields, keys, swapped)
        if swapped:
            cameras = " and ".join(swapped)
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
            yield attempt(episode_id, where, self._episodes.scan, file, episode_id, record)
        if count < len(part.ids):
            raise ValueError(f"the file is cut off: it holds {count} of {len(part.ids)} episodes")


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
