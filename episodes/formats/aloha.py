"""ALOHA HDF5, as ACT, Mobile ALOHA and AgileX's recorder write it."""

from typing import Any

import numpy as np

from .flat_hdf5 import FlatHdf5
from .reader import Scan

_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_JOINTS = [f"{side}_{joint}" for side in ("left", "right") for joint in _ARM]


class Aloha(FlatHdf5):
    name = "aloha"
    signature = frozenset({"observations/qpos"})
    swaps_encoded_images = True  # the recorders hand RGB to OpenCV's encoder, which expects BGR
    usual_fps = 50

    def scan_arrays(self, name: str, arrays: dict[str, Any]) -> Scan:
        scan = super().scan_arrays(name, arrays)
        if not self.keys.action and np.asarray(scan.actions).shape[1:] == (len(_JOINTS),):
            scan.action_names = _JOINTS
        if not self.keys.state and arrays["observations/qpos"].shape[1:] == (len(_JOINTS),):
            scan.state_names = _JOINTS
        return scan
