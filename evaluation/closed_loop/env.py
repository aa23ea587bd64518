"""How episodes are played, wherever that is."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ...envs.atari.quick_resets import quicken_resets
from ...envs.factory.build import make
from ...envs.replay import ReplayEnv
from ...samples.coding import ActionCoding, groups_of
from ...samples.decoder import DecodesOutputs, OutputDecoder
from ...support.arguments import whole_number
from ...support.errors import ConfigError
from ...support.success import success_in
from ...wrappers import ActionChunks, PolicyView, RecordEpisodes
from ...wrappers.parts.base import Info, Step
from ...wrappers.parts.coded_actions import CodedActions
from ...wrappers.parts.layers import layers
from ...wrappers.parts.normalizer_files import require_statistics
from ..journal import EpisodeRecord
from .whole_games import Scorer, WholeGames, either, numbers_in


@dataclass(frozen=True)
class Rules:
    """`keep_actions` puts an episode's actions in its record, for filming. `keep_checksum` puts their sums there."""

    seed: int
    seeds: tuple[int, ...] | None
    max_steps: int | None
    epsilon: float
    keep_actions: bool = False
    keep_checksum: bool = False

    def episode_seed(self, index: int) -> int:
        if self.seeds is not None:
            return self.seeds[index]
        return int(np.random.SeedSequence([self.seed, index]).generate_state(1)[0])


def checked_seeds(seeds: Any, episodes: int | None) -> tuple[int, ...] | None:
    if seeds is None:
        return None
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise ConfigError(f"seeds must hold a seed for each episode, such as range(50), not {seeds!r}")
    checked = tuple(whole_number("each of seeds", seed, least=0) for seed in seeds)
    if not checked or episodes not in (None, len(checked)):
        raise ConfigError(f"seeds must hold a seed for each of {episodes or 'the'} episodes, but has {len(checked)}")
    return checked


def checked_epsilon(epsilon: Any) -> float:
    if not isinstance(epsilon, Real) or not 0 <= float(epsilon) <= 1:
        raise ConfigError(f"epsilon must be a probability from 0 to 1, not {epsilon!r}")
    return float(epsilon)


@dataclass(frozen=True)
class Stage:
    """All that a process needs to build the env.

    `view` holds `PolicyView`'s arguments, if there is an io. `record` is the folder that gets the episodes.
    """

    build: Callable[[], gymnasium.Env]
    view: Mapping[str, Any] | None
    registered_wrappers: int = 0
    record: Path | None = None

    def bare_env(self) -> gymnasium.Env:
        """The user's env, checked."""
        env = self.build()
        if not isinstance(env, gymnasium.Env):
            raise ConfigError(f"evaluate needs a Gymnasium env, not {env!r}; GymToGymnasium adapts a Gym one")
        require_statistics(env)
        return env

    def viewed(self, env: gymnasium.Env) -> gymnasium.Env:
        """`env` as the policy has it."""
        return env if self.view is None else PolicyView(env, **self.view)


def env_builder(config: Any, overrides: Mapping[str, Any], renders: bool = False) -> Callable[[], gymnasium.Env]:
    if isinstance(overrides.get("env", config), gymnasium.Env | gymnasium.vector.VectorEnv):
        raise ConfigError("evaluate builds its own envs: give it a config, or a function that returns a new env")
    if not callable(config):
        rendering: dict[str, Any] = {"render_mode": "rgb_array"} if renders else {}
        return partial(make, config, **{"mode": "eval", **overrides, **rendering})
    if overrides:
        raise ConfigError(f"unknown arguments {list(overrides)}: a function that builds the env takes no overrides")
    return config


def output_decoder(env: gymnasium.Env) -> OutputDecoder | None:
    """The decoder of an env that takes tokens, or other outputs in the policy's own units."""
    return next((layer.output_decoder for layer in layers(env) if isinstance(layer, DecodesOutputs)), None)


def output_coding(env: gymnasium.Env) -> ActionCoding | None:
    """What the policy's outputs mean in `env`, where its tokens, its io or its recording tell."""
    if decoder := output_decoder(env):
        hides_tokens = decoder.coding.tokenizer and not isinstance(env.action_space, gymnasium.spaces.MultiDiscrete)
        return None if hides_tokens else decoder.coding
    if isinstance(env.unwrapped, ReplayEnv):
        return ActionCoding(env.unwrapped.dataset.action_layout, None, None, groups=groups_of(env.unwrapped.dataset))
    return None


_CHECKSUM_PERIOD = 7


