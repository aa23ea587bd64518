"""An env as a policy's io describes it."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from ..episodes.containers.decoders import shared_decoders
from ..episodes.windows import last_observed_step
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
        # A recording's frames are decoded as in training, straight to the io's size, unless a wrapper may change them.
        # The env does that itself, but where a recorder beneath needs its own frames, the view reads them again.
        lookers = [traits for traits in map(traits_of, layers(env)[:-1]) if traits.looks_at_frames or traits.renders]
        sees_recording = bool(self._replay) and all(traits.records or traits.is_transparent for traits in lookers)
        self._asks_for_frames, self._reads_frames = sees_recording and not lookers, sees_recording and bool(lookers)
        if self._replay and (sees_recording or not keys):
            io.check_fits(self._replay.dataset, keys if isinstance(keys, Mapping) else None)
        self._observer = Observer(io, env.observation_space, keys, instruction, copies_frames=not sees_recording)
        io.check_fits_env(env.action_space, self._observer.spaces, any_size=sees_recording)
        self._framings = {(keys or {}).get(name, name): framing for name, framing in io.framings.items()}
        self._decoders = shared_decoders()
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
            options = {**(options or {}), "framings": self._framings}
        observation, info = self._reset_env(seed, options)
        self._observer.reset(self._with_frames(observation), info)
        if self.io.has_instruction and not self._observer.instruction and not self._replay:
            advice = f"give {option('instruction')}"
            warnings.warn(f"the policy was trained with instructions, and gets none: {advice}", stacklevel=3)
        return self._observation(), info

    def _execute(self, actions: np.ndarray) -> Step:
        *_, reward, terminated, truncated, info = self._play(actions, self._step_and_observe)
        return self._observation(), reward, terminated, truncated, info

    def _step_and_observe(self, action: np.ndarray) -> Step:
        step = self._step_env(self._for_env(action))
        self._observer.add(self._with_frames(step[0]), step[4])
        return step

    def _with_frames(self, observation: Any) -> Any:
        if not (self._reads_frames and self._replay):
            return observation
        episode, step = self._replay.replayed_step()
        steps = [min(step, last_observed_step(episode))]
        read = {name: episode.track(name).read(steps, of, None, self._decoders) for name, of in self._framings.items()}
        return observation | {name: frames[0] for name, frames in read.items()}

    def _observation(self) -> dict[str, Any]:
        if self.io.coding.relative:
            self.playback.observe(self._observer.state)
        return self._observer.observation()

    def _labelled(self, info: Info) -> Info:
        assert self._replay
        output = self.playback.labeller.at(*self._replay.replayed_step())[2]
        return super()._labelled(info) | {"recorded_action": self.io.widened_output(output)}
