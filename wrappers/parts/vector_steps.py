"""Reading the steps of any Gymnasium vector env, whichever way it resets its envs and lays out its infos.

    mode       the step that ends an episode         the step after
    NextStep   gives the final observation           only resets: the action is ignored, and there is no reward
    SameStep   gives the next episode's first one    is an ordinary step
    Disabled   gives the final observation           must wait for a reset with a mask

In SameStep mode the final observation is in the info, under Gymnasium's name or its older one, which ManiSkill has.
Isaac Lab gives none. Infos may lack masks (ALE, EnvPool), and arrays may be torch tensors on any device.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode

from ...support.errors import ConfigError

Index = int | np.integer

FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation")
_FINAL_KEYS = (*FINAL_OBSERVATION_KEYS, "final_info")


def autoreset_mode(envs: Any) -> AutoresetMode:
    """The env's own attribute comes first, since envs of one class often share one `metadata` dict."""
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


@dataclass
class VectorSteps:
    """One reset or step of all envs, in NumPy. Copy what you keep: an env may write into its arrays again.

    Attributes:
        observations: The batch that the env returned, which a policy acts on next.
        stepped: Which envs took their action. The others have no reward and no flag.
        began: Which envs' rows of `observations` are the first of an episode.
    """

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    ended: np.ndarray
    stepped: np.ndarray
    began: np.ndarray
    infos: Any
    _space: Space = field(repr=False)
    _rows: np.ndarray | None = field(default=None, repr=False)  # each env's row, where only some envs have one

    def observation(self, env: Index) -> Any:
        """What the action of an env that `stepped` led to. None if that was a final one, and the env does not tell."""
        if not self.began[env]:
            return self.first_observation(env)
        finals = next((self._entry(key, env) for key in FINAL_OBSERVATION_KEYS if self._has(key, env)), None)
        if finals is None or isinstance(self.infos, list):
            return to_numpy(finals)
        is_one_for_each = isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object)
        return to_numpy(finals[env] if is_one_for_each else row_of(self._space, finals, env))

    def info(self, env: Index) -> dict[str, Any]:
        """The info that goes with `observation`. It holds no `final_` entry."""
        if not (self.began[env] and self._has("final_info", env)):
            return self.first_info(env)
        final = self._entry("final_info", env)
        return dict(final) if isinstance(self.infos, list) else _info_at(final, env, len(self.began))

    def first_observation(self, env: Index) -> Any:
        """The env's row of `observations`: for an env that `began`, the first of its episode."""
        return row_of(self._space, self.observations, env if self._rows is None else self._rows[env])

    def first_info(self, env: Index) -> dict[str, Any]:
        """The info that goes with `first_observation`."""
        row, count = (env, len(self.began)) if self._rows is None else (self._rows[env], self.began.sum())
        return {key: value for key, value in _info_at(self.infos, row, count).items() if key not in _FINAL_KEYS}

    def _has(self, key: str, env: Index) -> bool:
        return key in (self.infos[env] if isinstance(self.infos, list) else self.infos)

    def _entry(self, key: str, env: Index) -> Any:
        return (self.infos[env] if isinstance(self.infos, list) else self.infos)[key]


