"""Describing what an evaluation ran on, in values that come out the same in the next process."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from ...actions import Tokenizer
from ...envs.atari import DeferScreens, DevelopScreens
from ...episodes import Dataset
from ...support.json_files import plain
from ...wrappers.parts.base import layers
from ..policies.adapters import Policy
from ..policies.outputs import as_numpy

# These change no result, and come and go with what is installed.
_NO_SETTING = (DeferScreens, DevelopScreens, gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)


def describe(value: Any) -> Any:
    """A setting as plain JSON values. Of an object that is not understood, only the name is kept."""
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return plain(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Dataset):
        return _describe_dataset(value)
    if isinstance(value, Tokenizer):
        return f"{value.kind} {_digest(value.to_dict())}"
    if isinstance(value, gymnasium.Env):
        return _describe_env(value)
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {type(value).__name__: describe(vars(value))}
    return getattr(value, "__name__", type(value).__name__)


def describe_weights(policy: Policy) -> str | None:
    """A digest of the policy's `state_dict`, if it has one. It reads every weight."""
    if not hasattr(policy, "state_dict"):
        return None
    return _digest(*(_digest(as_numpy(weights)) for weights in policy.state_dict().values()))


def _describe_env(env: gymnasium.Env) -> list[Any]:
    wrappers = [layer for layer in layers(env) if layer is not env.unwrapped and not isinstance(layer, _NO_SETTING)]
    innermost, spec = env.unwrapped, env.unwrapped.spec
    return [
        {spec.id: describe(spec.kwargs)} if spec else type(innermost).__name__,
        *(
            {type(wrapper).__name__: describe(getattr(wrapper, "_saved_kwargs", None))}
            for wrapper in reversed(wrappers)
        ),
    ]


def _describe_dataset(dataset: Dataset) -> dict[str, Any]:
    digest = _digest(dataset.ids, dataset.lengths, dataset.action_names, dataset.state_names, *dataset.bounds("action"))
    return {"path": str(dataset.path), "robot": dataset.robot, "episodes": len(dataset), "digest": digest}


def _digest(*values: Any) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()[:16]
