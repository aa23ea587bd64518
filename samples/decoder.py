"""A policy's outputs on their way into one env."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium import spaces

from ..actions import Tokenizer, as_tokenizer
from ..actions.kinds import options_of
from ..actions.layout import ActionLayout
from ..actions.loading import is_kind, requested
from ..episodes import Dataset
from ..support.errors import ConfigError
from .coding import ActionCoding
from .labels import warn_of_clipping


class OutputDecoder:
    """Decodes one output after another, from the state at which its chunk began.

    An output that does not decode is a ValueError. An evaluator sets `tolerates_invalid`: such an output then gives
    None, and counts in `invalid_outputs`. That count starts again in each episode.
    """

    is_fitted = False  # whether the tokenizer was fitted to the env's recording

    def __init__(self, coding: ActionCoding) -> None:
        self.coding = coding
        self.tolerates_invalid = False
        self.invalid_outputs = 0
        self._state: np.ndarray | None = None
        self.chunk_state: np.ndarray | None = None  # set while a chunk is played one step at a time

    @property
    def state(self) -> np.ndarray | None:
        """What offsets start from."""
        return self._state if self.chunk_state is None else self.chunk_state

    def reset(self) -> None:
        self.invalid_outputs = 0

    def observe(self, state: Any) -> None:
        self._state = np.array(state)

    def decode(self, output: Any, rest: np.ndarray | None = None, tolerate: bool = False) -> np.ndarray | None:
        """The flat actions that one output stands for."""
        coding = self.coding
        if coding.tokenizer and (tolerate or self.tolerates_invalid) and not coding.valid(output).all():
            self.invalid_outputs += 1
            return None
        output = coding.joined(output) if coding.tokenizer is None else np.asarray(output)
        if output.ndim != len(coding.shape) or output.shape[:-1] != coding.shape[:-1]:
            noun = "tokens" if coding.tokenizer else "an action"
            raise ValueError(f"got {output.dtype} of shape {output.shape}; expected {noun} of shape {coding.shape}")
        return coding.decode(output, self.state, rest)

    @contextmanager
    def one_chunk(self) -> Iterator[None]:
        """Within this, offsets go on starting from the state of now."""
        self.chunk_state = self._state
        try:
            yield
        finally:
            self.chunk_state = None

    def chunked(self, horizon: int) -> ActionCoding:
        """The coding of `horizon` outputs that are played as one chunk."""
        raise ConfigError("ActionChunks: PolicyView plays chunks itself; fit the io with horizon=")

    def get_snapshot(self) -> Any:
        return self._state, self.invalid_outputs

    def set_snapshot(self, state: Any) -> None:
        self._state, self.invalid_outputs = state


class TokenDecoder(OutputDecoder):
    """The decoder that an env's `tokenizer=` asks for. A kind is fitted to the whole recording, or else to `space`.

    Args:
        horizon: The length of the chunks that the tokens will code, if that is known by now.
    """

    def __init__(
        self, tokenizer: Any, options: dict[str, Any], dataset: Dataset | None, space: spaces.Space, horizon: int | None
    ) -> None:
        self._source, self._options = requested(tokenizer, **options)
        self._dataset, self._space = dataset, space
        self.is_fitted = is_kind(self._source) and dataset is not None
        super().__init__(self._coding_for(horizon))

    @property
    def tokenizer(self) -> Tokenizer:
        assert self.coding.tokenizer
        return self.coding.tokenizer

    def chunked(self, horizon: int) -> ActionCoding:
        if not self.coding.relative:
            return replace(self.coding, horizon=horizon)
        if self.coding.horizon:
            raise ConfigError("ActionChunks: the relative tokens beneath are chunks already")
        chunks = self._coding_for(horizon)
        self.coding = replace(chunks, horizon=None)
        return chunks

    def _coding_for(self, horizon: int | None) -> ActionCoding:
        source, options, dataset = self._source, self._options, self._dataset
        if (
            is_kind(source)
            and horizon
            and "horizon" in options_of(source)
            and (source == "fast" or options.get("relative"))
        ):
            options = {"horizon": horizon, **options}
        data = dataset.whole if dataset is not None and is_kind(source) else self._space
        tokenizer = as_tokenizer(source, data, **options)
        tokenizer.check_fits(self._space if dataset is None else dataset)
        layout = ActionLayout(self._space) if dataset is None else dataset.action_layout
        coding = ActionCoding(layout, tokenizer.horizon or horizon, tokenizer)
        if dataset is not None and not self.is_fitted:
            warn_of_clipping(coding, dataset)
        elif tokenizer.offsets and (horizon or 1) > tokenizer.offsets.chunk_length:
            warnings.warn(
                f"the relative tokens were fitted to chunks of {tokenizer.offsets.chunk_length}, and may clip the "
                f"larger offsets in chunks of {horizon}: fit them with horizon={horizon}",
                stacklevel=4,
            )
        return coding


@runtime_checkable
class DecodesOutputs(Protocol):
    """An env or wrapper whose actions are a policy's coded outputs."""

    output_decoder: OutputDecoder
