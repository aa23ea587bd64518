"""RoboTwin 2: joint positions only, so that each row is a state and the next row its action."""

import math
import posixpath
from pathlib import Path
from typing import Any

from ..storage import hdf5
from ..storage.files import read_json, reading
from .columns import camera_names, joined
from .flat_hdf5 import FlatHdf5
from .instructions import as_texts
from .reader import Scan

_PARTS = [f"joint_action/{side}_{part}" for side in ("left", "right") for part in ("arm", "gripper")]
_VECTOR = "joint_action/vector"


class RoboTwin(FlatHdf5):
    name = "robotwin"
    signature = frozenset({"joint_action"})
    swaps_encoded_images = True

    def companions(self, name: str) -> list[str]:
        folder, file = posixpath.split(name)
        return [
            self.tree.spelled(posixpath.normpath(posixpath.join(folder, "../instructions", f"{Path(file).stem}.json")))
        ]

    def add_instructions(self, scan: Scan, companion: str) -> Scan:
        if Path(companion).exists():
            with reading(companion):
                seen = as_texts(read_json(companion), "seen")  # `unseen` is held out for testing
            scan.instruction, scan.rewordings = (seen[0], [seen[1:]]) if seen else ("", [])
        return scan

    def scan_arrays(self, name: str, arrays: dict[str, Any]) -> Scan:
        if any(self.keys):
            return super().scan_arrays(name, arrays)
        columns = [_VECTOR] if _VECTOR in arrays else _PARTS
        joints = joined({key: hdf5.read_array(arrays[key]) for key in columns}, columns)
        poses = {
            key.removeprefix("endpose/"): hdf5.read_array(arrays[key]) for key in arrays if key.startswith("endpose/")
        }
        images = camera_names([key for key in arrays if key.startswith("observation/") and key.endswith("/rgb")])
        cameras = {
            camera: hdf5.camera_track(self.tree.path(name), arrays[key], swap_encoded=True)
            for key, camera in images.items()
        }
        scan = Scan(name, joints[1:], {"state": joints, **poses}, cameras, has_final_observation=True)
        names = [name for key in _PARTS if key in arrays for name in _joint_names(key, arrays[key])]
        scan.action_names = scan.state_names = names if len(names) == joints.shape[1] else None
        scan.left_out = [
            key for key in arrays if key not in images and not key.startswith(("joint_action/", "endpose/"))
        ]
        return scan


def _joint_names(key: str, array: Any) -> list[str]:
    part, width = key.removeprefix("joint_action/"), math.prod(array.shape[1:])
    return [part] if width == 1 else [f"{part}_{number}" for number in range(min(width, 100))]
