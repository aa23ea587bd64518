"""What `--policy` names: the user's own function, or a built-in one."""

import importlib
import re
import sys
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..actions import Tokenizer
from ..episodes import Dataset
from ..evaluation.closed_loop.player import action_tokenizer
from ..evaluation.open_loop.baselines import why_no_hold
from ..evaluation.policies.outputs import stacked
from ..evaluation.policies.per_observation import rows_of
from ..evaluation.policies.protocols import Policy
from ..support.errors import ConfigError, unknown

BUILT_IN = ("hold", "random")


def load_policy(name: str) -> Any:
    """The object at "module:name" or "file.py:name". A class is built with no arguments."""
    place, _, attribute = name.rpartition(":")
    if not attribute or not (place.endswith(".py") or re.fullmatch(r"[\w-]+(\.[\w-]+)*", place)):
        raise ConfigError(f"{unknown('policy', name, BUILT_IN)}; or name your own as module:function")
    if place.endswith(".py"):
        file = Path(place).expanduser()
        if not file.is_file():
            raise ConfigError(f"--policy {name}: there is no file {place}")
        sys.path.insert(0, str(file.absolute().parent))
        place = file.stem
    try:
        module = importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):  # the module is there, and lacks something itself
            raise
        raise ConfigError(f"--policy {name}: there is no module {place}, installed or in {Path.cwd()}") from None
    try:
        policy: Any = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = (key for key, value in vars(module).items() if callable(value) and not key.startswith("_"))
        raise ConfigError(unknown(f"function in {getattr(module, '__file__', place)}", attribute, names)) from None
    return policy() if isinstance(policy, type) else policy


def for_recording(name: str, dataset: Dataset, horizon: int | None, tokenizer: Tokenizer | None, seed: int) -> Policy:
    """`hold` predicts the current state, and `random` any action within the recording's ranges."""
    if name == "hold" and (why := why_no_hold(dataset)):
        raise ConfigError(f"the policy hold needs a state like the action, but {why}")
    steps = (tokenizer and tokenizer.horizon) or horizon or 1
    random, (low, high) = np.random.default_rng(seed), dataset.bounds("action")

    def policy(batch: Mapping[str, Any]) -> Any:
        rows = len(rows_of(batch))
        state = np.asarray(batch["state"], float).reshape(rows, 1, -1) if "state" in batch else None
        if name == "hold" and state is not None:
            actions = state.repeat(steps, axis=1)
        elif dataset.action_layout.is_discrete:
            actions = random.integers(low, high, (rows, steps, 1), endpoint=True)
        else:
            actions = random.uniform(low, high, (rows, steps, len(low)))
        if tokenizer is None:
            return actions
        return tokenizer.encode(dataset.action_layout.structure(actions), state)

    return policy


def for_env(name: str, env: gymnasium.Env, seed: int) -> Policy:
    """`hold` keeps a robot at its state, and else takes action zero. `random` samples the action space."""
    space, tokenizer = env.action_space, action_tokenizer(env)
    space.seed(seed)
    commands = tokenizer.action_space if tokenizer else space
    seen = env.observation_space
    state_space = seen.get("state") if isinstance(seen, spaces.Dict) else None
    holds_state = isinstance(commands, spaces.Box) and state_space is not None and state_space.shape == commands.shape
    is_array = isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    if name == "hold" and not holds_state and (tokenizer or not is_array):
        raise ConfigError(f"the policy hold needs a state like the action, or an action of zeros, but has {commands}")

    def policy(batch: Any) -> Any:
        rows = len(rows_of(batch))
        if name == "random":
            return stacked(space, [space.sample() for _ in range(rows)])
        if not holds_state:
            zeros = np.zeros((rows, *(space.shape or ())), space.dtype)
            return (
                zeros.clip(space.low, space.high)
                if isinstance(space, spaces.Box)
                else zeros + getattr(space, "start", 0)
            )
        state = batch["state"]
        if tokenizer is None:
            return state
        return tokenizer.encode(state[:, None].repeat(tokenizer.horizon, 1) if tokenizer.horizon else state, state)

    return policy
