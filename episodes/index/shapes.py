"""The shapes, types and names that all episodes of a dataset have in common."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ...actions.layout import ActionLayout
from .checking import ACTION, ARRAY, CAMERA, LABEL, OBSERVATION
from .index import Index
from .packing import Variant

_NOT_AN_ARM = {"leg", "hip", "knee", "ankle", "foot", "wheel"}

Shapes = dict[str, tuple[int, ...] | None]  # None for a camera without a file


class CommonShapes:
    """What most episodes agree on. Where as many disagree, the earlier ones are taken to be right."""

    def __init__(self, index: Index, rows: np.ndarray) -> None:
        keys, firsts, counts = np.unique(index.rows["variant"][rows], return_index=True, return_counts=True)
        variants = [index.variants[key] for key in keys[np.lexsort((firsts, -counts))].tolist()]
        self._depth = {CAMERA + name for variant in variants for name in variant.depth_cameras}
        votes = Counter[str]()
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            votes[self._form(index.variants[key])] += count
        usual = max(variants, key=lambda variant: votes[self._form(variant)])
        self._shapes = _shapes_of(usual)
        for variant in variants:  # other episodes may have the camera that this one lacks
            for name, shape in _shapes_of(variant).items():
                if self._shapes.get(name) is None and (name in self._shapes or name in self._depth):
                    self._shapes[name] = shape
        agreeing = [variant for variant in variants if not self.disagreement(variant)]
        stored = [variant.columns | variant.tracks for variant in agreeing]
        self.dtypes = {
            name: np.result_type(*{types[name][0] for types in stored if name in types})
            for name in _union(stored)
            if name in self._shapes or name == ACTION
        }
        self.layout = ActionLayout.recorded(
            tuple(
                (name, tuple(shape), dtype if name else self.dtypes[ACTION].name)
                for name, shape, dtype in usual.action_parts
            )
        )
        self.sensors, self.cameras = self._shapes_under(OBSERVATION), self._shapes_under(CAMERA)
        self.depth_cameras = [name for name in self.cameras if CAMERA + name in self._depth]
        self.colour_cameras = [name for name in self.cameras if name not in self.depth_cameras]
        self.arrays = [name.removeprefix(ARRAY) for name in _union(stored) if name.startswith(ARRAY)]
        self.action_names = usual.action_names or self.layout.labels
        state_width = int(np.prod(self.sensors.get("state", 0)))
        self.state_names = usual.state_names or [f"state_{number}" for number in range(state_width)]
        self.action_groups, self.state_groups = usual.action_groups, usual.state_groups
        self.left_out = _union(variant.left_out for variant in agreeing)
        self.assumed = _union(variant.assumed for variant in agreeing)
        self.rates = list(dict.fromkeys(variant.fps for variant in agreeing if variant.fps))  # the commonest first

    def disagreement(self, variant: Variant) -> str | None:
        """How an episode of this variant differs in shape from the rest, if it does. It may lack a depth camera."""
        shapes = _shapes_of(variant)
        for name in self._shapes | shapes:
            what, own, usual = (
                name.removeprefix(OBSERVATION).replace("/", " ", 1),
                shapes.get(name),
                self._shapes.get(name),
            )
            if name not in shapes and name not in self._depth:
                return f"it lacks {what}, which the other episodes have"
            if name not in self._shapes and name.removeprefix(CAMERA) not in variant.depth_cameras:
                return f"it has {what}, which the other episodes lack"
            if own is not None and usual is not None and own != usual:
                return f"its {what} has shape {own}, but the others' has {usual}"
            if own and name in self._depth and name.removeprefix(CAMERA) not in variant.depth_cameras:
                return f"its {what} holds colour, but the others' holds depth"
        return None

    def lacking(self, variant: Variant) -> list[str]:
        """The cameras of which an episode of this variant has no frames."""
        return [name for name in _union([variant.absent_cameras, self.cameras]) if CAMERA + name not in variant.tracks]

    def _form(self, variant: Variant) -> str:
        """Equal for variants that differ only in what episodes need not share, such as their labels."""
        return repr(sorted(item for item in _shapes_of(variant).items() if item[0] not in self._depth))

    def _shapes_under(self, prefix: str) -> dict[str, tuple[int, ...]]:
        shapes = {name: shape for name, shape in self._shapes.items() if name.startswith(prefix) and shape is not None}
        return {name.removeprefix(prefix): shape for name, shape in shapes.items()}


def _shapes_of(variant: Variant) -> Shapes:
    shapes: Shapes = {f"{ACTION} {name}".strip(): tuple(shape) for name, shape, _ in variant.action_parts}
    for name, (_, shape) in (variant.columns | variant.tracks).items():
        if name != ACTION and not name.startswith((LABEL, ARRAY)):
            shapes[name] = tuple(shape)
    return shapes | {CAMERA + name: None for name in variant.absent_cameras}


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def arms_by_name(names: list[str]) -> dict[str, list[int]]:
    """The joints of the left and the right arm, where the names tell them apart."""
    words = [set(re.split(r"[^a-z]+", re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower())) for name in names]
    arms = {
        side: [joint for joint, found in enumerate(words) if found & {side, side[0]} and not found & _NOT_AN_ARM]
        for side in ("left", "right")
    }
    return arms if all(arms.values()) else {}
