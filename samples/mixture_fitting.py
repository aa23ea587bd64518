"""`fit_io` for a mixture: each source is fitted alone, to those of the chosen names that it has."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..support.errors import ConfigError, unknown
from .mixture import Mixture
from .mixture_io import MixtureIO
from .policy_io import PolicyIO


def fit_mixture_io(
    mixture: Mixture, fit: Callable[..., PolicyIO], cameras: Any, sensors: Any, relative: Any
) -> MixtureIO:
    """`fit` takes a dataset, and its own `cameras`, `sensors` and `relative`."""
    all_cameras, all_sensors, joints = [], [], []
    for dataset, keys in zip(mixture.datasets, mixture.keys, strict=True):
        recorded = [*dataset.cameras, *dataset.depth_cameras, *dataset.absent_cameras]
        for own in set(keys.values()) - {*recorded, *dataset.sensor_columns}:
            raise ConfigError(
                f"{dataset.path}: {unknown('camera or sensor', own, [*recorded, *dataset.sensor_columns])}"
            )
        all_cameras.append(_by_policy_name(recorded, keys))
        all_sensors.append(_by_policy_name(dataset.sensor_columns, keys))
        joints.append(_by_policy_name(dataset.action_names, {}))
    chosen = zip(
        mixture.datasets,
        _shared_out("camera", cameras, all_cameras),
        _shared_out("sensor", sensors, all_sensors),
        _shared_out("joint", relative, joints),
        strict=True,
    )
    ios = (fit(dataset, cameras=seen, sensors=felt, relative=offsets) for dataset, seen, felt, offsets in chosen)
    return MixtureIO(tuple(ios), mixture.keys)


def _by_policy_name(names: Collection[str], keys: Mapping[str, str]) -> dict[str, str]:
    kept = {name: name for name in names if name not in keys.values()}
    return kept | {name: own for name, own in keys.items() if own in names}


def _shared_out(what: str, chosen: Any, available: list[dict[str, str]]) -> list[Any]:
    """For each source, its own names among those `chosen`. A value that lists no names holds for all."""
    chosen = [chosen] if isinstance(chosen, str) else chosen
    if not isinstance(chosen, Collection):
        return [chosen] * len(available)
    known = {name: None for names in available for name in names}
    for name in (name for name in chosen if name not in known):
        raise ConfigError(unknown(what, name, known))
    return [[names[name] for name in chosen if name in names] for names in available]
