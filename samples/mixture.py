"""`mix`: several datasets to train on together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..episodes import Dataset, open_dataset
from ..support.errors import ConfigError
from ..support.files import PathLike


@dataclass(frozen=True, eq=False)
class Mixture:
    """What `mix` returns, for `fit_io` and `batches`.

    Attributes:
        datasets: The sources, in the order of `batch.source`.
        weights: Each one's share of the samples. They add up to 1.
        keys: For each one, its own names for the policy's cameras and sensors, where they differ.
    """

    datasets: tuple[Dataset, ...]
    weights: tuple[float, ...]
    keys: tuple[dict[str, str], ...]

    @property
    def shares(self) -> list[int]:
        """How many samples each source gives to an epoch, which has as many as all of them have steps."""
        total = sum(int(dataset.lengths.sum()) for dataset in self.datasets)
        return np.diff(np.rint(np.cumsum(self.weights) * total).astype(np.int64), prepend=0).tolist()


def mix(
    datasets: Sequence[Dataset | PathLike],
    weights: Sequence[float] | None = None,
    keys: Sequence[Mapping[str, str] | None] | None = None,
) -> Mixture:
    """Datasets to train on together. Their robots and cameras may differ.

    Args:
        datasets: Datasets, or their paths.
        weights: `[3, 1]` draws three samples from the first for one from the second. By default all steps count alike.
        keys: For each dataset, its names for the policy's, such as `{"wrist": "cam_left_wrist"}`, or None.
    """
    if not isinstance(datasets, list | tuple) or not datasets:
        raise ConfigError(f"mix takes a list of datasets, not {datasets!r:.200}")
    opened = tuple(data if isinstance(data, Dataset) else open_dataset(data) for data in datasets)
    for dataset in opened:
        if not len(dataset):
            raise ConfigError(f"no episode of {dataset.path} is selected")
    amounts = np.array([dataset.lengths.sum() for dataset in opened] if weights is None else weights)
    is_numbers = amounts.shape == (len(opened),) and amounts.dtype.kind in "fiu" and np.isfinite(amounts).all()
    if not is_numbers or amounts.min() < 0 or not amounts.any():
        raise ConfigError(f"weights must be {len(opened)} numbers, none negative and not all 0, not {weights!r:.200}")
    return Mixture(opened, tuple((amounts / amounts.sum(dtype=float)).tolist()), _checked_keys(keys, len(opened)))


def _checked_keys(keys: Any, count: int) -> tuple[dict[str, str], ...]:
    keys = [None] * count if keys is None else keys
    if not isinstance(keys, list | tuple) or len(keys) != count or not all(isinstance(k or {}, Mapping) for k in keys):
        raise ConfigError(f"keys must list a dict or None for each of the {count} datasets, not {keys!r:.200}")
    return tuple(dict(names or {}) for names in keys)
