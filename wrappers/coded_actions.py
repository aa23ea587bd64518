"""Wrappers that take a policy's chunks or tokens, and step the env with the actions that they stand for."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from ..actions import Tokenizer
from ..actions.layout import MAX_HORIZON, ActionLayout, chunk_space
from ..samples.coding import ActionCoding
from ..samples.labels import Labeller, Replay
from ..samples.playback import Playback, TokenPlayback
from ..support.arguments import whole_number
from ..support.errors import ConfigError, unknown
from .parts.base import Info, Reset, Step, Wrapper, layers
from .parts.layers import WrapperTraits

# An env that has had no valid output yet is not moved, and gives up after this many.
_MOST_FAILED_STARTS = 10


class StepListener(Protocol):
    """Is told of each reset and step of the env directly beneath an `ActionPlayer`."""

    def on_reset(self, observation: Any, info: Info) -> None: ...
    def on_step(self, action: Any, step: Step) -> None: ...


class ActionPlayer(Wrapper):
    """A wrapper whose step may be several steps of the env beneath. Over a replay env, `info` gets the labels."""

    def __init__(self, env: gymnasium.Env, **arguments: Any) -> None:
        super().__init__(env, **arguments)
        self.listeners: list[StepListener] = []
        self._replay = env.unwrapped if isinstance(env.unwrapped, Replay) else None

    def _reset_env(self, seed: int | None, options: Info | None) -> Reset:
        start = self.env.reset(seed=seed, options=options)
        for listener in self.listeners:
            listener.on_reset(*start)
        return start

    def _play(self, actions: Iterable[Any]) -> Step:
        """Step until the actions or the episode end, and sum the rewards."""
        total, step = 0.0, self._step_env if self.listeners else self.env.step
        for action in actions:
            observation, reward, terminated, truncated, info = step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info

    def _step_env(self, action: Any) -> Step:
        if not self.listeners:
            return self.env.step(action)
        step = self.env.step(deepcopy(action))  # an env may write into its action
        for listener in self.listeners:
            listener.on_step(action, step)
        return step

    def _require_single_steps(self) -> None:
        """A chunk of labels holds consecutive recorded steps, so it is wrong for an env that takes several at once."""
        for layer in layers(self.env) if self._replay else ():
            playback = _own_playback(layer)
            steps = playback.coding.horizon if playback else getattr(layer, "skip", getattr(layer, "horizon", None))
            if steps and steps > 1:
                raise ConfigError(
                    f"{type(self).__name__}: {type(layer).__name__} already plays {steps} recorded steps at a time; "
                    "use one or the other"
                )


class ActionChunks(ActionPlayer):
    """Takes `horizon` actions along a new first axis, plays them in turn and sums the rewards.

    A chunk stops where the episode ends. Relative tokens beneath all start from the state at its first step. Over a
    replay env, the labels in `info` become chunks, with `recorded_mask`.
    """

    traits = WrapperTraits(place=8.2)
    _STATE = ()

    def __init__(self, env: gymnasium.Env, horizon: int) -> None:
        super().__init__(env, horizon=horizon)
        self.horizon = whole_number("horizon", horizon, most=MAX_HORIZON)
        self.action_space = chunk_space(env.action_space, self.horizon)
        self._shape = self.action_space.shape
        self._require_single_steps()
        self._tokens = playback_of(env)
        if self._tokens:
            self._labeller = Labeller(self._tokens.chunked(self.horizon))
        elif self._replay:
            self._labeller = Labeller(ActionCoding(self._replay.dataset.action_layout, self.horizon))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        observation, info = self._reset_env(seed, options)
        return observation, info | self._labeller.info(*self._replay.replayed_step()) if self._replay else info

    def step(self, action: Any) -> Step:
        if type(action) is not np.ndarray or action.shape != self._shape:
            _check_chunk(self.action_space, action)
            action = iterate(self.action_space, action) if self._shape is None else np.asarray(action)
        if self._tokens and self._tokens.coding.relative:
            with self._tokens.one_chunk():
                step = self._play(action)
        else:
            step = self._play(action)
        return (*step[:4], step[4] | self._labeller.info(*self._replay.replayed_step())) if self._replay else step


class CodedActions(ActionPlayer):
    """Plays each output through a `Playback`. A subclass says how the env is reset, stepped and observed."""

    _STATE: tuple[str, ...] = ("_start",)
    playback: Playback

    def __init__(self, env: gymnasium.Env, **arguments: Any) -> None:
        super().__init__(env, **arguments)
        if playback_of(env):
            raise ConfigError(
                f"{type(self).__name__}: the env takes tokens already; gymreel/Replay-v0 takes plain actions"
            )
        self._start: Reset | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        self.playback.reset()
        observation, info = self._begin(seed, options)
        self._start = observation, self._labelled(info) if self._replay else info
        return self._start

    def step(self, action: Any) -> Step:
        if self._start is None:
            raise gymnasium.error.ResetNeeded(f"{type(self).__name__}: call reset before step")
        playback = self.playback
        playback.take(decoded := playback.decode(action))
        actions, is_valid = playback.advance(playback.execute), decoded is not None
        if not len(actions):
            is_given_up = playback.invalid_outputs >= _MOST_FAILED_STARTS
            return self._start[0], 0.0, False, is_given_up, self._start[1] | {"invalid_tokens": True}
        step = self._execute(actions)
        if is_valid and not self._replay:
            return step
        info = step[4] if is_valid else step[4] | {"invalid_tokens": True}
        return *step[:4], self._labelled(info) if self._replay else info

    def get_snapshot(self) -> Any:
        return super().get_snapshot(), self.playback.get_snapshot()

    def set_snapshot(self, state: Any) -> None:
        super().set_snapshot(state[0])
        self.playback.set_snapshot(state[1])

    def _begin(self, seed: int | None, options: Info | None) -> Reset:
        raise NotImplementedError

    def _execute(self, actions: Any) -> Step:
        """Step the env with these flat actions."""
        raise NotImplementedError

    def _labelled(self, info: Info) -> Info:
        assert self._replay
        return info | self.playback.labeller.info(*self._replay.replayed_step())


class TokenizedActions(CodedActions):
    """Takes tokens, and steps the env with the actions that they stand for. FAST's tokens play a whole chunk.

    Over a replay env, `info["recorded_tokens"]` holds the tokens of the label.

    Args:
        tokenizer: A tokenizer, a path for `load_tokenizer`, or a kind. A kind is fitted to a replay env's recording,
            and else to the action space.
        state_key: The entry of a Dict observation that relative tokens start from.
        options: For `fit_tokenizer` or `load_tokenizer`.
    """

    traits = WrapperTraits(place=8.1)
    playback: TokenPlayback

    def __init__(self, env: gymnasium.Env, tokenizer: Any, state_key: str = "state", **options: Any) -> None:
        super().__init__(env, tokenizer=tokenizer, state_key=state_key, **options)
        chunks = next((layer for layer in layers(env) if isinstance(layer, ActionChunks)), None)
        space, horizon = (chunks.env.action_space, chunks.horizon) if chunks else (env.action_space, None)
        dataset = self._replay.dataset if self._replay else None
        self.playback = TokenPlayback(tokenizer, options, dataset, space, horizon)
        self.tokenizer.check_fits(space)
        coding = self.playback.coding
        if chunks and coding.horizon != horizon:
            raise ConfigError(f"TokenizedActions: the tokenizer's horizon is {coding.horizon}, the env's {horizon}")
        if coding.horizon and not chunks:
            self._require_single_steps()
        self._env_takes_chunks, self._for_env = bool(chunks), env_actions(coding.layout, space)
        self.action_space = deepcopy(coding.space)  # Envs must not share its random numbers.
        self._state_key = state_key if isinstance(env.observation_space, spaces.Dict) else None
        if coding.relative:
            _check_state(env.observation_space, state_key, coding.relative.state_width)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.playback.tokenizer

    def _begin(self, seed: int | None, options: Info | None) -> Reset:
        start = self._reset_env(seed, options)
        self._observe(start[0])
        return start

    def _execute(self, actions: Any) -> Step:
        if self._env_takes_chunks or len(actions) == 1:
            step = self._step_env(self._for_env(actions if self._env_takes_chunks else actions[0]))
        else:
            step = self._play(map(self._for_env, actions))
        self._observe(step[0])
        return step

    def _observe(self, observation: Any) -> None:
        if self.playback.coding.relative:
            self.playback.observe(observation if self._state_key is None else observation[self._state_key])


def playback_of(env: gymnasium.Env) -> Playback | None:
    """The playback of the layer that takes tokens, or other outputs in the policy's own units."""
    return next(filter(None, map(_own_playback, layers(env))), None)


