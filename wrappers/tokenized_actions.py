"""Token actions for any env."""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..actions import Tokenizer
from ..samples.decoder import TokenDecoder
from ..support.errors import ConfigError, unknown
from .action_chunks import ActionChunks
from .parts.base import Info, Reset, Step, layers
from .parts.coded_actions import CodedActions, play, require_single_steps


class TokenizedActions(CodedActions):
    """Takes tokens, and steps the env with the actions that they stand for. FAST's tokens play a whole chunk.

    Over a replay env, `info["recorded_tokens"]` holds the tokens of the label.

    Args:
        tokenizer: A tokenizer, a path for `load_tokenizer`, or a kind. A kind is fitted to a replay env's recording,
            and else to the action space.
        state_key: The entry of a Dict observation that relative tokens start from.
        options: For `fit_tokenizer` or `load_tokenizer`.
    """

    output_decoder: TokenDecoder

    def __init__(self, env: gymnasium.Env, tokenizer: Any, state_key: str = "state", **options: Any) -> None:
        super().__init__(env, tokenizer=tokenizer, state_key=state_key, **options)
        chunks = next((layer for layer in layers(env) if isinstance(layer, ActionChunks)), None)
        space, horizon = (chunks.env.action_space, chunks.horizon) if chunks else (env.action_space, None)
        dataset = self._replay.dataset if self._replay else None
        self._decode_with(TokenDecoder(tokenizer, options, dataset, space, horizon), space)
        self.tokenizer.check_fits(space)
        coding = self.output_decoder.coding
        if chunks and coding.horizon != horizon:
            raise ConfigError(f"TokenizedActions: the tokenizer's horizon is {coding.horizon}, the env's {horizon}")
        self._plays_chunks = bool(coding.horizon) and not chunks
        if self._plays_chunks and self._replay:
            require_single_steps(env, "TokenizedActions")
        self.action_space = deepcopy(coding.space)  # Envs must not share its random numbers.
        self._state_key = state_key if isinstance(env.observation_space, spaces.Dict) else None
        if coding.relative:
            _check_state(env.observation_space, state_key, coding.relative.state_width)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.output_decoder.tokenizer

    def _begin(self, seed: int | None, options: Info | None) -> Reset:
        start = self.env.reset(seed=seed, options=options)
        self._observe(start[0])
        return start

    def _play(self, actions: np.ndarray) -> Step:
        step = (
            play(self.env.step, map(self._for_env, actions))
            if self._plays_chunks
            else self.env.step(self._for_env(actions))
        )
        self._observe(step[0])
        return step

    def _observe(self, observation: Any) -> None:
        if self.output_decoder.coding.relative:
            self.output_decoder.observe(observation if self._state_key is None else observation[self._state_key])


def _check_state(space: spaces.Space, key: str, width: int) -> None:
    if isinstance(space, spaces.Dict):
        if key not in space.spaces:
            raise ConfigError(f"TokenizedActions: relative tokens need a state: {unknown('state_key', key, space)}")
        space = space[key]
    if space.shape != (width,):
        raise ConfigError(f"TokenizedActions: relative tokens need a state of {width} joints, not {space}")
