"""What a policy's output means: a robot's actions, made relative, normalised or tokenized, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from ..actions import Tokenizer
from ..actions.layout import ActionLayout, chunk_space, chunk_steps
from ..actions.quantities import Quantities
from ..actions.recoding import Offsets, Recoding
from ..episodes import Dataset
from ..support.errors import ConfigError, listed

NORMALIZATIONS = ("mean_std", "min_max", "quantile")
_FARTHEST = 20  # half-spans. Percentiles that leave values farther out than this say nothing of a joint's moves.
_NOISE = 1e-7  # a spread below this share of the value is rounding


@dataclass(frozen=True, eq=False)
class Normalizer:
    """`(value - centre) / scale`. It never clips, so it can always be undone."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, method: str, statistics: Mapping[str, np.ndarray], skipped: Any = False) -> "Normalizer":
        """From statistics as `Dataset.stats` has them. A constant becomes 0, and `skipped` values stay as they are."""
        low, high = statistics["min"], statistics["max"]
        centre, scale = (low + high) / 2, (high - low) / 2
        if method == "mean_std":
            centre, scale = np.where(low == high, low, statistics["mean"]), statistics["std"]
        elif method == "quantile":
            middle, half_span = (statistics["q01"] + statistics["q99"]) / 2, (statistics["q99"] - statistics["q01"]) / 2
            is_telling = np.maximum(high - middle, middle - low) <= _FARTHEST * half_span
            centre, scale = np.where(is_telling, middle, centre), np.where(is_telling, half_span, scale)
        is_constant = scale <= _NOISE * np.abs(centre) + 1e-12
        return cls(np.where(skipped, 0.0, centre), np.where(is_constant | skipped, 1.0, scale))

    def apply(self, values: Any) -> np.ndarray:
        return np.asarray((values - self.centre) / self.scale, np.float32, order="C")

    def undo(self, values: Any) -> np.ndarray:
        return values * self.scale + self.centre

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], shape: tuple[int, ...]) -> "Normalizer":
        centre, scale = np.array(fields["centre"], float), np.array(fields["scale"], float)
        if not (centre.shape == scale.shape == shape and np.isfinite([centre, scale]).all() and (scale > 0).all()):
            raise ConfigError(f"a normalizer needs a finite centre and a positive scale, both of shape {shape}")
        return cls(centre, scale)


