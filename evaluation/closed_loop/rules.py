"""How episodes are played, wherever that is."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ...support.arguments import whole_number
from ...support.errors import ConfigError


@dataclass(frozen=True)
class Rules:
    """`keep_actions` puts an episode's actions in its record, for filming. `keep_checksum` puts their sums there."""

    seed: int
    seeds: tuple[int, ...] | None
    max_steps: int | None
    epsilon: float
    keep_actions: bool = False
    keep_checksum: bool = False

    def episode_seed(self, index: int) -> int:
        if self.seeds is not None:
            return self.seeds[index]
        return int(np.random.SeedSequence([self.seed, index]).generate_state(1)[0])


def checked_seeds(seeds: Any, episodes: int | None) -> tuple[int, ...] | None:
    if seeds is None:
        return None
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        raise ConfigError(f"seeds must hold a seed for each episode, such as range(50), not {seeds!r}")
    checked = tuple(whole_number("each of seeds", seed, least=0) for seed in seeds)
    if not checked or episodes not in (None, len(checked)):
        raise ConfigError(f"seeds must hold a seed for each of {episodes or 'the'} episodes, but has {len(checked)}")
    return checked


def checked_epsilon(epsilon: Any) -> float:
    if not isinstance(epsilon, Real) or not 0 <= float(epsilon) <= 1:
        raise ConfigError(f"epsilon must be a probability from 0 to 1, not {epsilon!r}")
    return float(epsilon)
