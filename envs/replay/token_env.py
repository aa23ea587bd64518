"""The replay env with tokens for actions."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from ...actions import Tokenizer
from ...actions.loading import is_kind, requested
from ...episodes.dataset import Dataset
from ...samples.playback import TokenPlayback
from ...support.errors import ConfigError
from ...support.files import PathLike
from .env import Info, ReplayEnv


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

    @property
    def tokenizer(self) -> Tokenizer:
        return self.playback.tokenizer

    def get_snapshot(self) -> Any:
        return super().get_snapshot(), self.playback.get_snapshot()

    def set_snapshot(self, state: Any) -> None:
        super().set_snapshot(state[0])
        self.playback.set_snapshot(state[1])

    def _set_up_actions(self) -> np.ndarray:
        if self._layout.is_discrete:
            raise ConfigError(
                f"{self.dataset.path}: its actions are discrete already; replay it with gymreel/Replay-v0"
            )
        tokenizer, vocab_size = self._asked_for
        options = {"vocab_size": vocab_size} if is_kind(requested(tokenizer)[0]) else {}
        self.playback = TokenPlayback(tokenizer, options, self.dataset, self._layout.space, horizon=None)
        if vocab_size not in (None, self.tokenizer.vocab_size):
            raise ConfigError(f"vocab_size is {vocab_size}, but the tokenizer has {self.tokenizer.vocab_size} tokens")
        self.action_space: spaces.MultiDiscrete = deepcopy(self.tokenizer.token_space)
        self._steps_an_action = self.tokenizer.horizon or 1
        space = self.tokenizer.action_space
        if isinstance(space, spaces.Box) and space.is_bounded():
            return (space.high.astype(float) - space.low).reshape(self._layout.width)
        return self._recorded_ranges()

    def _begin_episode(self) -> None:
        super()._begin_episode()
        self.playback.reset()

    def _labels(self, row: int) -> Info:
        if self.playback.coding.relative:
            self.playback.observe(self._episode.observations["state"][row])
        return self.playback.labeller.info(self._episode, self._step)

    def _score(self, action: Any, start: int, stop: int) -> tuple[np.ndarray | None, float, Info]:
        tokens, coding = np.asarray(action), self.playback.coding
        recorded, _, label, _ = self.playback.labeller.at(self._episode, start)
        # Most rows of FAST's token space spell no chunk. They are flagged, since a policy may sample any of them.
        flat = self.playback.decode(tokens, recorded, bool(coding.horizon) and self.action_space.contains(tokens))
        if flat is None:
            penalty = float(start - stop) if coding.horizon else 0.0
            return None, penalty, dict.fromkeys(self._error_names, 1.0) | {"invalid_tokens": True}  # a whole range off
        if coding.horizon:
            errors = self.errors_of(self._misses(flat, recorded)[: stop - start])
            return flat[: stop - start], -errors["action_error"] * (stop - start), {**errors, "invalid_tokens": False}
        if self.playback.chunk_state is not None:
            label = coding.encode(recorded, self.playback.chunk_state)
        errors = self.errors_of(self._misses(flat, recorded))
        return flat[None], np.count_nonzero(tokens == label) / len(label), errors
