"""Action spaces as plain JSON."""

from typing import Any

import numpy as np
from gymnasium import spaces


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        # A list, because the order of entries is the order of tokens and JSON tools may sort an object's keys.
        return {"type": "Dict", "entries": [{"key": key, **space_to_json(child)} for key, child in space.items()]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    return {"type": "Box", "dtype": space.dtype.name, "low": _to_json(space.low), "high": _to_json(space.high)}


def space_from_json(fields: dict[str, Any]) -> spaces.Space:
    match fields["type"]:
        case "Dict":
            return spaces.Dict([(entry["key"], space_from_json(entry)) for entry in fields["entries"]])
        case "Discrete":
            return spaces.Discrete(fields["n"], start=fields["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(fields["nvec"], start=fields["start"])
        case "MultiBinary":
            return spaces.MultiBinary(fields["n"])
        case "Box":
            dtype = fields["dtype"]
            return spaces.Box(np.array(fields["low"], dtype), np.array(fields["high"], dtype), dtype=dtype)
    raise ValueError(f"unknown type of space {fields['type']!r}")


def _to_json(bounds: np.ndarray) -> Any:
    """JSON has no infinity, so it is spelled as text, which NumPy reads back."""
    return np.where(np.isinf(bounds), bounds.astype(str).astype(object), bounds.astype(object)).tolist()
