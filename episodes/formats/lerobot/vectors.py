"""The action and the state: which columns make them, and the names of their values and of GR00T's groups."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..columns import action_columns, joined, state_columns
from .metadata import Metadata

_DEFAULT_COLUMNS = {"action": "action", "state": "observation.state"}  # of a group without an `original_key`


class Vector(NamedTuple):
    """Columns side by side, and then in `order` if that is given."""

    columns: list[str]
    names: list[str] | None
    groups: dict[str, list[int]]
    order: list[int] | None

    def of(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        vector = joined(values, self.columns)
        return vector if self.order is None else vector[:, self.order]


def group_columns(meta: Metadata, kind: str) -> dict[str, str]:
    """The column of each of GR00T's groups of the "action" or the "state"."""
    return {
        name: group.get("original_key") or _DEFAULT_COLUMNS[kind] for name, group in meta.modality.get(kind, {}).items()
    }


def chosen_columns(meta: Metadata, kind: str, named: tuple[str, ...], stored: Collection[str]) -> list[str]:
    """The user's columns, else those of GR00T's groups, else the ones with the usual names."""
    grouped = [column for column in dict.fromkeys(group_columns(meta, kind).values()) if column in stored]
    return (action_columns if kind == "action" else state_columns)(stored, named or grouped)


def vector_of(meta: Metadata, kind: str, widths: dict[str, int]) -> Vector:
    """The vector of these columns, each with its count of values."""
    firsts = dict(zip(widths, np.cumsum([0, *widths.values()]).tolist(), strict=False))
    homes = group_columns(meta, kind)
    if len(widths) == 1 and not meta.features.keys() & set(homes.values()):  # the default column has another name
        homes = {
            name: next(iter(widths))
            for name, group in meta.modality.get(kind, {}).items()
            if not group.get("original_key")
        }
    local = {
        name: range(widths[column])[meta.modality[kind][name].get("start") : meta.modality[kind][name].get("end")]
        for name, column in homes.items()
        if column in widths
    }
    groups = {name: [firsts[homes[name]] + place for place in places] for name, places in local.items() if places}
    per_column = {
        column: _names(
            meta.features.get(column, {}), kind, width, {n: p for n, p in local.items() if homes[n] == column}
        )
        for column, width in widths.items()
    }
    if len(widths) <= 1:
        return Vector(list(widths), next(iter(per_column.values()), None), groups, None)
    plain = [name for names in per_column.values() for name in names or ()]
    names = [
        f"{column.partition(f'{kind}.')[2] or column}.{name}"
        for column, own in per_column.items()
        for name in own or range(widths[column])
    ]
    if set(widths) <= set(homes.values()) and len(set(plain)) == len(names):
        names = plain
    order = [place for places in groups.values() for place in places]
    if sorted(order) != list(range(len(names))) or list(widths) != list(dict.fromkeys(homes.values())):
        return Vector(list(widths), names, groups, None)
    # The groups take up the columns exactly, so the vector follows the groups, as GR00T's own does.
    new_place = {place: position for position, place in enumerate(order)}
    groups = {name: [new_place[place] for place in places] for name, places in groups.items()}
    return Vector(list(widths), [names[place] for place in order], groups, order)


def _names(feature: dict[str, Any], kind: str, width: int, groups: dict[str, range]) -> list[str] | None:
    declared = _listed_names(feature.get("names"))
    declared = declared if len(set(declared)) == len(declared) == width else []
    if declared and not all(re.fullmatch(r"[a-z]*_?\d+", name) for name in declared):
        return declared
    names = list(declared) or [f"{kind}_{number}" for number in range(width)]
    for name, places in groups.items():  # better than `motor_0`, `motor_1` and so on
        for number, place in enumerate(places):
            names[place] = f"{name}_{number}" if len(places) > 1 else name
    return names if declared or groups else None


def _listed_names(names: Any) -> list[str]:
    """Names from a list, a nested list, `{"motors": [...]}` or `{name: index}`."""
    if isinstance(names, dict):
        is_indexed = all(isinstance(index, int) for index in names.values())
        return sorted(names, key=names.__getitem__) if is_indexed else _listed_names(list(names.values()))
    if isinstance(names, list):
        return [name for item in names for name in _listed_names(item)]
    return [] if names is None else [str(names)]
