"""Decoding a token policy's predictions, and counting its right and invalid tokens."""

from typing import Any

import numpy as np

from ...actions import Tokenizer
from ...episodes import Dataset

COUNTS = ("right", "labels", "invalid", "given")


def decode_predictions(
    tokenizer: Tokenizer, dataset: Dataset, tokens: np.ndarray, state: np.ndarray | None
) -> np.ndarray:
    """Actions (N, horizon, A) from tokens (N, steps, K), with NaN where they do not decode.

    Relative tokens start from `state` (N, A), the one that the policy saw: later states would give the labels away.
    """
    valid = tokenizer.valid(tokens)
    width = len(dataset.action_names)
    actions = np.full((*valid.shape, tokenizer.horizon or 1, width), np.nan)
    if valid.any():
        start = None if state is None else state[np.nonzero(valid)[0]]
        decoded = dataset.action_layout.flatten(tokenizer.decode(tokens[valid], state=start))
        actions[valid] = decoded.reshape(-1, *actions.shape[2:])
    return actions.reshape(len(tokens), -1, width)


def count_tokens(
    tokenizer: Tokenizer,
    dataset: Dataset,
    tokens: np.ndarray,
    recorded: np.ndarray,
    mask: np.ndarray,
    state: np.ndarray | None,
) -> np.ndarray:
    """The `COUNTS` of tokens (N, steps, K), against recorded actions (N, horizon, ...) of which `mask` are real."""
    space: Any = tokenizer.token_space
    actions = dataset.action_layout.structure(recorded)
    if tokenizer.horizon is None:
        labels = tokenizer.encode(actions, state=None if state is None else state[:, None])[mask]
        tokens = tokens[mask]
        counted = np.ones(labels.shape, bool)
    else:
        labels = tokenizer.encode(actions, state=state)
        tokens = tokens[:, 0]
        counted = labels != tokenizer.pad_token  # type: ignore[attr-defined]
    invalid = (tokens < space.start) | (tokens >= space.start + space.nvec)
    return np.array([np.sum(counted & (tokens == labels)), counted.sum(), invalid.sum(), invalid.size])
