"""`fit_io`: a `PolicyIO` from the training episodes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..actions import FASTTokenizer, as_tokenizer, fit_tokenizer
from ..actions.chunks import MAX_HORIZON
from ..actions.kinds import options_of
from ..actions.layout import ActionLayout
from ..actions.loading import is_kind, requested
from ..actions.positions import GRIPPER, Offsets
from ..actions.samples import Samples, narrowed, recorded_names
from ..episodes import Dataset, open_dataset
from ..episodes.statistics import column_statistics
from ..episodes.windows import MAX_HISTORY
from ..frames.resize import RESIZE_MODES, as_size
from ..support.arguments import flag, one_of, whole_number
from ..support.errors import ConfigError, listed, unknown
from ..support.files import PathLike
from .coding import ActionCoding, groups_of
from .labels import warn_of_clipping
from .mixture import Mixture
from .mixture_io import MixtureIO
from .normalizer import NORMALIZATIONS, Normalizer
from .policy_io import PolicyIO, Signal, are_named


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


_ROOM = 0.25  # of a joint's range, at each end, for new episodes to go further


def fit_io(
    train: Dataset | Mixture | PathLike,
    cameras: Sequence[str] | None = None,
    image_size: Any = None,
    resize: str = "stretch",
    history: int | None = None,
    horizon: int | None = None,
    normalize: str | None = "mean_std",
    relative: bool | Sequence[str] = False,
    tokenizer: Any = None,
    *,
    sensors: Sequence[str] | None = None,
) -> Any:
    """Describe what a policy sees and gives, with statistics from the episodes in `train` alone.

    Args:
        train: A dataset or its path, for a `PolicyIO`; or what `mix` returned, for a `MixtureIO`.
        cameras: The cameras that the policy sees; by default all colour cameras.
        image_size: Their (height, width); by default as recorded.
        resize: "stretch", "pad" (black bars) or "crop".
        history: Gives observations a leading axis of this many consecutive steps, oldest first.
        horizon: Makes the action a chunk of this many steps.
        normalize: "mean_std", "min_max", "quantile" or None, for the sensors and continuous actions.
        relative: True, or joint names: offsets from the state at a chunk's first step. True leaves grippers absolute.
        tokenizer: A kind, a dict of `kind` and its options, a saved file, or an object.
        sensors: The sensors that the policy sees; by default all. A simulator often gives only `["state"]`.
    """
    if isinstance(train, Mixture):
        shared = {"image_size": image_size, "resize": resize, "history": history, "horizon": horizon}
        fit = partial(fit_io, normalize=normalize, tokenizer=tokenizer, **shared)
        return fit_mixture_io(train, fit, cameras, sensors, relative)
    dataset = train if isinstance(train, Dataset) else open_dataset(train)
    if not len(dataset):
        raise ConfigError(f"no episode of {dataset.path} is selected")
    normalize = None if normalize is None else one_of("normalize", normalize, NORMALIZATIONS)
    horizon = None if horizon is None else whole_number("horizon", horizon, 1, MAX_HORIZON)
    tracks = {name: dataset[0].track(name) for name in dataset.choose_cameras(cameras)}
    instructions = set(dataset.instructions_at(np.arange(len(dataset)), np.zeros(len(dataset), int)))
    return PolicyIO(
        camera_signals={name: Signal(track.shape, track.dtype) for name, track in tracks.items()},
        image_size=as_size("image_size", image_size),
        resize=one_of("resize", resize, RESIZE_MODES),
        history=None if history is None else whole_number("history", history, 1, MAX_HISTORY),
        normalize=normalize,
        sensor_signals=_sensor_signals(dataset, sensors, normalize),
        coding=_action_coding(dataset, horizon, normalize, relative, tokenizer),
        classes=_classes(dataset),
        action_names=recorded_names(dataset),
        state_names=dataset.state_names if are_named(dataset.state_names) else None,
        instruction=(instructions.pop() if len(instructions) == 1 else "") if dataset.has_instruction else None,
    )


def _sensor_signals(dataset: Dataset, chosen: Sequence[str] | None, normalize: str | None) -> dict[str, Signal]:
    columns, signals = dataset.sensor_columns, {}
    for name in columns if chosen is None else [chosen] if isinstance(chosen, str) else chosen:
        if name not in columns:
            raise ConfigError(f"{dataset.path}: {unknown('sensor', name, columns)}")
        column, normalizer = columns[name], None
        is_quantity = column.dtype.kind == "f" or (name == "state" and column.shape and column.dtype.kind != "b")
        if normalize and is_quantity:
            normalizer = Normalizer.fit(normalize, column_statistics(column.blocks(), int(dataset.lengths.sum())))
        signals[name] = Signal(tuple(column.shape), column.dtype.name, normalizer)
    return signals


def _classes(dataset: Dataset) -> range | None:
    if not dataset.action_layout.is_discrete:
        return None
    space: Any = dataset.action_space
    return range(int(space.start), int(space.start + space.n))


def _action_coding(
    dataset: Dataset, horizon: int | None, normalize: str | None, relative: Any, tokenizer: Any
) -> ActionCoding:
    plain = ActionCoding(dataset.action_layout, horizon, groups=groups_of(dataset))
    joints = _relative_joints(dataset, relative)
    if plain.layout.is_discrete:
        if tokenizer is not None:
            raise ConfigError(f"{dataset.path}: its actions are discrete already, so leave tokenizer= out")
        return plain
    samples = Samples(dataset)
    bounded = ActionLayout(samples.space, dataset.action_names)
    offsets = samples.offsets(bounded, joints, horizon)
    source, options = requested(tokenizer)
    if is_kind(source):
        return _with_fitted_tokens(plain, samples, bounded, offsets, source, options)
    given = None if source is None else as_tokenizer(source, dataset, **options)
    if given is None or (isinstance(given, FASTTokenizer) and given.takes_normalized_actions):
        normalizer = _action_normalizer(dataset, samples, bounded, offsets, normalize) if normalize else None
        plain = replace(plain, offsets=offsets, normalizer=normalizer)
    elif offsets and not given.relative:
        raise ConfigError("relative= needs a tokenizer that was fitted to offsets: give its kind, to be fitted here")
    if given is None:
        return plain
    given.check_fits(dataset)
    if given.horizon and horizon not in (None, given.horizon):
        raise ConfigError(f"horizon is {horizon}, but the tokenizer's chunks have {given.horizon} steps")
    coding = replace(plain, horizon=given.horizon or horizon, tokenizer=given)
    warn_of_clipping(coding, dataset)
    return coding


def _relative_joints(dataset: Dataset, relative: Any) -> list[str]:
    if isinstance(relative, list | tuple | set):
        return list(relative)
    if not flag("relative", relative):
        return []
    arm = [name for name in dataset.action_names if not GRIPPER.search(name)]
    placed = {name for name, at in zip(dataset.action_names, dataset.position_columns(), strict=True) if at is not None}
    if not arm:
        raise ConfigError(f"relative=True leaves grippers absolute: name the joints among {listed(placed)}")
    return [name for name in arm if name in placed] or arm  # with none placed, all are refused by name


def _action_normalizer(
    dataset: Dataset, samples: Samples, layout: ActionLayout, offsets: Offsets | None, method: str
) -> Normalizer:
    statistics = column_statistics(dataset.action_column.blocks(), int(dataset.lengths.sum()))
    if offsets:
        rows, low, high = samples.survey(layout, offsets)
        of_offsets = column_statistics([rows], len(rows)) | {"min": low, "max": high}
        statistics = {name: np.where(offsets.joints, of_offsets[name], statistics[name]) for name in statistics}
    return Normalizer.fit(method, statistics, skipped=layout.whole)


def _with_fitted_tokens(
    plain: ActionCoding, samples: Samples, layout: ActionLayout, offsets: Offsets | None, kind: str, options: dict
) -> ActionCoding:
    known = options_of(kind)
    for name in {"relative", "horizon"} & options.keys():
        raise ConfigError(f"give {name}= to fit_io itself, and not among the tokenizer's options")
    if "relative" not in known:  # a published scheme, which knows only bounds; the offsets are taken before it
        low, high = layout.widened(*samples.survey(layout, offsets)[1:], options.pop("room", _ROOM))
        space = narrowed(samples.space, *map(plain.layout.structure, (low, high)))
        return replace(plain, offsets=offsets, tokenizer=fit_tokenizer(kind, space, names=samples.names, **options))
    options = ({"room": _ROOM} if "room" in known else {"clip": True}) | options
    if offsets or kind == "fast":
        joints = np.compress(offsets.joints, layout.labels).tolist() if offsets else []
        options |= {"relative": joints, "horizon": plain.horizon if joints or kind == "fast" else None}
    if kind == "fast" and plain.horizon is None:
        raise ConfigError("the tokenizer fast codes chunks: give horizon=")
    return replace(plain, tokenizer=fit_tokenizer(kind, samples.dataset, **options))