class StepReader:
    """Give it all that `envs` returns, in order. It never calls `envs` itself.

    `awaits_reset` is its whole state: the envs whose episode has ended, and that have not been reset yet.
    """

    def __init__(self, envs: Any) -> None:
        self.num_envs = envs.num_envs
        self.mode = autoreset_mode(envs)
        self.awaits_reset = np.zeros(self.num_envs, bool)
        self._space = envs.single_observation_space
        self._device: Any = None  # of the env's tensors, if it has those

    def after_reset(self, observations: Any, infos: Any, mask: Any = None) -> VectorSteps:
        """`mask` is that of `options["reset_mask"]`."""
        count = self.num_envs
        began = np.ones(count, bool) if mask is None else np.array(to_numpy(mask), bool)
        self.awaits_reset = self.awaits_reset & ~began
        self._device = device_of(observations)
        # After a reset of some envs, ALE and EnvPool give the rows of only those.
        is_partial = isinstance(infos, Mapping) and len(infos.get("env_id", began)) < count
        if is_partial and mask is None:
            raise self._not_all_together(f"a reset of {count} envs gave {len(infos['env_id'])} observations")
        rows = began.cumsum() - 1 if is_partial else None
        terminated, truncated, ended, stepped = np.zeros((4, count), bool)
        batch, rewards = to_numpy(observations), np.zeros(count)
        return VectorSteps(batch, rewards, terminated, truncated, ended, stepped, began, infos, self._space, rows)

    @staticmethod
    def _not_all_together(sign: str) -> ConfigError:
        return ConfigError(f"{sign}: the vector env must step all its envs together, so leave out its batch_size")

    def after_step(self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> VectorSteps:
        rewards = np.asarray(to_numpy(rewards), float)
        if rewards.shape != self.awaits_reset.shape:
            raise self._not_all_together(f"a step of {self.num_envs} envs gave rewards of shape {rewards.shape}")
        terminated, truncated = np.asarray(to_numpy(terminated), bool), np.asarray(to_numpy(truncated), bool)
        if isinstance(infos, Mapping) and not infos.keys().isdisjoint(FINAL_OBSERVATION_KEYS):
            self.mode = AutoresetMode.SAME_STEP  # whatever its metadata says
        stepped = ~self.awaits_reset
        if self.mode is AutoresetMode.SAME_STEP:
            began = ended = terminated | truncated
        else:
            rewards, terminated, truncated = np.where(stepped, rewards, 0), terminated & stepped, truncated & stepped
            ended = terminated | truncated
            if self.mode is AutoresetMode.NEXT_STEP:
                began, self.awaits_reset = self.awaits_reset, ended
            else:  # an env may step on past its end
                began, self.awaits_reset = np.zeros_like(ended), self.awaits_reset | ended
        batch = to_numpy(observations)
        return VectorSteps(batch, rewards, terminated, truncated, ended, stepped, began, infos, self._space)

    def like_env(self, arrays: Any) -> Any:
        """Arrays, such as actions, as tensors on the env's device if its observations were; else as they are."""
        return on_device(arrays, self._device)


def on_device(arrays: Any, device: Any) -> Any:
    """Arrays, at any depth of dicts and tuples, as torch tensors on `device`. None leaves them as they are."""
    if device is None:
        return arrays
    as_tensor = sys.modules["torch"].as_tensor
    return _mapped(lambda x: as_tensor(x, device=device) if _is_numeric(x) else x, arrays)


def row_of(space: Space, batch: Any, row: Index) -> Any:
    """One env's part of a batch of observations or actions. `space` is that of one env."""
    if isinstance(space, spaces.Dict):
        return {key: row_of(part, batch[key], row) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(row_of(part, column, row) for part, column in zip(space, batch, strict=True))
    return batch[row]


def to_numpy(value: Any) -> Any:
    """`value` with arrays in place of torch tensors, at any depth of dicts and tuples."""
    if type(value) is np.ndarray or (torch := sys.modules.get("torch")) is None:
        return value
    return _mapped(lambda x: x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else x, value)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(function, part) for key, part in value.items()}
    if type(value) is tuple:
        return tuple(_mapped(function, part) for part in value)
    return function(value)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def device_of(observations: Any) -> Any:
    """None unless they are torch tensors."""
    while isinstance(observations, Mapping | tuple) and observations:
        observations = next(iter(observations.values() if isinstance(observations, Mapping) else observations))
    torch = sys.modules.get("torch")
    return observations.device if torch and isinstance(observations, torch.Tensor) else None


def _info_at(infos: Any, row: Index, count: int) -> dict[str, Any]:
    """One env's info, from a list of dicts or a dict of columns. An entry that is no column is for all envs."""
    if not isinstance(infos, Mapping):
        return to_numpy(infos[row] or {})
    info: dict[str, Any] = {}
    for key, column in infos.items():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        mask = infos.get(f"_{key}")
        if is_mask or key in _FINAL_KEYS or not (mask is None or mask[row]):
            continue
        if isinstance(column, Mapping):
            info[key] = _info_at(column, row, count)
        else:
            has_rows = isinstance(column, list | tuple) or getattr(column, "ndim", 0) > 0
            value = to_numpy(column[row] if has_rows and len(column) == count else column)
            info[key] = value[()] if isinstance(value, np.ndarray) and not value.ndim else value
    return info
