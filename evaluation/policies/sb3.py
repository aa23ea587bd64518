"""Stable-Baselines3 models as policies."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...support.arguments import flag
from ...support.errors import ConfigError
from ...wrappers.parts.layers import beneath_sb3

_NO_NORMALIZER = (
    "this SB3 model was trained under VecNormalize, whose statistics are not saved with it. Pass "
    "SB3Policy(model, normalizer=VecNormalize.load(path, venv)), or normalizer=False if it needs none. Or evaluate it "
    "in its training config, with the file of gymreel.save_normalizers as normalizers="
)


class SB3Policy:
    """A Stable-Baselines3 model as a policy. A recurrent model's state is kept, row by row.

    Args:
        deterministic: False samples the actions.
        normalizer: The `VecNormalize` that the model was trained under; by default that of the model's own env.
            False gives the model the observations as they are.
    """

    def __init__(self, model: Any, deterministic: bool = True, normalizer: Any = None) -> None:
        self.model = model
        self.deterministic = flag("deterministic", deterministic)
        self.normalizer = _own_normalizer(model) if normalizer is None else normalizer or None
        if self.normalizer is not None and not callable(getattr(self.normalizer, "normalize_obs", None)):
            raise ConfigError(f"normalizer must be a VecNormalize, such as VecNormalize.load gives, not {normalizer!r}")
        self._is_guessed = normalizer is None
        self._needs_normalized = self._is_guessed and _has_lost_its_normalizer(model)
        self._gets_normalized = False
        self._state: Any = None
        self._starts: Any = None

    def check_input(self, is_normalized: bool) -> None:
        """Refuse an env whose observations would be normalised more or less often than they were in training."""
        self._gets_normalized = is_normalized
        self._require_normalizer()
        training_env = vars(self.model).get("env")
        if not self._is_guessed or training_env is None:
            return
        if getattr(training_env, "normalizes_observations", False):
            if not is_normalized:
                raise ConfigError(
                    "this SB3 model was trained on normalised observations, but the env gives raw ones. Evaluate it in "
                    "its training config, with the file of gymreel.save_normalizers as normalizers="
                )
        elif is_normalized and self.normalizer is not None and self.normalizer.norm_obs:
            raise ConfigError(
                "both the env and this SB3 model's VecNormalize would normalise the observations. Evaluate it in an "
                "env without a normaliser, or pass SB3Policy(model, normalizer=False)"
            )

    def _require_normalizer(self) -> None:
        if self._needs_normalized and not self._gets_normalized:
            raise ConfigError(_NO_NORMALIZER)

    def reset(self, mask: np.ndarray) -> None:
        self._starts = mask
        if mask.all() or (self._state is not None and self._rows != len(mask)):
            self._state = None  # the next evaluation may have another number of rows
        self._rows: int = len(mask)

    def __call__(self, batch: Any) -> np.ndarray:
        self._require_normalizer()
        if isinstance(batch, Mapping):
            batch = {key: batch[key] for key in self.model.observation_space.keys()}  # noqa: SIM118
        if self.normalizer is not None:
            batch = self.normalizer.normalize_obs(batch)
        actions, self._state = self.model.predict(batch, self._state, self._starts, self.deterministic)
        self._starts = np.zeros(len(actions), bool)
        return actions

    def state_dict(self) -> Mapping[str, Any]:
        """The weights, and all else that decides the actions."""
        weights = dict(getattr(self.model, "policy", self.model).state_dict())
        if not self.deterministic:
            weights["deterministic"] = False
        if self.normalizer is not None and self.normalizer.norm_obs:
            moments = self.normalizer.obs_rms
            for key, part in moments.items() if isinstance(moments, Mapping) else [("observation", moments)]:
                weights[f"normalizer.{key}"] = np.stack([part.mean, part.var])
        return weights


def _own_normalizer(model: Any) -> Any:
    normalizer = vars(model).get("_vec_normalize_env")  # a model's bare `policy` has none
    return normalizer if beneath_sb3(normalizer) is normalizer else None  # a config's own is in the evaluated envs too


def _has_lost_its_normalizer(model: Any) -> bool:
    """An on-policy model saves `_last_original_obs` only if it was trained under VecNormalize."""
    own = vars(model)
    return (
        own.get("_vec_normalize_env") is None and own.get("_last_original_obs") is not None and "rollout_buffer" in own
    )
