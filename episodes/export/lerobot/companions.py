"""The files beside a LeRobot set that other tools read: GR00T's `modality.json`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ...dataset import Dataset
from ...formats.lerobot.extension import Feature
from ...index.shapes import arms_by_name
from .features import ACTION, STATE

MODALITY_FILE = "meta/modality.json"

_TASK = {"original_key": "task_index"}


def modality(dataset: Dataset, features: Sequence[Feature], kept: dict[str, Any]) -> dict[str, Any]:
    """Which columns make each part of the robot, and which videos and texts there are. `kept` is the source's."""
    made = {kind: _groups(dataset, features, kind) for kind in ("state", "action")}
    made["annotation"] = {"human.action.task_description": _TASK, "human.task_description": _TASK}  # configs use both
    videos = {feature.name: {"original_key": feature.key} for feature in features if feature.storage == "video"}
    return made | kept | {"video": videos}


def _groups(dataset: Dataset, features: Sequence[Feature], kind: str) -> dict[str, dict[str, Any]]:
    """GR00T takes a group as a range of one column, so a group with gaps becomes several."""
    columns = [feature for feature in features if (feature.role, feature.name) == ("part", kind)]
    columns = columns or [feature for feature in features if feature.key == (ACTION if kind == "action" else STATE)]
    if len(columns) != 1 or columns[0].storage != "numbers" or len(columns[0].shape) > 1:
        return {}
    width, quantities = (*columns[0].shape, 1)[0], getattr(dataset.schema, kind)
    is_known = quantities is not None and len(quantities) == width
    names, groups, start = _group_names(dataset, kind) if is_known else [kind] * width, {}, 0
    for name, run in groupby(names):
        end = start + len(list(run))
        group = {"start": start, "end": end, "original_key": columns[0].key}
        if is_known and quantities.of_kind("move")[start:end].all():
            group["absolute"] = False
        groups[name if name not in groups else f"{name}_{start}"], start = group, end
    return groups


def _group_names(dataset: Dataset, kind: str) -> list[str]:
    """Each column's group: the recording's own, else an arm or a gripper, named as in GR00T's configs."""
    quantities, declared = getattr(dataset.schema, kind), getattr(dataset, f"{kind}_groups")
    own = {column: name for name, columns in declared.items() for column in columns}
    arms = arms_by_name(getattr(dataset, f"{kind}_names"))
    sides = {column: side for side, columns in arms.items() for column in columns}
    names = []
    for column, quantity in enumerate(quantities):
        side = sides.get(column)
        if quantity.gripper:
            name = f"{side}_gripper" if side else "gripper"
        else:
            name = f"{side}_arm" if side else "single_arm" if quantities.grippers.any() and not sides else kind
        names.append(own.get(column, name))
    return names