def _own_playback(layer: Any) -> Playback | None:
    playback = vars(layer).get("playback")
    return playback if isinstance(playback, Playback) else None


def env_actions(layout: ActionLayout, space: spaces.Space) -> Callable[[np.ndarray], Any]:
    """A function from flat actions in `layout` to the structure and dtypes of an env's `space`."""
    if layout.is_discrete:
        return layout.structure
    return partial(_by_entry_name, layout, ActionLayout(space)) if layout.is_dict else ActionLayout(space).structure


def _by_entry_name(ours: ActionLayout, theirs: ActionLayout, flat: np.ndarray) -> Any:
    return theirs.structure(theirs.flatten(ours.structure(flat)))


def _check_chunk(space: spaces.Space, chunk: Any, name: str = "a chunk") -> None:
    """Refuse a wrong chunk before any of it is played."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            if not isinstance(chunk, Mapping) or key not in chunk:
                raise ValueError(f"ActionChunks: {name} must be a dict with the entry {key!r}")
            _check_chunk(child, chunk[key], f"the entry {key!r}")
    elif space.shape is not None and np.shape(chunk) != space.shape:
        raise ValueError(f"ActionChunks: {name} must have the shape {space.shape}, not {np.shape(chunk)}")


def _check_state(space: spaces.Space, key: str, width: int) -> None:
    if isinstance(space, spaces.Dict):
        if key not in space.spaces:
            raise ConfigError(f"TokenizedActions: relative tokens need a state: {unknown('state_key', key, space)}")
        space = space[key]
    if space.shape != (width,):
        raise ConfigError(f"TokenizedActions: relative tokens need a state of {width} joints, not {space}")
