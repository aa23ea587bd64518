"""What `--policy` names: the user's own function, or a built-in one."""

import importlib
import inspect
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..actions import Tokenizer
from ..actions.layout import ActionLayout
from ..actions.quantities import Positions
from ..envs.replay import ReplayEnv
from ..episodes import Dataset
from ..evaluation import LeRobotPolicy, OpenPIPolicy, Policy
from ..evaluation.closed_loop.env import output_coding
from ..evaluation.open_loop.scoring import why_no_hold
from ..evaluation.policies.driver import is_folder
from ..evaluation.policies.openpi import is_address
from ..evaluation.policies.outputs import stacked
from ..evaluation.policies.policy import rows_of
from ..samples import PolicyIO
from ..samples.coding import ActionCoding
from ..support.arguments import one_of
from ..support.errors import ConfigError, unknown

BUILT_IN = ("hold", "random")


def load_policy(name: str, server: Mapping[str, Any]) -> Any:
    """The server at "ws://...", a checkpoint's folder, or the object at "module:name" or "file.py:name".

    A class is called first.
    """
    if is_address(name):
        for key in server:
            one_of("--server setting", key, list(inspect.signature(OpenPIPolicy).parameters)[1:])
        return OpenPIPolicy(name, **server)
    if is_folder(name):
        return LeRobotPolicy(name)
    place, _, attribute = name.rpartition(":")
    if not attribute or not (place.endswith(".py") or re.fullmatch(r"[\w-]+(\.[\w-]+)*", place)):
        raise ConfigError(
            f"{unknown('policy', name, BUILT_IN)}; or name your own as module:function, a server as ws://host:port, "
            "or the folder of a lerobot checkpoint"
        )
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


def for_recording(
    name: str, dataset: Dataset, horizon: int | None, tokenizer: Tokenizer | None, io: PolicyIO | None, seed: int
) -> Policy:
    """`hold` predicts each joint's current position, and `random` any action within the recording's ranges."""
    coding = (
        io.coding
        if io
        else ActionCoding(dataset.action_layout, (tokenizer and tokenizer.horizon) or horizon or 1, tokenizer)
    )
    if name == "hold":
        return _holding(_positions(dataset), coding, io)
    random, (low, high) = np.random.default_rng(seed), dataset.bounds("action")

    def policy(batch: Mapping[str, Any]) -> Any:
        steps = (len(rows_of(batch)), *([coding.horizon] if coding.horizon else []))
        if dataset.action_layout.is_discrete:
            return random.integers(low, high, steps, endpoint=True)
        return coding.encode(random.uniform(low, high, (*steps, len(low))), _state(batch, io))

    return policy


def for_env(name: str, env: gymnasium.Env, io: PolicyIO | None, seed: int) -> Policy:
    """`hold` keeps a robot where it is, and else takes action zero. `random` samples the action space."""
    space, coding = (io.action_space, io.coding) if io else (env.action_space, output_coding(env))
    if name == "random":
        space.seed(seed)
        return lambda batch: stacked(space, [space.sample() for _ in rows_of(batch)])
    if coding is None and isinstance(space, spaces.Box):
        coding = ActionCoding(ActionLayout(space), None, None)
    if coding is not None and not coding.layout.is_discrete:
        if io is None and len(space.shape or ()) > len(coding.shape):  # ActionChunks outside
            coding = replace(coding, horizon=(space.shape or ())[0])
        if isinstance(env.unwrapped, ReplayEnv):
            return _holding(_positions(env.unwrapped.dataset), coding, io)
        seen = io.observation_space if io else env.observation_space
        state = seen.get("state") if isinstance(seen, spaces.Dict) else None
        if state is not None and (io.sensor_signals["state"] if io else state).shape == (coding.layout.width,):
            return _holding(tuple(range(coding.layout.width)), coding, io)
    is_array = isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    if io or (coding and coding.tokenizer) or not is_array:
        raise ConfigError(f"the policy hold needs a state like the action, or an action of zeros, but has {space}")
    zeros = np.zeros(space.shape or (), space.dtype)
    action = zeros.clip(space.low, space.high) if isinstance(space, spaces.Box) else zeros + getattr(space, "start", 0)
    return lambda batch: np.stack([action] * len(rows_of(batch)))


def _positions(dataset: Dataset) -> Positions:
    positions = dataset.position_columns()
    if why := why_no_hold(dataset, positions):
        raise ConfigError(f"the policy hold needs the position of each joint, but {why}")
    return positions


def _holding(positions: Positions, coding: ActionCoding, io: PolicyIO | None) -> Policy:
    def policy(batch: Mapping[str, Any]) -> Any:
        state = _state(batch, io)
        if state is None:
            raise ConfigError("the policy hold needs the state, which is not in the observation")
        actions = state[:, np.array(positions)]
        output = coding.encode(actions[:, None].repeat(coding.horizon, 1) if coding.horizon else actions, state)
        return output if io or coding.tokenizer else coding.layout.structure(output)

    return policy


def _state(batch: Mapping[str, Any], io: PolicyIO | None) -> np.ndarray | None:
    """The newest state as (B, S), in the robot's units."""
    if "state" not in batch:
        return None
    state = np.asarray(batch["state"], float)
    state = state[:, -1] if io and io.history else state
    return (io.sensor_signals["state"].for_robot(state) if io else state).reshape(len(state), -1)
