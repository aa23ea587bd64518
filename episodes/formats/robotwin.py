"""RoboTwin 2, in its first layout (`joint_action/`) and its second (`state/`, `action/`, `vision/`)."""

import posixpath
from collections.abc import Collection

from ..containers.hdf5 import Hdf5Column
from ..files import reading
from ..schema.roles import ColumnKeys, joined_names
from ..schema.scan import Scan, as_text, json_value, listed_texts
from ..schema.table import Table
from .hdf5 import OneEpisodeHdf5

_SIDES = ("left_", "right_", "")
_FIRST_PARTS = [f"joint_action/{side}{part}" for side in _SIDES for part in ("arm", "gripper")]
_VECTOR = "joint_action/vector"
_SECOND_PARTS = [f"{side}{part}_joint_states" for side in _SIDES for part in ("arm", "ee")]


class RoboTwin(OneEpisodeHdf5):
    """Only `action/` holds commands. Any other column that is the action holds where the robot was, so its next row
    is the action, as in RoboTwin's own converters."""

    name = "robotwin"
    marks = ("joint_action", *(f"state/{side}{part}" for side in _SIDES for part in ("arm_joint_states", "ee_poses")))

    def companions(self, name: str) -> list[str]:
        folder, file = posixpath.split(name)
        names = (f"../{texts}/{posixpath.splitext(file)[0]}.json" for texts in ("instructions", "instruction"))
        return [self.tree.spelled(posixpath.normpath(posixpath.join(folder, name))) for name in names]

    def table(self, columns: dict[str, Hdf5Column]) -> Table:
        state = [_VECTOR] if _VECTOR in columns else _among(columns, _FIRST_PARTS, "")
        state = state or _among(columns, _SECOND_PARTS, "state/")
        action = _among(columns, _SECOND_PARTS, "action/") or state
        keys = ColumnKeys(self.keys.action or tuple(action), self.keys.state or tuple(state))
        table = Table(columns, keys, is_observed=lambda name: name.startswith(("endpose/", "state/")))
        table.swaps_encoded_images = True
        return table

    def finish(self, scan: Scan, table: Table) -> None:
        scan.action_names, scan.state_names = _names(table, table.action), _names(table, table.state)
        if not any(name.startswith("action/") for name in table.action):
            if table.action != table.state:
                table.observe_action(scan)
            scan.actions, scan.has_final_observation = scan.actions[1:], True  # type: ignore[index]
            scan.labels = {name: values[:-1] for name, values in scan.labels.items()}
            scan.rewards = None if scan.rewards is None else scan.rewards[:-1]
        scan.observations = {name.split(".", 1)[-1]: values for name, values in scan.observations.items()}
        texts = json_value(as_text(table.fields.get("instructions", "")))
        for file in map(self.tree.file, self.companions(scan.id)):
            if file.exists:
                with reading(file):
                    texts = listed_texts(file.read_json(), "seen")  # `unseen` is held out for testing
        if texts and isinstance(texts, list):
            scan.instruction, scan.rewordings = str(texts[0]), [[str(text) for text in texts[1:]]]


def _among(columns: Collection[str], parts: list[str], group: str) -> list[str]:
    return [group + part for part in parts if group + part in columns]


def _names(table: Table, chosen: list[str]) -> list[str] | None:
    parts = _among(table.columns, _FIRST_PARTS, "") if chosen == [_VECTOR] else chosen
    names = joined_names({_short(name): table.columns[name].shape[1:] for name in parts})
    width = sum(table.columns[name].row_bytes // table.columns[name].dtype.itemsize for name in chosen)
    return names if names and len(names) == width else None


def _short(column: str) -> str:
    """A part's name as the first layout has it, such as `left_gripper`."""
    return column.rpartition("/")[2].replace("ee_joint_states", "gripper").removesuffix("_joint_states")
