"""Walking down a stack of wrappers."""

from typing import Any

import gymnasium

_WRAPPERS = (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)


def layers(env: Any, wrapper_types: type | tuple[type, ...] = _WRAPPERS) -> list[Any]:
    """`env` and each env beneath it, down to the bare one."""
    found = [env]
    while isinstance(env, wrapper_types):
        env = env.env  # type: ignore[attr-defined]
        found.append(env)
    return found
