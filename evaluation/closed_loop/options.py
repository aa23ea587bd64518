"""The options of a closed-loop evaluation: their checks, and the envs and seeds that follow from them.

The signature of `evaluate` is their one definition. An option that `PolicyView` also takes goes to it, and one that is
not at its default is saved with the result and the journal.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from ...envs.factory import make
from ...samples import as_io
from ...samples.playback import Playback
from ...support.arguments import as_path, flag, share, whole_number
from ...support.errors import ConfigError, option
from ...wrappers import PolicyView
from ...wrappers.parts.base import close_env
from ...wrappers.parts.normalizer_files import require_statistics
from ..journal import checked_name, describe

DEFAULT_EPISODES = 100

_VIEW_OPTIONS = list(inspect.signature(PolicyView).parameters)[1:]

# These say where and how fast episodes are played, or where files go. The env is described as it was built.
_NOT_SAVED = ("config", "overrides", "num_envs", "workers", "executor", "ray_options", "videos", "record", "output")


class Options(SimpleNamespace):
    """The arguments of `evaluate` but for the policy, checked. `defaults` are those of its signature."""

    @classmethod
    def checked(cls, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> "Options":
        self = cls(**{**defaults, **arguments}, defaults=defaults)
        for name, least in {"episodes": 1, "execute": 1, "max_steps": 1, "workers": 0}.items():
            if (count := getattr(self, name)) is not None:
                setattr(self, name, whole_number(name, count, least))
        self.num_envs = whole_number("num_envs", self.num_envs)
        self.seed = whole_number("seed", self.seed, least=0)
        self.seeds = _checked_seeds(self.seeds, self.episodes)
        self.epsilon = share("epsilon", self.epsilon, most=1)
        self.delay, self.overlap = whole_number("delay", self.delay, least=0), flag("overlap", self.overlap)
        self.policy_name = checked_name(self.policy_name)
        for name in ("videos", "record", "output"):
            if (path := getattr(self, name)) is not None:
                setattr(self, name, as_path(name, path))
        if self.io is not None:
            self.io = as_io(self.io)
        elif needless := [name for name in self.given if name in _VIEW_OPTIONS and name != "execute"]:
            raise ConfigError(f"{option(needless[0])} needs {option('io')}, which says what the policy sees and gives")
        if "env" in self.overrides or (isinstance(self.config, gymnasium.Env) and not self.has_vector_env):
            raise ConfigError("evaluate takes a config, a function that returns a new env, or a vector env")
        if callable(self.config) and self.overrides:
            raise ConfigError(
                f"unknown arguments {list(self.overrides)}: a function that builds the env takes no overrides"
            )
        return self

    @property
    def given(self) -> dict[str, Any]:
        """The options that can change a result, and are not at their defaults."""
        values = {name: getattr(self, name) for name in self.defaults if name not in _NOT_SAVED}
        return {name: value for name, value in values.items() if not _is_default(value, self.defaults[name])}

    @property
    def has_vector_env(self) -> bool:
        return isinstance(self.config, gymnasium.vector.VectorEnv)

    @property
    def pace(self) -> dict[str, int]:
        """A result's note of how many of the io's steps each of `max_steps` stands for, which `compare` needs."""
        if self.io is None or self.max_steps is None:
            return {}
        return {"actions_per_step": Playback(self.io.coding, self.execute, self.ensemble, self.delay).execute}

    def settings(self, episodes: int, **played_in: Any) -> dict[str, Any]:
        """What a result and a journal say of the evaluation, as plain values."""
        always = {"episodes": episodes, "seed": self.seed, "max_steps": self.max_steps, "policy_name": self.policy_name}
        return describe(played_in | always | self.given)

    def record_folder(self, subfolder: str) -> Path | None:
        """Only a resumed evaluation adds to a folder, so that the episodes of two never mix."""
        if self.record is None:
            return None
        folder = (self.record / subfolder).absolute()
        resumes = self.output is not None and self.output.is_file()
        is_free = folder.is_dir() and (resumes or not any(folder.glob("[!.]*")))
        if folder.exists() and not is_free:
            raise ConfigError(f"record must name a new or empty folder, but {folder} is in use")
        return folder

    def episode_seed(self, index: int) -> int:
        return self.derived_seed(index) if self.seeds is None else self.seeds[index]

    def derived_seed(self, index: int) -> int:
        return int(np.random.SeedSequence([self.seed, index]).generate_state(1)[0])

    def make_env(self, renders: bool = False) -> gymnasium.Env:
        """A new env from the user's config or function."""
        rendering = {"render_mode": "rgb_array"} if renders else {}
        if callable(self.config):
            env = self.config()
        else:
            env = make(self.config, **{"mode": "eval", **self.overrides, **rendering})
        if not isinstance(env, gymnasium.Env):
            raise ConfigError(f"evaluate needs a Gymnasium env, not {env!r}; GymToGymnasium adapts a Gym one")
        require_statistics(env)
        return env

    @contextmanager
    def trial_env(self, renders: bool = False) -> Iterator[gymnasium.Env]:
        """An env to look at, which is never stepped."""
        env = self.make_env(renders)
        try:
            yield env
        finally:
            close_env(env)

    def viewed(self, env: Any) -> Any:
        """An env or a vector env as the policy sees it."""
        view = {name: value for name, value in self.given.items() if name in _VIEW_OPTIONS}
        return env if self.io is None else PolicyView(env, **view)


def _is_default(value: Any, default: Any) -> bool:
    return value is None if default is None else np.array_equal(value, default)


def _checked_seeds(seeds: Any, episodes: int | None) -> tuple[int, ...] | None:
    if seeds is None:
        return None
    if not isinstance(seeds, Iterable) or isinstance(seeds, str | bytes | Mapping):
        raise ConfigError(f"seeds must hold a seed for each episode, such as range(50), not {seeds!r}")
    checked = tuple(whole_number("each of seeds", seed, least=0) for seed in seeds)
    if not checked or episodes not in (None, len(checked)):
        raise ConfigError(f"seeds must hold a seed for each of {episodes or 'the'} episodes, but has {len(checked)}")
    return checked
