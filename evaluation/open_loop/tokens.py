"""Decoding a policy's predictions, and counting its right and invalid tokens."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...actions import FASTTokenizer
from ...samples.coding import ActionCoding
from ...samples.labels import Labels, clipped_labels

COUNTS = ("right", "labels", "invalid", "given", "clipped", "coded_steps")


def decode_predictions(coding: ActionCoding, outputs: np.ndarray, labels: Labels) -> np.ndarray:
    """Actions (N, horizon, A) from outputs (N, steps, K), with NaN where they do not decode.

    Offsets start from the state that the policy saw: later states would give the labels away.
    """
    recorded = labels.actions[:, None] if _is_one_row(coding) else labels.actions
    each_row = coding if _is_one_row(coding) else replace(coding, horizon=None)
    valid = each_row.valid(outputs)
    actions = np.full(recorded.shape, np.nan)
    if valid.any():
        state = None if labels.state is None else labels.state[np.nonzero(valid)[0]]
        actions[valid] = each_row.decode(outputs[valid], state, recorded[valid])
    return actions.reshape(labels.actions.shape)


def count_tokens(coding: ActionCoding, tokens: np.ndarray, labels: Labels) -> np.ndarray:
    """The `COUNTS` of tokens (N, steps, K)."""
    tokenizer: Any = coding.tokenizer
    right = coding.encode(labels.actions, labels.state)
    if isinstance(tokenizer, FASTTokenizer):
        tokens, counted = tokens[:, 0], right != tokenizer.pad_token
    else:
        tokens, right = tokens[labels.mask], right[labels.mask]
        counted = np.ones(right.shape, bool)
    space = tokenizer.token_space
    invalid = (tokens < space.start) | (tokens >= space.start + space.nvec)
    steps = clipped_labels(coding, labels).sum(), labels.mask.sum()
    return np.array([np.sum(counted & (tokens == right)), counted.sum(), invalid.sum(), invalid.size, *steps])


def _is_one_row(coding: ActionCoding) -> bool:
    """Whether one row of tokens stands for a whole chunk."""
    return bool(coding.tokenizer and coding.tokenizer.horizon)
