"""Turning what a policy returns into checked arrays, and what an output counts for that does not decode."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from ...actions import Tokenizer
from ...actions.layout import ActionLayout
from ...episodes import Dataset
from ...samples.coding import ActionCoding
from ...samples.labels import labels_at
from ...support.errors import ConfigError, listed, option

NO_TOKEN = -1

_MOST_SHOWN = 8


@runtime_checkable
class _Tensor(Protocol):
    def detach(self) -> Any: ...


def wrong_output(output: Any, expected: str) -> ValueError:
    """The error for a policy's output, with what came and what was expected."""
    return ValueError(f"the policy returned {_described(output)}; expected {expected}")


def as_numpy(output: Any) -> Any:
    """`output` with torch tensors as arrays, and a list of dicts as a dict of lists."""
    if isinstance(output, np.ndarray):
        return output
    if isinstance(output, Mapping):
        return {key: as_numpy(part) for key, part in output.items()}
    if isinstance(output, list) and output and isinstance(output[0], Mapping):
        return {key: as_numpy([row[key] for row in output]) for key in output[0]}
    if isinstance(output, list | tuple):
        return (list if isinstance(output, list) else tuple)(map(as_numpy, output))
    if not isinstance(output, int | float | np.generic) and isinstance(output, _Tensor):  # the second test is slow
        tensor = output.detach().cpu()
        return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    return output


def as_numbers(output: Any, rows: int) -> np.ndarray:
    """An array of numbers with `rows` rows."""
    try:
        array = np.asarray(output)
    except ValueError as error:
        raise wrong_output(output, "one batch of actions of equal shape, and nothing else") from error
    if array.dtype.kind not in "biuf":
        raise wrong_output(output, "a batch of numbers")
    _check_rows(array, array.shape[:1], rows)
    return array