class Player(gymnasium.Wrapper):
    """An env as one row of an evaluation: `reset(options={"index": i})` starts episode i.

    An info holds "record" at an episode's end. Before that, "seen" holds what the policy may see: a replay env's
    instruction and never its labels, or another env's whole info if `options["info"]` asked for it. `watch` wraps the
    env where each single step passes.
    """

    def __init__(self, stage: Stage, rules: Rules, watch: Callable[[gymnasium.Env], Any] | None = None) -> None:
        env = stage.bare_env()
        quicken_resets(env)
        # A view directly on a replay env has it decode smaller frames, which the recorder beneath must not get.
        env = stage.viewed(env if stage.record is None else gymnasium.Wrapper(env))
        self._games = WholeGames(env, stage.registered_wrappers)
        super().__init__(self._games)
        self._rules, self._keeps_notes = rules, rules.keep_actions or rules.keep_checksum
        self._replay = self.unwrapped if isinstance(self.unwrapped, ReplayEnv) else None
        self._random_actions = deepcopy(self.action_space) if rules.epsilon else None
        self._decoder = output_decoder(env)
        if self._decoder is not None:
            self._decoder.tolerates_invalid = True
        # Beneath chunks and tokens, each step passes by itself and in the robot's own units.
        above = [layer for layer in layers(self) if isinstance(layer, Player | CodedActions | ActionChunks)][-1]
        self._recorder = self._single_steps = None
        if stage.record is not None:
            self._recorder = above.env = RecordEpisodes(above.env, stage.record, keep_unfinished=False)
        if watch is not None:
            above.env = watch(above.env)
        if above is not self:
            self._single_steps = above.env = Scorer(above.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._index, self._shows_info = options["index"], options.get("info", False)
        self._seed = self._rules.episode_seed(self._index)
        self._length = self._failed_steps = self._clipped_labels = 0
        self._succeeded: bool | None = None
        self._actions: list[Any] = []
        self._checksum = np.zeros(2)
        if self._random_actions is not None:
            # Streams of their own, so that they do not move in step with the env's.
            self._dice = np.random.default_rng([self._seed, 1])
            self._random_actions.seed(int(self._dice.integers(2**32)))
        recording = None if self._replay is None else {"episode": self._index % len(self._replay.dataset)}
        observation, self._info = self.env.reset(seed=self._seed, options=recording)
        if self._recorder is not None:
            self._recorder.episode_metadata["index"] = self._index
            if self._replay is not None:
                self._recorder.episode_metadata["success"] = None
        return observation, self._seen()

    def step(self, action: Any) -> Any:
        if self._keeps_notes:
            self._note(action)
        if self._random_actions is not None and self._dice.random() < self._rules.epsilon:
            action = _sample(self._random_actions, self._info.get("action_mask"))
        if "label_clipped" in self._info:
            self._clipped_labels += bool(np.any(self._info["label_clipped"]))
        step = self.env.step(action) if self._decoder is None else self._coded_step(self._decoder, action)
        observation, _, terminated, truncated, self._info = step
        self._length += 1
        if self._info:
            self._succeeded = either(self._succeeded, success_in(self._info))
        if not (terminated or truncated or self._length == self._rules.max_steps):
            return observation, 0.0, False, False, self._seen()
        if self._recorder is not None:
            self._recorder.end_episode()
        return observation, 0.0, terminated, not terminated, {"record": self._record(not terminated)}

    def _coded_step(self, decoder: OutputDecoder, output: Any) -> Step:
        """A step whose output does not decode may cost, but earns nothing."""
        game = self._games.game
        score, invalid_outputs = game.score, decoder.invalid_outputs
        step = self.env.step(output)
        if decoder.invalid_outputs > invalid_outputs:
            self._failed_steps += 1
            game.score = min(score, game.score)
        return step

    def _note(self, action: Any) -> None:
        if self._rules.keep_actions:
            self._actions.append(self.action_space.to_jsonable([action]))
        if self._rules.keep_checksum:
            values = _flat(action)
            values *= np.arange(1, len(values) + 1) * (1 + self._length % _CHECKSUM_PERIOD)
            # The two signs apart, so that no sum is near zero by chance and fails a relative tolerance.
            self._checksum += values.clip(min=0).sum(), values.clip(max=0).sum()

    def _seen(self) -> Info:
        if self._replay is not None:
            return {"seen": {"instruction": self._info.get("instruction", "")}}
        return {"seen": self._info} if self._shows_info else {}

    def _record(self, truncated: bool) -> EpisodeRecord:
        info, game = self._info, self._games.game
        steps = game if self._single_steps is None else self._single_steps.game
        succeeded = either(self._succeeded, steps.succeeded) if steps.steps > self._length else self._succeeded
        if self._replay is not None:  # the rest, "success" too, describes the recording, not the policy
            info, succeeded = {key: value for key, value in info.items() if key.endswith("_error")}, None
        record = {
            "index": self._index,
            "seed": self._seed,
            "score": game.score,
            "length": self._length,
            "truncated": truncated,
            "success": success_in(info),
            "any_success": succeeded,
            "failed_steps": self._failed_steps,
            "clipped_labels": self._clipped_labels,
            # A wrapper's own statistics hold wall-clock times, and may count one life.
            "info": numbers_in({key: value for key, value in info.items() if key != "episode"}),
        }
        if self._rules.keep_checksum:
            record["checksum"] = self._checksum.tolist()
        return {**record, "actions": self._actions} if self._rules.keep_actions else record


def _sample(space: gymnasium.Space, mask: Any) -> Any:
    is_masked = mask is not None and isinstance(space, gymnasium.spaces.Discrete)
    return space.sample(np.asarray(mask, np.int8)) if is_masked else space.sample()


def _flat(action: Any) -> np.ndarray:
    if isinstance(action, Mapping | tuple):
        return np.concatenate([_flat(part) for part in (action.values() if isinstance(action, Mapping) else action)])
    return np.array(list(action.encode()) if isinstance(action, str) else action, float).ravel()
