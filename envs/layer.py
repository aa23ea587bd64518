"""A wrapper that a config names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium

from ..wrappers.fire_reset import has_fire


@dataclass(frozen=True)
class Layer:
    """One wrapper of a stack, not yet built."""

    name: str
    wrapper: Callable[..., Any]
    arguments: dict[str, Any]
    needs_fire: bool = False

    def applies_to(self, env: gymnasium.Env) -> bool:
        return not self.needs_fire or has_fire(env)

    def wrap(self, env: gymnasium.Env) -> Any:
        return self.wrapper(env, **self.arguments)
