"""The arguments of a vector env's methods, taken apart into one item for each env."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import iterate

Seeds = int | Sequence[int | None] | np.ndarray | None
Options = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None


def masked_ids(mask: Any, everyone: range) -> Sequence[int]:
    if mask is None:
        return everyone
    array = np.asarray(mask)
    if array.dtype != bool or array.shape != (len(everyone),):
        kind = ValueError if array.dtype == bool else TypeError
        raise kind(f"a mask must hold one bool for each of the {len(everyone)} envs, not {mask!r}")
    return np.flatnonzero(array).tolist()


def listed_ids(env_ids: Iterable[int] | None, everyone: range) -> Sequence[int]:
    if env_ids is None:
        return everyone
    array = np.asarray(env_ids if hasattr(env_ids, "__len__") else list(env_ids))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"env_ids must be a list of env indices, not {env_ids!r}")
    ids = array.tolist()
    if ids and (min(ids) < 0 or max(ids) >= len(everyone) or len(set(ids)) < len(ids)):
        raise ValueError(f"env_ids must be different numbers from 0 to {everyone[-1]}, not {ids}")
    return ids


def for_each(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple | range):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} must hold one item for each of the {count} envs, not {len(value)}")
    return value


def reset_keywords(
    seed: Seeds, options: Options, mask: Any, everyone: range
) -> tuple[Sequence[int], list[dict[str, Any]]]:
    """The envs to reset, and the keywords for each."""
    if isinstance(options, Mapping) and "reset_mask" in options:
        mask = options["reset_mask"]
        options = {key: value for key, value in options.items() if key != "reset_mask"} or None
        if not masked_ids(mask, everyone):
            raise ValueError("options['reset_mask'] chooses no env")
    seeds = range(int(seed), int(seed) + len(everyone)) if isinstance(seed, Integral) else seed
    seeds = for_each("seed", seeds.tolist() if isinstance(seeds, np.ndarray) else seeds, len(everyone))
    each_options = for_each("options", options, len(everyone))
    ids = masked_ids(mask, everyone)
    return ids, [{"seed": _plain(seeds[index]), "options": deepcopy(each_options[index])} for index in ids]


def _plain(seed: Any) -> Any:
    """Gymnasium refuses NumPy's integers as seeds."""
    return int(seed) if isinstance(seed, Integral) else seed


def split_actions(actions: Any, batch_space: Space, are_arrays: bool, count: int) -> Any:
    """An action for each env. They are copies, as a worker's are, so neither side can change the other's."""
    if are_arrays and hasattr(actions, "__array__"):
        actions = np.asarray(actions).copy()
        if not actions.ndim:
            raise TypeError(f"actions must hold one action for each of the {count} envs, not a scalar")
    else:
        actions = list(iterate(batch_space, deepcopy(actions)))
    if len(actions) != count:
        raise ValueError(f"actions must hold one action for each of the {count} envs, not {len(actions)}")
    return actions
