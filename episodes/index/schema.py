"""The shapes, types and names that all episodes of a dataset have in common."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...actions.layout import ActionLayout
from .packing import ACTION, ARRAY, CAMERA, OBSERVATION

_NOT_AN_ARM = {"leg", "hip", "knee", "ankle", "foot", "wheel"}


class Schema:
    """What most episodes agree on. Where as many disagree, the earlier ones are taken to be right."""

    def __init__(self, texts: Iterable[str]) -> None:
        variants = {text: json.loads(text) for text, _ in Counter(texts).most_common()}
        usual = next(iter(variants.values()))
        self._shapes: dict[str, Any] = usual["shapes"]
        for name in self._shapes:  # a camera without a file has no shape; other episodes may know it
            self._shapes[name] = next(
                filter(None, (v["shapes"].get(name) for v in variants.values())), self._shapes[name]
            )
        self._disagreements: dict[str, str | None] = {}
        agreeing = [variant for text, variant in variants.items() if not self.disagreement(text)]
        self.dtypes = {
            name: np.result_type(*(variant["dtypes"].get(name, dtype) for variant in agreeing))
            for variant in reversed(agreeing)
            for name, dtype in variant["dtypes"].items()
        }
        self.layout = ActionLayout.recorded(
            tuple(
                (name, tuple(shape), dtype if name else self.dtypes[ACTION].name)
                for name, shape, dtype in usual["action_parts"]
            )
        )
        self.sensors = self._shapes_of(OBSERVATION)
        self.cameras = self._shapes_of(CAMERA)
        self.arrays = self._shapes_of(ARRAY)
        self.action_groups, self.state_groups = usual["groups"]
        self.assumed = list(dict.fromkeys(text for variant in agreeing for text in variant["assumed"]))
        self.action_names: list[str] = usual["action_names"] or self.layout.labels
        state_width = int(np.prod(self.sensors.get("state", 0)))
        self.state_names: list[str] = usual["state_names"] or [f"state_{number}" for number in range(state_width)]
        self.left_out: list[str] = usual["left_out"]

    def cameras_of(self, colour: bool) -> list[str]:
        return [name for name in self.cameras if (self.dtypes[CAMERA + name] == np.uint8) == colour]

    def disagreement(self, text: str) -> str | None:
        """How an episode with this schema differs in shape from the rest, if it does."""
        if text not in self._disagreements:
            self._disagreements[text] = self._compare(json.loads(text)["shapes"])
        return self._disagreements[text]

    def _shapes_of(self, prefix: str) -> dict[str, tuple[int, ...]]:
        shapes = {name: shape for name, shape in self._shapes.items() if name.startswith(prefix) and shape is not None}
        return {name.removeprefix(prefix): tuple(shape) for name, shape in shapes.items()}

    def _compare(self, shapes: dict[str, Any]) -> str | None:
        for name in self._shapes | shapes:
            what = name.removeprefix(OBSERVATION).replace("/", " ", 1)
            if name not in shapes:
                return f"it lacks {what}, which the other episodes have"
            if name not in self._shapes:
                return f"it has {what}, which the other episodes lack"
            if None not in (shapes[name], self._shapes[name]) and shapes[name] != self._shapes[name]:
                return f"its {what} has shape {tuple(shapes[name])}, but the others' has {tuple(self._shapes[name])}"
        return None


def arms_by_name(names: list[str]) -> dict[str, list[int]]:
    """The joints of the left and the right arm, where the names tell them apart."""
    words = [set(re.split(r"[^a-z]+", re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower())) for name in names]
    arms = {
        side: [joint for joint, found in enumerate(words) if found & {side, side[0]} and not found & _NOT_AN_ARM]
        for side in ("left", "right")
    }
    return arms if all(arms.values()) else {}
