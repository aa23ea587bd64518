"""Any HDF5 file that is one episode, with a row a step in each dataset."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar

from ...support.errors import DatasetError
from ..storage import hdf5
from ..storage.files import FileTree, stamp
from .columns import MAX_SENSOR_VALUES, action_columns, camera_names, joined, sensor_name, sort_columns, state_columns
from .instructions import add_rdt_instructions, rdt_instruction_file
from .reader import FilePerEpisode, Scan

_FILES_SAMPLED = 20
_PER_STEP = ("qvel", "effort")  # any other array of another length is taken for a constant, such as a calibration
_INSTRUCTION_NAMES = ("instruction", "language_instruction", "language_raw", "task")


class FlatHdf5(FilePerEpisode):
    """The general reader, and the base of those for HDF5 files with known conventions."""

    name = "hdf5"
    suffixes = hdf5.SUFFIXES
    signature: ClassVar[frozenset[str]] = frozenset()  # names that every file of the format has
    swaps_encoded_images: ClassVar[bool] = False

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        files = [name for name in tree.files if cls.claims("", name)]
        sampled = sorted(files)[:: 1 + len(files) // _FILES_SAMPLED]  # any one of them may be damaged
        paths = (tree.path(name) for name in sampled)
        return [""] if any(cls.signature <= _outline(path, stamp(path)) for path in paths) else []

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(rdt_instruction_file(name))]

    def scan_file(self, name: str, path: str) -> Scan:
        with hdf5.open_hdf5(path) as file:
            arrays = hdf5.arrays(file)
            if not arrays:
                raise ValueError("the file holds no data: the recording was cut off")
            scan = self.scan_arrays(name, arrays)
            texts = (
                hdf5.read_text(place[key])
                for key in _INSTRUCTION_NAMES
                for place in (arrays, file.attrs)
                if key in place
            )
            scan.instruction = next(texts, "")
        return self.add_instructions(scan, self.tree.path(self.companions(name)[0])) if self.companions(name) else scan

    def add_instructions(self, scan: Scan, companion: str) -> Scan:
        return add_rdt_instructions(scan, companion)

    def scan_arrays(self, name: str, arrays: dict[str, Any]) -> Scan:
        images = [key for key, array in arrays.items() if self.is_camera(key, array)]
        numeric = {
            k: array for k, array in arrays.items() if k not in images and array.ndim and array.dtype.kind in "fiub"
        }
        action, state = action_columns(numeric, self.keys.action), state_columns(numeric, self.keys.state)
        steps = len(numeric[action[0]])
        per_step = [key for key, array in numeric.items() if len(array) == steps or sensor_name(key) in _PER_STEP]
        small = [key for key in per_step if math.prod(numeric[key].shape[1:]) <= MAX_SENSOR_VALUES]
        values = {key: hdf5.read_array(numeric[key]) for key in dict.fromkeys([*action, *state, *small])}
        values.pop("compress_len", None)  # cameras × steps, so at times mistaken for a column
        sensors, labels = sort_columns(values, action, state)
        cameras = {
            camera: hdf5.camera_track(self.tree.path(name), arrays[key], self.swaps_encoded_images)
            for key, camera in camera_names(images).items()
        }
        scan = Scan(name, joined(values, action), sensors, cameras, labels)
        scan.rewards = labels.pop("rewards", labels.pop("reward", None))
        scan.left_out = [key for key in numeric if key not in values and key != "compress_len"]
        return scan

    def is_camera(self, key: str, array: Any) -> bool:
        if "depth" in key:
            return False
        is_image = hdf5.holds_raw_images(array) or hdf5.holds_encoded_images(array)
        if not is_image and "/images/" in key:
            raise ValueError(f"{key} holds neither RGB frames nor JPEG or PNG images (its shape is {array.shape})")
        return is_image


@lru_cache(maxsize=64)
def _outline(path: str, version: str) -> frozenset[str]:
    """The names in a file's top two levels; none if it does not open."""
    with suppress(DatasetError), hdf5.open_hdf5(path) as file:
        return hdf5.outline(file)
    return frozenset()
