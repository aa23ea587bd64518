"""An env as a policy's io describes it."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from ..samples import PolicyIO, as_io
from ..samples.observations import Observer
from ..samples.playback import Playback
from ..support.errors import option
from ..support.files import PathLike
from .coded_actions import CodedActions, env_actions
from .parts.base import Info, Reset, Step, layers
from .parts.layers import WrapperTraits, traits_of


class PolicyView(CodedActions):
    """Gives the observations that a policy was trained on, and takes its outputs: in a simulator, a robot or a replay.

    Over a replay env, `info["recorded_action"]` is the label as the policy should give it.

    Args:
        io: What `fit_io` returned, or its saved file.
        execute: How many actions of each chunk a step plays; by default all. The history keeps every inner step.
        ensemble: ACT's temporal ensembling, one action a step: the ith oldest prediction weighs `exp(-ensemble * i)`.
        keys: The env's name for each of the io's, such as {"state": "agent_pos", "cam_high": "pixels.top"}.
        instruction: The task in words. By default the env's own, or else the only one that the io was fitted to.
    """

    traits = WrapperTraits(place=8.3)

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
        self.playback = Playback(io.coding, execute, ensemble)
        self.execute, self.ensemble = self.playback.execute, self.playback.ensemble
        self._require_single_steps()
        if self._replay and not keys:
            io.check_fits(self._replay.dataset)
        # A recording's frames are best decoded as in training: at the io's size, and only those that it needs.
        is_bare = not any(traits.looks_at_frames or traits.renders for traits in map(traits_of, layers(env)[:-1]))
        self._asks_for_frames = bool(self._replay) and is_bare and not keys
        self._observer = Observer(io, env.observation_space, keys, instruction, copies_frames=not self._asks_for_frames)
        io.check_fits_env(env.action_space, self._observer.spaces, self._asks_for_frames)
        self._for_env = env_actions(io.coding.layout, env.action_space)
        self.observation_space, self.action_space = io.observation_space, io.action_space

    def step(self, action: Any) -> Step:
        return super().step(self.io.narrowed_output(action))

    def get_snapshot(self) -> Any:
        return super().get_snapshot(), self._observer.get_snapshot()

    def set_snapshot(self, state: Any) -> None:
        super().set_snapshot(state[0])
        self._observer.set_snapshot(state[1])

    def _begin(self, seed: int | None, options: Info | None) -> Reset:
        if self._asks_for_frames:
            options = {**(options or {}), "framings": self.io.framings}
        observation, info = self._reset_env(seed, options)
        self._observer.reset(observation, info)
        if self.io.has_instruction and not self._observer.instruction and not self._replay:
            advice = f"give {option('instruction')}"
            warnings.warn(f"the policy was trained with instructions, and gets none: {advice}", stacklevel=3)
        return self._observation(), info

    def _execute(self, actions: np.ndarray) -> Step:
        *_, reward, terminated, truncated, info = self._play(actions, self._step_and_observe)
        return self._observation(), reward, terminated, truncated, info

    def _step_and_observe(self, action: np.ndarray) -> Step:
        step = self._step_env(self._for_env(action))
        self._observer.add(step[0], step[4])
        return step

    def _observation(self) -> dict[str, Any]:
        if self.io.coding.relative:
            self.playback.observe(self._observer.state)
        return self._observer.observation()

    def _labelled(self, info: Info) -> Info:
        assert self._replay
        output = self.playback.labeller.at(*self._replay.replayed_step())[2]
        return super()._labelled(info) | {"recorded_action": self.io.widened_output(output)}
