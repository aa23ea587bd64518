"""An env as a policy's io describes it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from ..episodes.windows import history_steps
from ..samples import PolicyIO, as_io
from ..samples.decoder import OutputDecoder
from ..support.arguments import share, whole_number
from ..support.errors import ConfigError, listed, unknown
from ..support.files import PathLike
from .episode_statistics import EpisodeStatistics
from .parts.base import Info, Reset, Step, layers
from .parts.coded_actions import CodedActions, play, require_single_steps
from .time_limit import TimeLimit


class EnvKeys:
    """Where each of `names` is in an observation. `keys` renames them, with dots between the levels of a Dict."""

    def __init__(self, space: Space, names: Sequence[str], keys: Mapping[str, str] | None) -> None:
        if not isinstance(keys or {}, Mapping):
            raise ConfigError(f'keys must map the io\'s names to the env\'s, as {{"state": "agent_pos"}}, not {keys!r}')
        keys = dict(keys or {})
        leaves = {".".join(path): (path, leaf) for path, leaf in _leaves(space, ())}
        for name in keys.keys() - {*names, "instruction"}:
            raise ConfigError(f"keys: {unknown('name in the io', name, names)}")
        for key in set(keys.values()) - leaves.keys():
            raise ConfigError(f"keys: {unknown('key of the env', key, leaves)}")
        if len(names) == 1 and "" in leaves:
            keys[names[0]] = ""
        if missing := [name for name in names if keys.get(name, name) not in leaves]:
            raise ConfigError(
                f"the io does not fit the env: its observation has no {listed(missing)}, only "
                f"{listed(key or 'one array' for key in leaves)}. Map the names with keys=, or fit the io with the "
                "cameras= and sensors= that the env has"
            )
        found = {name: leaves[key] for name in (*names, "instruction") if (key := keys.get(name, name)) in leaves}
        self._paths = {name: path for name, (path, _) in found.items()}
        self.spaces = {name: leaf for name, (_, leaf) in found.items()}

    def pick(self, observation: Any, name: str) -> Any:
        return reduce(getitem, self._paths[name], observation)


def _leaves(space: Space, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


_BLIND_TO_FRAMES = (gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.TimeLimit, TimeLimit, EpisodeStatistics)


class PolicyView(CodedActions):
    """Gives the observations that a policy was trained on, and takes its outputs: in a simulator, a robot or a replay.

    Over a replay env, `info["recorded_action"]` is the label as the policy should give it.

    Args:
        io: What `fit_io` returned, or its saved file.
        execute: How many actions of each chunk a step plays; by default all. The history keeps every inner step.
        ensemble: ACT's temporal ensembling, one action a step: the ith oldest prediction weighs `exp(-ensemble * i)`.
        keys: The env's names for the io's, such as {"state": "agent_pos", "cam_high": "pixels.top"}.
        instruction: The task in words. By default the env's own, or else the only one that the io was fitted to.
    """

    _STATE = (*CodedActions._STATE, "_seen", "_steps", "_predictions", "_text")

    def __init__(
        self,
        env: gymnasium.Env,
        io: PolicyIO | PathLike,
        execute: int | None = None,
        ensemble: float | None = None,
        keys: Mapping[str, str] | None = None,
        instruction: str | None = None,
    ) -> None:
        super().__init__(env, io=io, execute=execute, ensemble=ensemble, keys=keys, instruction=instruction)
        self.io = io = as_io(io)
        self.ensemble = None if ensemble is None else share("ensemble", ensemble)
        if ensemble is not None and (io.horizon is None or io.classes or execute not in (None, 1)):
            raise ConfigError("ensemble needs an io with chunks of continuous actions, and plays one action a step")
        most = 1 if ensemble is not None else io.horizon or 1
        self.execute = most if execute is None else whole_number("execute", execute, 1, most)
        self._last_row = self.execute - 1

        if self._replay:
            require_single_steps(env, "PolicyView")
            if not keys:
                io.check_fits(self._replay.dataset)
        # A recording's frames are best decoded as in training: at the io's size, and only those that it needs.
        is_bare = all(type(layer) in _BLIND_TO_FRAMES for layer in layers(env) if layer is not env.unwrapped)
        self._frames_come_framed = bool(self._replay) and is_bare and not keys
        unseen_state = ["state"] * (bool(io.relative) and "state" not in io.sensors)
        self._keys = EnvKeys(env.observation_space, [*io.sensors, *io.cameras, *unseen_state], keys)
        self._check_fits(env)
        self._decode_with(OutputDecoder(io.coding), env.action_space)
        self.observation_space, self.action_space = io.observation_space, io.action_space
        self._instruction, self._text = instruction, ""
        self._seen: list[Any] = [None] * (io.history or 1)  # a ring, by step
        self._steps = 0
        self._predictions: list[np.ndarray] = []  # oldest first, each from the coming step on

    def _check_fits(self, env: gymnasium.Env) -> None:
        io, spaces = self.io, self._keys.spaces
        names = io.sensors if self._frames_come_framed else [*io.sensors, *io.cameras]
        differences = [*io.action_differences(env.action_space)]
        differences += filter(None, (io.shape_difference(name, spaces[name].shape) for name in names))
        for name, signal in io.camera_signals.items():
            if spaces[name].dtype != signal.dtype:
                differences.append(f"its {name} is {spaces[name].dtype}, and the io's {signal.dtype}")
        if differences:
            raise ConfigError(f"the io does not fit the env: {'; '.join(differences)}")

    def step(self, action: Any) -> Step:
        return super().step(self.io.narrowed_output(action))

    def _begin(self, seed: int | None, options: Info | None) -> Reset:
        if self._frames_come_framed:
            options = {**(options or {}), "framings": self.io.framings}
        observation, info = self.env.reset(seed=seed, options=options)
        self._steps, self._predictions, self._text = 0, [], self.io.instruction or ""
        self._remember(observation, info)
        if self.io.has_instruction and not self._text and not self._replay:
            warnings.warn("the policy was trained with instructions, and gets none: give instruction=", stacklevel=3)
        return self._observation(), info

    def _play(self, actions: np.ndarray) -> Step:
        if self.ensemble is not None:
            rows: Any = [self._ensembled(actions, self.ensemble)]
        else:
            rows = [actions] if self.io.horizon is None else actions[: self.execute]
        *_, reward, terminated, truncated, info = play(self._inner_step, rows)
        return self._observation(), reward, terminated, truncated, info

    def _inner_step(self, flat: np.ndarray) -> Step:
        step = self.env.step(self._for_env(flat))
        self._steps += 1
        self._remember(step[0], step[4])
        return step

    def _ensembled(self, chunk: np.ndarray, decay: float) -> np.ndarray:
        self._predictions = [*(rest[1:] for rest in self._predictions if len(rest) > 1), chunk.copy()]
        weights = np.exp(-decay * np.arange(len(self._predictions)))
        return np.average([rest[0] for rest in self._predictions], axis=0, weights=weights)

    def _remember(self, observation: Any, info: Info) -> None:
        io, pick = self.io, self._keys.pick
        seen = io.normalized({name: pick(observation, name) for name in io.sensors})
        for name, framing in io.framings.items():
            image = np.asarray(pick(observation, name))
            framed = framing.fit(image)
            seen[name] = image.copy() if framed is image and not self._frames_come_framed else framed
        self._seen[self._steps % len(self._seen)] = seen
        if io.coding.relative:
            self.output_decoder.observe(pick(observation, "state"))
        own = pick(observation, "instruction") if "instruction" in self._keys.spaces else info.get("instruction")
        self._text = self._instruction or (self._text if own is None else own)

    def _observation(self) -> dict[str, Any]:
        depth = len(self._seen)
        window = [self._seen[step % depth] for step in history_steps(self._steps, depth).tolist()]
        if self.io.history is None:
            observation = dict(window[0])
        else:
            observation = {name: np.stack([seen[name] for seen in window]) for name in window[0]}
        return self.io.widened(observation | {"instruction": self._text} if self.io.has_instruction else observation)

    def _labelled(self, info: Info) -> Info:
        if self._replay is None:
            return info
        output = self._labeller.at(*self._replay.replayed_step())[2]
        return super()._labelled(info) | {"recorded_action": self.io.widened_output(output)}
