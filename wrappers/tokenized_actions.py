"""Token actions for any env."""

from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from ..actions import Tokenizer, as_tokenizer
from ..support.errors import ConfigError, unknown
from ..support.files import PathLike
from .action_chunks import ActionChunks, chunk_space, is_replay, play, require_single_steps
from .parts.base import Info, Reset, Step, Wrapper, layers


class TokenizedActions(Wrapper):
    """Takes tokens, and steps the env with the actions that they stand for. FAST's tokens play a whole chunk.

    Over a replay env, `info["recorded_tokens"]` holds the tokens of the label.

    Args:
        tokenizer: A tokenizer, a path for `load_tokenizer`, or a kind. A kind is fitted to a replay env's recording,
            and else to the action space.
        state_key: The entry of a Dict observation that relative tokens start from.
        options: For `fit_tokenizer` or `load_tokenizer`.
    """

    def __init__(
        self, env: gymnasium.Env, tokenizer: Tokenizer | PathLike, state_key: str = "state", **options: Any
    ) -> None:
        super().__init__(env, tokenizer=tokenizer, state_key=state_key, **options)
        if any(isinstance(getattr(layer, "tokenizer", None), Tokenizer) for layer in layers(env)):
            raise ConfigError("TokenizedActions: the env takes tokens already; gymreel/Replay-v0 takes plain actions")
        chunks = next((layer for layer in layers(env) if isinstance(layer, ActionChunks)), None)
        step_space = (chunks.env if chunks else env).action_space
        dataset = env.get_wrapper_attr("dataset") if is_replay(env) else None
        if chunks and isinstance(tokenizer, str) and tokenizer == "fast":
            options = {"horizon": chunks.horizon, **options}
        self.tokenizer = as_tokenizer(tokenizer, step_space if dataset is None else dataset.whole, **options)
        self.tokenizer.check_fits(step_space)
        if dataset is not None:
            self.tokenizer.check_fits(dataset)

        self.action_space = deepcopy(self.tokenizer.token_space)  # Envs must not share its random numbers.
        self._chunk_space = None  # Set where this wrapper plays the chunks itself.
        horizon = self.tokenizer.horizon
        if chunks and self.tokenizer.relative:
            raise ConfigError("TokenizedActions: relative tokens need each step's state, so put ActionChunks outside")
        if chunks and horizon not in (None, chunks.horizon):
            raise ConfigError(f"TokenizedActions: the tokenizer's horizon is {horizon}, the env's {chunks.horizon}")
        if chunks and not horizon:
            self.action_space = chunk_space(self.action_space, chunks.horizon)
        elif horizon and not chunks:
            self._chunk_space = chunk_space(step_space, horizon)
            if dataset is not None:
                require_single_steps(env, "TokenizedActions")

        self._is_replay = dataset is not None
        self._state_key = state_key if isinstance(env.observation_space, spaces.Dict) else None
        self._state: np.ndarray | None = None
        if self.tokenizer.relative:
            _check_state(env.observation_space, state_key, self.tokenizer.tokens_per_action)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._observe(observation, info)

    def step(self, action: Any) -> Step:
        if self.tokenizer.relative and self._state is None:
            raise gymnasium.error.ResetNeeded("TokenizedActions: call reset before step")
        if np.shape(action)[:-1] != self.action_space.shape[:-1]:  # type: ignore[index]
            raise ValueError(f"tokens must have the shape {self.action_space.shape}, not {np.shape(action)}")
        decoded = _in_dtypes_of(self.env.action_space, self.tokenizer.decode(action, self._state))
        if self._chunk_space is None:
            observation, reward, terminated, truncated, info = self.env.step(decoded)
        else:
            observation, reward, terminated, truncated, info = play(self.env, iterate(self._chunk_space, decoded))
        return observation, reward, terminated, truncated, self._observe(observation, info)

    def recorded_chunk(self, horizon: int) -> Info:
        """The replay env's next `horizon` labels, with their tokens."""
        labels = self.env.get_wrapper_attr("recorded_chunk")(horizon)
        states = self.env.get_wrapper_attr("recorded_states")(horizon) if self.tokenizer.relative else None
        return {**labels, "recorded_tokens": self.tokenizer.encode(labels["recorded_action"], states)}

    def _observe(self, observation: Any, info: Info) -> Info:
        if self.tokenizer.relative:
            self._state = np.array(observation if self._state_key is None else observation[self._state_key])
        if not self._is_replay:
            return info
        if self._chunk_space is not None and self.tokenizer.horizon:
            return {**info, **self.recorded_chunk(self.tokenizer.horizon)}
        return {**info, "recorded_tokens": self.tokenizer.encode(info["recorded_action"], self._state)}


def _check_state(space: spaces.Space, key: str, width: int) -> None:
    if isinstance(space, spaces.Dict):
        if key not in space.spaces:
            raise ConfigError(f"TokenizedActions: relative tokens need a state: {unknown('state_key', key, space)}")
        space = space[key]
    if space.shape != (width,):
        raise ConfigError(f"TokenizedActions: relative tokens need a state of the action's {width} joints, not {space}")


def _in_dtypes_of(space: spaces.Space, action: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _in_dtypes_of(child, action[key]) for key, child in space.items()}
    is_whole = np.issubdtype(space.dtype, np.integer)
    return (np.rint(action) if is_whole else action).astype(space.dtype, copy=False)
