"""The CARLA imitation learning set: drives cut into files of 200 steps."""

import numpy as np

from ..containers.hdf5 import Hdf5Column
from ..schema.roles import ColumnKeys
from ..schema.scan import Scan
from ..schema.table import Table
from .hdf5 import OneEpisodeHdf5
from .reader import Part

_STEER, _GAS, _BRAKE, _SPEED, _COMMAND = 0, 1, 2, 10, 24
_COMMANDS = (0, 2, 3, 4, 5)  # none (which the reference agent takes as the next), follow lane, left, right, straight
_SPLITS = {"seqtrain": "train", "seqval": "val"}


class Carla(OneEpisodeHdf5):
    name = "carla"
    marks = ("targets",)

    def parts(self) -> list[Part]:
        folders = {part.name: self.tree.path(part.name).lower().split("/")[-2] for part in super().parts()}
        return [Part(name, (name,), (name,), _SPLITS.get(folder)) for name, folder in folders.items()]

    def table(self, columns: dict[str, Hdf5Column]) -> Table:
        if any(self.keys):
            return super().table(columns)
        if len(shape := columns["targets"].shape) != 2 or shape[1] <= _COMMAND:
            raise ValueError(f"targets has shape {shape}, not a row of 28 values a step")
        forward = "images_center" if "images_center" in columns and "rgb" not in columns else "rgb"
        table = Table({"forward_camera": columns.pop(forward), **columns}, ColumnKeys(("targets",)))
        for name in [name for name, (_, dtype) in table.cameras.items() if dtype == "uint8"][1:]:
            table.arrays[name] = table.cameras.pop(name)  # segmentation, which a driver does not have
        return table

    def finish(self, scan: Scan, table: Table) -> None:
        if any(self.keys):
            return
        targets = scan.labels["targets"] = np.asarray(scan.actions, np.float32)
        commands = targets[:, _COMMAND]
        if not (known := np.isin(commands, _COMMANDS)).all():
            raise ValueError(
                f"step {known.argmin()} has the command {commands[known.argmin()]}, not one of {_COMMANDS}"
            )
        scan.observations["measurements"] = targets[:, [_SPEED]]
        scan.observations["high_level_command"] = np.maximum(commands - 2, 0).astype(np.int64)
        scan.actions = np.stack([targets[:, _GAS] - targets[:, _BRAKE], targets[:, _STEER]], axis=1)
        scan.action_names = ["gas_minus_brake", "steer"]
