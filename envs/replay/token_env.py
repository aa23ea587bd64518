"""The replay env with tokens for actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ...actions import KINDS, Tokenizer, as_tokenizer, fit_tokenizer
from ...episodes.dataset import Dataset
from ...episodes.windows import padded_chunk
from ...support.errors import ConfigError
from ...support.files import PathLike
from . import Info, ReplayEnv


class BimanualReplayEnv(ReplayEnv):
    """`ReplayEnv` with token actions. `info["recorded_tokens"]` is the label, and earns a reward of 1.

    Args:
        tokenizer: A kind to fit to the whole recording, a dict of `kind` and its options, a saved file, or an object.
        vocab_size: For a tokenizer that is fitted here; by default 256, or what its kind is published with.
        options: Those of `ReplayEnv`.
    """

    def __init__(
        self,
        dataset: PathLike | Dataset | None = None,
        *,
        tokenizer: PathLike | Mapping[str, Any] | Tokenizer = "uniform",
        vocab_size: int | None = None,
        **options: Any,
    ) -> None:
        self._asked_for = tokenizer, vocab_size
        super().__init__(dataset, **options)

    def recorded_chunk(self, horizon: int) -> Info:
        labels = super().recorded_chunk(horizon)
        if self.tokenizer.horizon:
            state = self._state_at(min(self._step, len(self._episode) - 1))
            return labels | {"recorded_tokens": self.tokenizer.encode(labels["recorded_action"], state)}
        return labels | {"recorded_tokens": padded_chunk(self._tokens, self._step, horizon)[0]}

    def _set_up_actions(self) -> np.ndarray:
        if self._layout.is_discrete:
            raise ConfigError(
                f"{self.dataset.path}: its actions are discrete already; replay it with gymreel/Replay-v0"
            )
        self.tokenizer = _tokenizer_for(self.dataset, *self._asked_for)
        self.action_space: spaces.MultiDiscrete = self.tokenizer.token_space
        self._steps_an_action = self.tokenizer.horizon or 1
        space = self.tokenizer.action_space
        if isinstance(space, spaces.Box) and space.is_bounded():
            return (space.high.astype(float) - space.low).reshape(self._layout.width)
        return self._recorded_ranges()

    def _begin_episode(self) -> None:
        super()._begin_episode()
        if not self.tokenizer.horizon:
            actions = self._layout.structure(self._episode.actions)
            self._tokens = self.tokenizer.encode(actions, self._episode.observations.get("state"))

    def _labels(self, row: int) -> Info:
        if self.tokenizer.horizon:
            return self.recorded_chunk(self.tokenizer.horizon)
        return super()._labels(row) | {"recorded_tokens": self._tokens[row].copy()}

    def _score(self, action: Any, start: int, stop: int) -> tuple[np.ndarray | None, float, Info]:
        if self.tokenizer.horizon:
            return self._score_chunk(np.asarray(action), start, stop)
        tokens, recorded = np.asarray(action), self._tokens[start]
        if tokens.shape != recorded.shape:
            raise ValueError(f"an action is {len(recorded)} tokens, not an array of shape {tokens.shape}")
        flat = self._decoded(tokens, start, self._episode.actions[start])
        errors = self._errors(flat, self._episode.actions[start])
        return flat[None], np.count_nonzero(tokens == recorded) / len(recorded), errors

    def _score_chunk(self, tokens: np.ndarray, start: int, stop: int) -> tuple[np.ndarray | None, float, Info]:
        # Most rows of FAST's token space spell no chunk. They are flagged, since a policy may sample any of them.
        if self.action_space.contains(tokens) and not self.tokenizer.valid(tokens):
            return None, float(start - stop), {**self._errors.of_invalid_action(), "invalid_tokens": True}
        recorded = padded_chunk(self._episode.actions, start, self._steps_an_action)[0]
        flat = self._decoded(tokens, start, recorded)[: stop - start]
        errors = self._errors(flat, recorded[: stop - start])
        return flat, -errors["action_error"] * (stop - start), {**errors, "invalid_tokens": False}

    def _decoded(self, tokens: np.ndarray, step: int, recorded: np.ndarray) -> np.ndarray:
        action = self.tokenizer.decode(tokens, self._state_at(step))
        if isinstance(action, Mapping):  # RT-1's `order` may leave entries out; they count as right
            action = {**self._layout.structure(recorded), **action}
        return self._layout.flatten(action)

    def _state_at(self, step: int) -> np.ndarray | None:
        states = self._episode.observations.get("state") if self.tokenizer.relative else None
        return None if states is None else states[step]


def _tokenizer_for(dataset: Dataset, asked_for: Any, vocab_size: int | None) -> Tokenizer:
    options = dict(asked_for) if isinstance(asked_for, Mapping) else {"kind": asked_for}
    kind = options.pop("kind", "uniform")
    if isinstance(kind, str) and kind in KINDS:
        return fit_tokenizer(kind, dataset.whole, **{"vocab_size": vocab_size, **options})
    tokenizer = as_tokenizer(kind, dataset, **options)
    if vocab_size not in (None, tokenizer.vocab_size):
        raise ConfigError(f"vocab_size is {vocab_size}, but the tokenizer has {tokenizer.vocab_size} tokens")
    tokenizer.check_fits(dataset)
    return tokenizer