def as_actions(output: Any, space: spaces.Space, rows: int) -> Any:
    """A batch of `rows` actions with the shapes and dtypes of `space`."""
    if isinstance(space, spaces.Dict):
        if not isinstance(output, Mapping) or set(output) != set(space):
            raise wrong_output(output, f"a dict with the keys {list(space)}")
        return {key: as_actions(output[key], part, rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        parts = list(zip(*output, strict=True)) if isinstance(output, list) else output
        if not isinstance(parts, Collection) or len(parts) != len(space):
            raise wrong_output(output, f"a tuple of {len(space)} batches, for {space}")
        return tuple(as_actions(part, inner, rows) for part, inner in zip(parts, space, strict=True))
    if space.shape is None or space.dtype is None:
        return output
    if isinstance(output, Mapping):
        raise wrong_output(output, f"an array of shape {(rows, *space.shape)}, for the env's {type(space).__name__}")
    array = as_numbers(output, rows)
    if array.shape[1:] != space.shape and _without_ones(array.shape[1:]) != _without_ones(space.shape):
        is_chunk = space.shape and array.shape[2:] == space.shape
        advice = ""
        if is_chunk:
            advice = f". To play chunks of actions, give {option('io')}, or wrap the env in ActionChunks"
        raise wrong_output(array, f"shape {(rows, *space.shape)}, for the env's {type(space).__name__}{advice}")
    if array.dtype.kind == "f":
        if np.isnan(array).any():
            raise ValueError("the policy returned NaN")
        if space.dtype.kind != "f" and (array != array.round()).any():
            raise ValueError(f"the policy returned fractions, but {space} holds whole numbers")
    array = array.reshape(rows, *space.shape)
    _check_choices(array, space)
    return array.astype(space.dtype)


def as_tokens(output: Any, tokenizer: Tokenizer, rows: int, steps: int | None) -> np.ndarray:
    """Tokens as (rows, steps, K); `steps=None` takes what the rows usually hold.

    What is no whole number becomes NO_TOKEN, as does all of a row that has the wrong length. FAST's rows
    may come without their padding.
    """
    if isinstance(output, Mapping | str):
        raise wrong_output(output, f"tokens for {rows} rows")
    _check_rows(output, (len(output),) if isinstance(output, list | tuple) else np.shape(output)[:1], rows)
    given = [as_numbers([row], 1).ravel() for row in output]
    values = np.concatenate(given)
    if values.dtype.kind == "f" and 2 * np.sum(values > np.floor(values)) > len(values):  # actions, and not a slip
        raise wrong_output(output, f"whole-number tokens, {tokenizer.tokens_per_action} to an action or chunk")
    width, padding = tokenizer.tokens_per_action, getattr(tokenizer, "pad_token", None)
    steps = steps or max(1, round(np.median([len(row) for row in given]) / width))
    tokens = np.full((rows, steps * width), NO_TOKEN, np.int64)
    for target, row in zip(tokens, given, strict=True):
        if padding is not None and len(row) < len(target):
            row = np.pad(row.astype(float), (0, len(target) - len(row)), constant_values=padding)
        if len(row) == len(target):
            is_whole = row.dtype.kind != "f" or (row == row.round()) & (np.abs(row) < 2.0**53)
            np.copyto(target, row, casting="unsafe", where=is_whole)
    return tokens.reshape(rows, steps, width)


def refuse_integers(output: np.ndarray) -> None:
    """Integers for continuous actions are most likely tokens, which would pass for huge actions."""
    if output.dtype.kind in "iu":
        raise ConfigError(
            f"the policy returned integers of shape {output.shape} for continuous actions. If they are tokens, give "
            f"the tokenizer that it was trained with as {option('tokenizer')}, or its {option('io')}; if they are "
            "actions, return floats"
        )


def stacked(space: spaces.Space, actions: Sequence[Any]) -> Any:
    """Actions of `space` along a new first axis."""
    empty: Any = create_empty_array(space, len(actions))
    return concatenate(space, actions, empty)


def _check_rows(output: Any, found: tuple[int, ...], rows: int) -> None:
    if found != (rows,):
        raise wrong_output(
            output,
            f"a row for each of the {rows} observations. "
            "Wrap a function of one observation in gymreel.evaluation.per_observation",
        )


def _check_choices(actions: np.ndarray, space: spaces.Space) -> None:
    """Few envs check a discrete action: -1 may pass for the last one, and 50 for a push that no agent could give."""
    first: Any
    count: Any
    if isinstance(space, spaces.Discrete):
        first, count = space.start, space.n
    elif isinstance(space, spaces.MultiDiscrete):
        first, count = space.start, space.nvec
    elif isinstance(space, spaces.MultiBinary):
        first, count = 0, 2
    else:
        return
    if (outside := (actions < first) | (actions >= first + count)).any():
        raise ValueError(f"the policy returned {actions[outside][0]}, which is no action of {space}")


def _described(output: Any) -> str:
    if isinstance(output, np.ndarray):
        return f"shape {output.shape} of {output.dtype}"
    if isinstance(output, Mapping):
        entries = [f"{key!r}: {_described(part)}" for key, part in output.items()]
        return f"a dict of {{{listed(entries)}}}"
    if isinstance(output, list | tuple) and output:
        kinds = list(dict.fromkeys(map(_described, output[:_MOST_SHOWN])))
        return f"a {type(output).__name__} of {len(output)} ({', '.join(kinds)})"
    return f"{output!r:.100}"


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def failed_step_errors(coding: ActionCoding, dataset: Dataset) -> np.ndarray:
    """How far off each joint counts in a step whose tokens do not decode, so that valid tokens are never further off.

    It is the joint's whole range: from the lowest to the highest value that the recording has or the tokens can say.
    For an angle that wraps it is half a turn.
    """
    tokenizer, reach = coding.tokenizer, list(dataset.whole.bounds("action"))
    assert tokenizer is not None
    if tokenizer.horizon is None:
        space, one_step = tokenizer.token_space, replace(coding, horizon=None)
        labels = labels_at(one_step, dataset[0], 0)
        for tokens in (space.start, space.start + space.nvec - 1):
            if one_step.valid(tokens):
                reach.append(one_step.decode(tokens, labels.state, labels.actions))
    elif not coding.relative:  # FAST can say anything, so the range that it was fitted to stands in
        fitted = ActionLayout(tokenizer.action_space)
        for bound in (fitted.low, fitted.high):
            if bound.shape == reach[0].shape and np.isfinite(bound).all():
                reach.append(coding.normalizer.undo(bound) if coding.normalizer else bound)
    errors, quantities = np.ptp(np.array(reach, float), axis=0), dataset.schema.action
    for rotation in quantities.angle_by_angle.rotations:
        errors[list(rotation.columns)] = rotation.turn if rotation.form == "rotvec" else 2  # parts of a unit vector
    for number, column in enumerate(quantities):
        errors[number] = column.turn / 2 if column.turn else errors[number]
    return errors