@dataclass(frozen=True, eq=False)
class ActionCoding:
    """Flat actions (..., A), or chunks (..., horizon, A), as a policy gives them.

    A `state` has the same leading axes, and is that of the observation. The stages that are set apply in the
    order `recoding`, `normalizer`, `tokenizer`; a tokenizer may have its own recoding.
    """

    layout: ActionLayout
    horizon: int | None = None
    tokenizer: Tokenizer | None = None
    recoding: Recoding | None = None
    normalizer: Normalizer | None = None
    groups: Mapping[str, list[int]] = field(default_factory=dict)  # the columns of each entry of a dict output
    start: int = 0  # the offset of a chunk's first action from the observation
    quantities: Quantities | None = None  # what the robot's actions mean; an io of version 1 does not know

    @cached_property
    def relative(self) -> Offsets | None:
        """The offsets, in whichever stage they are taken."""
        return (self.recoding and self.recoding.offsets) or (self.tokenizer.offsets if self.tokenizer else None)

    @cached_property
    def coded_layout(self) -> ActionLayout:
        """The layout of the policy's numbers before any tokens. It is the robot's, unless rotations become 6D."""
        if self.recoding is None or self.recoding.rotation is None:
            return self.layout
        return ActionLayout.recorded((("", (len(self.recoding.sources),), self.layout.dtype.name),))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of one output."""
        steps = () if self.horizon is None else (self.horizon,)
        if self.tokenizer:
            return (*(() if self.tokenizer.horizon else steps), self.tokenizer.tokens_per_action)
        return steps if self.layout.is_discrete else (*steps, self.coded_layout.width)

    @property
    def space(self) -> spaces.Space:
        """A new space of the outputs. That of a discrete action is the recording's to tell."""
        if self.tokenizer:
            return chunk_space(self.tokenizer.token_space, None if self.tokenizer.horizon else self.horizon)
        return spaces.Box(-np.inf, np.inf, self.shape, np.float32 if self.normalizer else self.layout.dtype.type)

    def label_steps(self, step: Any, length: Any) -> tuple[np.ndarray, np.ndarray]:
        """The steps whose actions make the label at `step` of an episode of `length`, and which are no padding."""
        steps, mask = chunk_steps(step + self.start, self.horizon or 1, length)
        if self.start < 0:  # before the episode, its first action is the padding
            steps, mask = np.maximum(steps, 0), mask & (steps >= 0)
        return (steps[..., 0], mask[..., 0]) if self.horizon is None else (steps, mask)

    def encode(self, actions: np.ndarray, state: Any) -> np.ndarray:
        if self.tokenizer:
            return self.tokenizer.encode(self.untokenized(actions, state), self._for_tokenizer(state))
        values = self._continuous(actions, state)
        return values.copy() if values is actions else np.asarray(values, order="C")

    def untokenized(self, actions: np.ndarray, state: Any) -> Any:
        """What the tokenizer is given."""
        return self.coded_layout.structure(self._continuous(actions, state), copy=False)

    def clipped(self, actions: np.ndarray, state: Any) -> np.ndarray:
        """For each joint of each step, whether the tokens cannot say its action."""
        if self.tokenizer is None:
            return np.zeros((*actions.shape, 1) if self.layout.is_discrete else actions.shape, bool)
        clipped = self.tokenizer.clipped(self.untokenized(actions, state), self._for_tokenizer(state))
        if self.recoding and self.recoding.rotation:
            return clipped @ np.eye(self.layout.width, dtype=bool)[self.recoding.sources]
        return clipped

    def decode(self, output: Any, state: Any, rest: np.ndarray | None = None) -> np.ndarray:
        """Flat actions. Entries that a tokenizer leaves out, as RT-1's `order` may, are those of `rest`."""
        if self.tokenizer is None:
            values = self._checked(self.joined(output), self.coded_layout)
        else:
            decoded = self.tokenizer.decode(output, self._for_tokenizer(state))
            if rest is not None and isinstance(decoded, dict):
                decoded = {**self.layout.structure(rest), **decoded}
            values = self.coded_layout.flatten(decoded)
        values = self.normalizer.undo(values) if self.normalizer else values
        return self.recoding.decode(values, state, self.horizon is not None) if self.recoding else values

    def valid(self, output: Any) -> np.ndarray:
        """Whether each output decodes."""
        if self.tokenizer is None:
            return np.asarray(np.isfinite(self.joined(output)).all(axis=tuple(range(-len(self.shape), 0))))
        valid = self.tokenizer.valid(output)
        return np.asarray(valid.all(axis=-1)) if len(self.shape) == 2 and valid.ndim else valid

    def joined(self, output: Any) -> np.ndarray:
        """An output as one array. It may be a dict of the named groups, whose keys may start with `action.`."""
        if self.recoding and self.recoding.rotation and isinstance(output, Mapping):
            sources = list(enumerate(self.recoding.sources))
            groups = {name: [n for n, source in sources if source in own] for name, own in self.groups.items()}
            return ActionCoding(self.coded_layout, groups=groups).joined(output)
        return self._joined(output)

    def flat(self, actions: Any) -> np.ndarray:
        """The robot's actions as one array, if they have the right shape and are finite."""
        return self._checked(self._joined(actions), self.layout)

    def _joined(self, output: Any) -> np.ndarray:
        if not isinstance(output, Mapping):
            return np.asarray(output)
        given = {str(key).removeprefix("action."): np.asarray(values) for key, values in output.items()}
        if not given or given.keys() != self.groups.keys():
            expected = f"the groups {listed(self.groups)}" if self.groups else "one array: the action has no groups"
            raise ValueError(f"the policy returned a dict of {listed(output)}; expected {expected}")
        if self.layout.is_dict:
            return self.layout.flatten(given)
        leading = max((values.shape[:-1] for values in given.values()), key=len)
        if all(len(columns) == 1 for columns in self.groups.values()):
            leading = min((values.shape for values in given.values()), key=len)
            leading = leading[:-1] if leading[-1:] == (1,) else leading
        joined = np.zeros((*leading, self.layout.width), self.layout.dtype)
        for name, columns in self.groups.items():
            if given[name].shape != (*leading, len(columns)) and (given[name].shape, len(columns)) != (leading, 1):
                raise ValueError(
                    f"the policy's group {name} has shape {given[name].shape}; expected {(*leading, len(columns))}"
                )
            joined[..., columns] = given[name].reshape(*leading, -1)
        return joined

    def _continuous(self, actions: np.ndarray, state: Any) -> np.ndarray:
        values = self.recoding.encode(actions, state, self.horizon is not None) if self.recoding else actions
        return self.normalizer.apply(values) if self.normalizer else values

    def _for_tokenizer(self, state: Any) -> Any:
        has_step_axis = state is not None and len(self.shape) == 2
        return np.asarray(state)[..., None, :] if has_step_axis else state

    def _checked(self, values: np.ndarray, layout: ActionLayout) -> np.ndarray:
        steps = () if self.horizon is None else (self.horizon,)
        expected = steps if layout.is_discrete else (*steps, layout.width)
        if values.dtype.kind not in "fiub" or values.shape[values.ndim - len(expected) :] != expected:
            raise ValueError(f"got {values.dtype} of shape {values.shape}; expected actions of shape {expected}")
        if not layout.is_discrete:
            layout.require_finite(values)
        return values


def groups_of(dataset: Dataset) -> dict[str, list[int]]:
    """The action's named groups and their columns: a dict action's entries, or GR00T's modalities."""
    layout = dataset.action_layout
    return (
        {part.name: [*range(layout.width)[part.columns]] for part in layout.parts}
        if layout.is_dict
        else dataset.action_groups
    )
