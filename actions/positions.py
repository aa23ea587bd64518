"""Which state column, if any, is each action column's position."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from ..support.arguments import whole_number
from ..support.errors import ConfigError
from .chunks import MAX_HORIZON
from .layout import ActionLayout

Positions = tuple[int | None, ...]
GRIPPER = re.compile(r"grip|finger|thumb|jaw|claw|hand(?![a-z])", re.IGNORECASE)

# The share of an action's variance that is left once a state column is taken for it.
_PLAIN_MATCH, _LOOSE_MATCH = 0.1, 0.5
_FOLLOWS_MOVES = 0.5  # a correlation
_MOST_STEPS = 2000
_ODD_SCALE = 8
_FEWEST_STEPS = 16  # for a correlation to mean something


def position_columns(
    episodes: Sequence[tuple[np.ndarray, np.ndarray]],
    action_names: Sequence[str] | None = None,
    state_names: Sequence[str] | None = None,
    same_units: bool = True,
) -> Positions:
    """For each action column, the state column that it is a target for: by joint name first, then from the data.

    An action that says how far to move has no position, whatever it is called.

    Args:
        episodes: Pairs of (T, A) actions and (T, S) states.
        same_units: False also pairs a joint whose state has another scale, offset or sign than its action.
    """
    actions, states, following = _sampled(_of_usual_scale(episodes))
    errors = _squared_errors(actions, states)
    is_move = _tells_the_change(actions, states, following) & (
        errors > np.square(actions).mean(axis=0)[:, None]
    )  # zero would be nearer
    misfit = errors / (actions.var(axis=0)[:, None] + 1e-12) if same_units else 1 - correlation(actions, states) ** 2
    columns = {name: column for column, name in enumerate(state_names or ())}
    named = {joint: columns[name] for joint, name in enumerate(action_names or ()) if name in columns}
    found = {joint: column for joint, column in named.items() if not is_move[joint, column]}

    misfit[is_move] = misfit[list(named)] = misfit[:, list(named.values())] = np.inf
    matched = _best_pairs(misfit)
    moving = {*np.flatnonzero(np.ptp(actions, axis=0)).tolist()} or {*range(len(misfit))}
    if 2 * len(moving & {*found, *matched}) >= len(moving):  # a lone match, such as a gripper, says little
        found |= matched
    in_order = {joint for joint, column in found.items() if joint == column}
    if misfit.shape[0] == misfit.shape[1] and 2 * len(moving & in_order) > len(moving):
        # The rest keep their order too: a gripper that holds an object does not reach its target.
        free = {*range(len(misfit))} - {*found, *found.values()}
        found |= {joint: joint for joint in free if not is_move[joint, joint]}
    return tuple(found.get(joint) for joint in range(len(misfit)))


def _of_usual_scale(episodes: Sequence[tuple[np.ndarray, np.ndarray]]) -> Sequence[tuple[np.ndarray, np.ndarray]]:
    """One episode in degrees among others in radians would outweigh them all."""
    scales = np.array([[np.abs(values).mean() for values in pair] for pair in episodes])
    is_usual = (scales <= _ODD_SCALE * np.median(scales, axis=0)).all(axis=1)
    return list(compress(episodes, is_usual)) or episodes


def _squared_errors(actions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """(A, S): the mean squared error of taking each state column for each action column."""
    action_mean, state_mean = actions.mean(axis=0), states.mean(axis=0)
    covariance = (actions - action_mean).T @ (states - state_mean) / len(actions)
    return actions.var(axis=0)[:, None] + states.var(axis=0) - 2 * covariance + (action_mean[:, None] - state_mean) ** 2


def correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each column of `left` with each of `right`; 0 where one is constant."""
    left, right = ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12) for values in (left, right))
    return left.T @ right / len(left)


def _sampled(episodes: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """Evenly spaced actions, with the state before and after each."""
    stride = 1 + sum(len(actions) for actions, _ in episodes) // _MOST_STEPS
    steps = [np.arange(0, max(1, len(actions) - 1), stride) for actions, _ in episodes]
    rows = [
        (actions[at], states[at], states.take(at + 1, axis=0, mode="clip"))
        for at, (actions, states) in zip(steps, episodes, strict=True)
    ]
    return [np.concatenate(column, dtype=float) for column in zip(*rows, strict=True)]


def _tells_the_change(actions: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(A, S): whether the action tells the state's next change better than it tells the state."""
    if len(actions) < _FEWEST_STEPS:
        return np.zeros((actions.shape[1], before.shape[1]), bool)
    with_change, with_state = correlation(actions, after - before), correlation(actions, after)
    return (np.abs(with_change) > _FOLLOWS_MOVES) & (1 - with_change**2 < (1 - with_state**2) * 0.9)


def _best_pairs(misfit: np.ndarray) -> dict[int, int]:
    """Each column at most once: those that plainly stand in the same order, then the closest pairs."""
    pairs = {joint: joint for joint in np.flatnonzero(misfit.diagonal() < _PLAIN_MATCH).tolist()}
    close = np.argwhere(misfit < _LOOSE_MATCH).tolist()
    for joint, column in sorted(close, key=lambda pair: misfit[pair[0], pair[1]]):
        if joint not in pairs and column not in pairs.values():
            pairs[joint] = column
    return pairs


class Offsets:
    """Which joints are given less their position, and where in the state that is.

    Args:
        relative_joints: A flag for each joint.
        state_columns, state_width: Each joint's column in the state, where the state is not laid out as the action.
        chunk_length: How many steps from one state the offsets were fitted to.
    """

    def __init__(
        self,
        layout: ActionLayout,
        relative_joints: Any,
        state_columns: Sequence[int] | None = None,
        state_width: int | None = None,
        chunk_length: int = 1,
    ) -> None:
        self._layout = layout
        self.joints = layout.per_joint("relative_joints", relative_joints, bool)
        self.state_width = layout.width if state_width is None else whole_number("state_width", state_width)
        self.chunk_length = whole_number("chunk_length", chunk_length, 1, MAX_HORIZON)
        own = np.arange(layout.width)
        columns = own if state_columns is None else layout.per_joint("state_columns", state_columns, int)
        if not ((columns >= 0) & (columns < self.state_width)).all():
            raise ConfigError(f"state_columns must lie within the state's {self.state_width} values")
        self._columns = None if self.state_width == layout.width and (columns == own)[self.joints].all() else columns

    def origin(self, state: Any) -> np.ndarray:
        """What is taken from an action: its position in the relative joints, and 0 in the rest."""
        if state is None:
            raise ConfigError("relative actions need the current state: pass state=, or use a recording that has one")
        values = np.asarray(state, self._layout.dtype)
        if values.shape[-1:] != (self.state_width,):
            raise ConfigError(
                f"relative actions need a state of {self.state_width} joints, not one of shape {values.shape}"
            )
        values = values if self._columns is None else values[..., self._columns]
        self._layout.require_finite(values, "the state")
        return values * self.joints

    def to_dict(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        arguments: dict[str, Any] = {"relative_joints": self.joints.tolist()}
        if self._columns is not None:
            arguments |= {"state_columns": self._columns.tolist(), "state_width": self.state_width}
        return arguments | ({"chunk_length": self.chunk_length} if self.chunk_length > 1 else {})
