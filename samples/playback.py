"""Playing a policy's outputs in one env: which actions they stand for, and when each is played."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from ..actions import Tokenizer, as_tokenizer
from ..actions.layout import ActionLayout
from ..actions.loading import is_kind, options_of, requested
from ..episodes import Dataset
from ..support.arguments import share, whole_number
from ..support.errors import ConfigError
from .coding import ActionCoding
from .labels import Labeller, warn_of_clipping


class Playback:
    """Turns one output after another into flat actions. It steps no env, so any env or row of a vector env can use it.

    `take` lays an output's actions over those that are planned, and `advance` hands out the next ones.

    An output that does not decode is a ValueError. An evaluator sets `tolerates_invalid`: the last action that the
    policy chose is then held, and the output counts in `invalid_outputs`. That count starts again in each episode.

    Args:
        execute: How many actions are played for each output; by default all.
        ensemble: The decay of ACT's temporal ensembling.
    """

    is_fitted = False  # whether the tokenizer was fitted to the env's recording
    _STATE = ("invalid_outputs", "_state", "_plan", "_votes", "_played")

    def __init__(self, coding: ActionCoding, execute: int | None = None, ensemble: float | None = None) -> None:
        self.coding, self.labeller = coding, Labeller(coding)
        self.ensemble = None if ensemble is None else share("ensemble", ensemble)
        if ensemble is not None and (coding.horizon is None or coding.layout.is_discrete or execute not in (None, 1)):
            raise ConfigError("ensemble needs an io with chunks of continuous actions, and plays one action a step")
        most = 1 if ensemble is not None else coding.horizon or 1
        self.execute = most if execute is None else whole_number("execute", execute, 1, most)
        self.tolerates_invalid = False
        self.chunk_state: np.ndarray | None = None  # set while a chunk is played one step at a time
        self._state: np.ndarray | None = None
        self.reset()

    def reset(self) -> None:
        self.invalid_outputs = 0
        self._plan = self._played = np.zeros(0)  # the actions from the coming step on, and those handed out last
        self._votes = np.zeros(0, int)  # how many outputs each planned action is the ensemble of

    def observe(self, state: Any) -> None:
        """Note the state that the policy sees, which its offsets start from."""
        self._state = np.array(state)

    def decode(self, output: Any, rest: np.ndarray | None = None, tolerate: bool = False) -> np.ndarray | None:
        """The flat actions that one output stands for, or None if it is invalid and that is tolerated."""
        coding = self.coding
        if coding.tokenizer and (tolerate or self.tolerates_invalid) and not coding.valid(output).all():
            self.invalid_outputs += 1
            return None
        output = coding.joined(output) if coding.tokenizer is None else np.asarray(output)
        if output.ndim != len(coding.shape) or output.shape[:-1] != coding.shape[:-1]:
            noun = "tokens" if coding.tokenizer else "an action"
            raise ValueError(f"got {output.dtype} of shape {output.shape}; expected {noun} of shape {coding.shape}")
        return coding.decode(output, self._state if self.chunk_state is None else self.chunk_state, rest)

    def take(self, output: Any) -> bool:
        """Plan an output's actions, and say whether it was valid. Before the first valid one, nothing is planned."""
        actions = self.decode(output)
        if actions is not None:
            self._lay(actions[None] if self.coding.horizon is None else actions)
        elif len(self._played):
            self._lay(self._played[-1:].repeat(self.coding.horizon or 1, axis=0))
        return actions is not None

    def advance(self, steps: int) -> np.ndarray:
        """The actions of the next steps."""
        self._played, self._plan = self._plan[:steps], self._plan[steps:]
        return self._played

    def _lay(self, chunk: np.ndarray) -> None:
        self._plan = chunk if self.ensemble is None else self._ensembled(chunk, self.ensemble)

    def _ensembled(self, chunk: np.ndarray, decay: float) -> np.ndarray:
        """A running mean for each step, in which the ith oldest prediction weighs `exp(-decay * i)`."""
        plan, votes = np.array(chunk, float), np.ones(len(chunk), int)
        if known := len(self._plan):
            earlier, weights = self._votes[-known:], np.exp(-decay * np.arange(len(chunk)))
            shares = (weights / weights.cumsum())[earlier, None]
            plan[:known], votes[:known] = self._plan + shares * (plan[:known] - self._plan), earlier + 1
        self._votes = votes
        return plan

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

    def get_snapshot(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._STATE}

    def set_snapshot(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class TokenPlayback(Playback):
    """The playback that an env's `tokenizer=` asks for. A kind is fitted to the whole recording, or else to `space`.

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
        """Offsets grow along a chunk, so a relative kind is fitted again, to this horizon."""
        if not self.coding.relative:
            return replace(self.coding, horizon=horizon)
        if self.coding.horizon:
            raise ConfigError("ActionChunks: the relative tokens beneath are chunks already")
        chunks = self._coding_for(horizon)
        self.coding = replace(chunks, horizon=None)
        self.labeller = Labeller(self.coding)
        return chunks

    def _coding_for(self, horizon: int | None) -> ActionCoding:
        source, options, dataset = self._source, self._options, self._dataset
        codes_chunks = is_kind(source) and (source == "fast" or options.get("relative"))
        if horizon and codes_chunks and "horizon" in options_of(source):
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
