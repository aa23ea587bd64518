"""Describing what an evaluation ran on, in values that come out the same in the next process."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from ...actions import Tokenizer
from ...envs.atari import DeferScreens, DevelopScreens
from ...episodes import Dataset
from ...samples import PolicyIO
from ...support.errors import DatasetError
from ...support.json_files import plain
from ...wrappers.parts.layers import layers
from ..policies.outputs import as_numpy
from ..policies.protocols import Policy, Weighted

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
    if isinstance(value, PolicyIO):
        return _digest(value.to_dict())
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
    if not isinstance(policy, Weighted):
        return None
    return _digest(*(_digest(as_numpy(weights)) for weights in policy.state_dict().values()))


def describe_normalizers(env: gymnasium.Env) -> str | None:
    """A digest of the statistics that `env` normalises observations by, if it does."""
    found = [layer.obs_rms for layer in layers(env) if isinstance(layer, gymnasium.wrappers.NormalizeObservation)]
    return _digest(*(np.stack([moments.mean, moments.var]) for moments in found)) if found else None


def digest_content(dataset: Dataset) -> str:
    """A digest of what a policy can meet in `dataset`. Frames count by their files, and by the colours of the first."""
    cameras = [camera for camera in dataset.cameras if camera not in dataset.absent_cameras]
    digests = []
    files: set[str] = set()
    for episode in dataset:
        digests.append(_digest(episode.instruction, episode.actions, episode.rewards, *episode.observations.values()))
        files.update(episode.track(camera).path for camera in cameras)
    for camera in cameras:
        with suppress(DatasetError):  # a camera that the policy does not use may be damaged
            digests.append(_digest(dataset[0].frames(camera)[0]))
    return _digest(digests, [(status.st_size, status.st_mtime_ns) for status in map(os.stat, sorted(files))])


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
    source = {"path": str(dataset.path), "split": dataset.split_name, "robot": dataset.robot}
    return {**source, "episodes": len(dataset), "digest": digest}


def _digest(*values: Any) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()[:16]
