"""A wrapper that a config names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium

from .. import wrappers
from ..wrappers.fire_reset import has_fire


@dataclass(frozen=True)
class Layer:
    """One wrapper of a stack, not yet built."""

    name: str
    wrapper: Callable[..., Any]
    arguments: dict[str, Any]
    needs_fire: bool = False

    @property
    def is_ours(self) -> bool:
        """Whether `name` means gymreel's wrapper of that name, and not another class that is called the same."""
        return self.name in wrappers.__all__ and self.wrapper is getattr(wrappers, self.name)  # type: ignore[attr-defined]

    def applies_to(self, env: gymnasium.Env) -> bool:
        return not self.needs_fire or has_fire(env)

    def wrap(self, env: gymnasium.Env) -> Any:
        return self.wrapper(env, **self.arguments)
