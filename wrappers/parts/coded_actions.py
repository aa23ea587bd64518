"""What the wrappers share that take a policy's tokens, offsets or chunks."""

from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np

from ...actions.layout import ActionLayout
from ...samples.decoder import DecodesOutputs, OutputDecoder
from ...samples.labels import Labeller, Replay
from ...support.errors import ConfigError
from .base import Info, Reset, Step, Wrapper, layers

# An env that has had no valid output yet is not moved, and gives up after this many.
_MOST_FAILED_STARTS = 10


class CodedActions(Wrapper):
    """Steps the env with the actions that an output stands for. Over a replay env, `info` gets the labels.

    Where an evaluator tolerates outputs that do not decode, the env gets the last action that the policy chose.
    """

    _STATE: tuple[str, ...] = ("_last_actions", "_start")
    _last_row = -1  # the last of a chunk that is played

    def __init__(self, env: gymnasium.Env, **arguments: Any) -> None:
        super().__init__(env, **arguments)
        if any(isinstance(layer, DecodesOutputs) for layer in layers(env)):
            raise ConfigError(
                f"{type(self).__name__}: the env takes tokens already; gymreel/Replay-v0 takes plain actions"
            )
        self._replay = replay_beneath(env)
        self._last_actions: np.ndarray | None = None
        self._start: Reset | None = None

    def _decode_with(self, decoder: OutputDecoder, step_space: gymnasium.Space) -> None:
        self.output_decoder = decoder
        self._labeller = Labeller(decoder.coding)
        self._env_layout = decoder.coding.layout if decoder.coding.layout.is_discrete else ActionLayout(step_space)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self.output_decoder.reset()
        observation, info = self._begin(seed, options)
        self._last_actions, self._start = None, (observation, self._labelled(info))
        return self._start

    def step(self, action: Any) -> Step:
        if self._start is None:
            raise gymnasium.error.ResetNeeded(f"{type(self).__name__}: call reset before step")
        coding = self.output_decoder.coding
        actions = self.output_decoder.decode(action)
        if actions is not None:
            self._last_actions = actions
            observation, reward, terminated, truncated, info = self._play(actions)
        elif self._last_actions is None:
            is_given_up = self.output_decoder.invalid_outputs >= _MOST_FAILED_STARTS
            return self._start[0], 0.0, False, is_given_up, self._start[1] | {"invalid_tokens": True}
        else:
            held = (
                self._last_actions if coding.horizon is None else self._last_actions[[self._last_row] * coding.horizon]
            )
            observation, reward, terminated, truncated, info = self._play(held)
            info = info | {"invalid_tokens": True}
        return observation, reward, terminated, truncated, self._labelled(info)

    def get_snapshot(self) -> Any:
        return super().get_snapshot(), self.output_decoder.get_snapshot()

    def set_snapshot(self, state: Any) -> None:
        super().set_snapshot(state[0])
        self.output_decoder.set_snapshot(state[1])

    def _begin(self, seed: int | None, options: Info | None) -> Reset:
        raise NotImplementedError

    def _play(self, actions: np.ndarray) -> Step:
        """Step the env with one flat action, or a chunk of them."""
        raise NotImplementedError

    def _for_env(self, flat: np.ndarray) -> Any:
        """Flat actions in the env's structure and dtypes."""
        layout = self.output_decoder.coding.layout
        return self._env_layout.structure(self._env_layout.flatten(layout.structure(flat)) if layout.is_dict else flat)

    def _labelled(self, info: Info) -> Info:
        if self._replay is None:
            return info
        if self._labeller.coding is not self.output_decoder.coding:  # fitted again, to the chunks of a wrapper outside
            self._labeller = Labeller(self.output_decoder.coding)
        return info | self._labeller.info(*self._replay.replayed_step())


def play(step: Callable[[Any], Step], actions: Iterable[Any]) -> Step:
    """Step until the actions or the episode end, and sum the rewards."""
    total = 0.0
    for action in actions:
        observation, reward, terminated, truncated, info = step(action)
        total += float(reward)
        if terminated or truncated:
            break
    return observation, total, terminated, truncated, info


def replay_beneath(env: gymnasium.Env) -> Replay | None:
    return env.unwrapped if isinstance(env.unwrapped, Replay) else None


def require_single_steps(env: gymnasium.Env, user: str) -> None:
    """A chunk of labels holds consecutive recorded steps, so it is wrong for an env that takes several at a time."""
    for layer in layers(env):
        coded = layer.output_decoder.coding if isinstance(layer, DecodesOutputs) else layer
        steps = getattr(layer, "skip", None) or getattr(coded, "horizon", None)
        if steps and steps > 1:
            raise ConfigError(
                f"{user}: {type(layer).__name__} already plays {steps} recorded steps at a time; use one or the other"
            )
