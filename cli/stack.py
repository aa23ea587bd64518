"""A config's stack of wrappers, stage by stage, with what each passes on at one and the same moment."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..envs import Recipe

_STEPS = 30  # into the game, and past a stack's first, repeated frame


@dataclass
class StackStage:
    name: str
    arguments: dict[str, Any]
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    observation: Any = None

    @property
    def settings(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.arguments.items())


def walk(recipe: Recipe, play: bool) -> list[StackStage]:
    """The stages from the bare env outwards. With `play`, each has its observation after a few random steps."""
    cap = {} if recipe.max_episode_frames is None else {"max_episode_frames": recipe.max_episode_frames}
    layers = iter(recipe.layers)
    stages: list[StackStage] = []
    with ExitStack() as cleanup:
        for name, env in recipe.stages():
            cleanup.pop_all()  # closing the outermost closes all
            cleanup.callback(env.close)
            arguments = next(x.arguments for x in layers if x.name == name) if stages else recipe.env_kwargs | cap
            stages.append(StackStage(name, arguments, env.observation_space, env.action_space))
            _watch(env, stages[-1])
        if play:
            env.reset(seed=0)
            env.action_space.seed(0)
            for _ in range(_STEPS):
                if any(env.step(env.action_space.sample())[2:4]):
                    break
    return stages


def _watch(env: gymnasium.Env, stage: StackStage) -> None:
    """Keep what `env` last returned to the wrapper above it."""

    def watched(method: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            result = method(*arguments, **options)
            stage.observation = result[0]
            return result

        return call

    for name in ("reset", "step"):
        setattr(env, name, watched(getattr(env, name)))


def describe(space: gymnasium.Space) -> str:
    """A space in a few words."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + "}"
    if isinstance(space, spaces.Box):
        low, high = space.low.min(), space.high.max()
        bounds = f" {low:.3g}..{high:.3g}" if np.isfinite([low, high]).all() else ""
        return f"{'x'.join(map(str, space.shape)) or 'scalar'} {space.dtype}{bounds}"
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.min() == space.nvec.max():
        return f"MultiDiscrete({'x'.join(map(str, space.shape))} of {space.nvec.max()})"
    return "text" if isinstance(space, spaces.Text) else " ".join(str(space).split())
