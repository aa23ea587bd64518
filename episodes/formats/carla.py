"""The CARLA imitation learning set: drives cut into files of 200 steps."""

from typing import Any

import numpy as np

from ..storage import hdf5
from .flat_hdf5 import FlatHdf5
from .reader import Part, Scan

_STEER, _GAS, _BRAKE, _SPEED, _COMMAND = 0, 1, 2, 10, 24
_COMMANDS = (0, 2, 3, 4, 5)  # none (which the reference agent takes as the next), follow lane, left, right, straight
_SPLITS = {"seqtrain": "train", "seqval": "val"}


class Carla(FlatHdf5):
    name = "carla"
    signature = frozenset({"targets"})

    def parts(self) -> list[Part]:
        folders = {part.name: self.tree.path(part.name).lower().split("/")[-2] for part in super().parts()}
        return [Part(name, (name,), (name,), _SPLITS.get(folder)) for name, folder in folders.items()]

    def companions(self, name: str) -> list[str]:
        return []

    def scan_arrays(self, name: str, arrays: dict[str, Any]) -> Scan:
        if any(self.keys):
            return super().scan_arrays(name, arrays)
        targets = hdf5.read_array(arrays["targets"]).astype(np.float32)
        if targets.ndim != 2 or targets.shape[1] <= _COMMAND:
            raise ValueError(f"targets has shape {targets.shape}, not a row of 28 values a step")
        commands = targets[:, _COMMAND]
        if not (known := np.isin(commands, _COMMANDS)).all():
            raise ValueError(
                f"step {known.argmin()} has the command {commands[known.argmin()]}, not one of {_COMMANDS}"
            )
        sensors: dict[str, np.ndarray] = {
            "measurements": targets[:, [_SPEED]],
            "high_level_command": np.maximum(commands - 2, 0).astype(np.int64),
        }
        actions = np.stack([targets[:, _GAS] - targets[:, _BRAKE], targets[:, _STEER]], axis=1)
        images = "images_center" if "images_center" in arrays and "rgb" not in arrays else "rgb"
        scan = Scan(
            name,
            actions,
            sensors,
            {"forward_camera": hdf5.camera_track(self.tree.path(name), arrays[images])},
            {"targets": targets},
        )
        scan.action_names = ["gas_minus_brake", "steer"]
        scan.left_out = [key for key in arrays if key not in (images, "targets")]
        return scan
