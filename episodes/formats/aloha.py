"""ALOHA HDF5, as ACT, Mobile ALOHA and AgileX's recorder write it."""

from ..containers.hdf5 import Hdf5Column
from ..schema.scan import Scan
from ..schema.table import Table
from .hdf5 import OneEpisodeHdf5
from .reader import COLOUR_ORDER

_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_JOINTS = [f"{side}_{joint}" for side in ("left", "right") for joint in _ARM]
_POSITIONS = "observations/qpos"


class Aloha(OneEpisodeHdf5):
    name = "aloha"
    usual_fps = 50
    guesses_joint_names = True
    marks = (_POSITIONS,)

    def table(self, columns: dict[str, Hdf5Column]) -> Table:
        table = super().table(columns)
        table.swaps_encoded_images = True  # the recorders hand RGB to OpenCV's encoder, which expects BGR
        return table

    def finish(self, scan: Scan, table: Table) -> None:
        super().finish(scan, table)
        scan.action_names, scan.state_names = _joint_names(table, table.action), _joint_names(table, table.state)
        if any(track.swapped for track in scan.cameras.values()):
            scan.assumed.append(f"{COLOUR_ORDER}the JPEGs have red and blue swapped, as ALOHA's recorders write them")
        elif any(track.dtype == "uint8" for track in scan.cameras.values()) and not scan.metadata.get("sim"):
            scan.assumed.append(f"{COLOUR_ORDER}the frames are RGB")


def _joint_names(table: Table, chosen: list[str]) -> list[str] | None:
    holds_joints = chosen in (["action"], [_POSITIONS]) and table.columns[chosen[0]].shape[1:] == (len(_JOINTS),)
    return _JOINTS if holds_joints else None
