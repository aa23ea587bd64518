"""Where an io comes from: `fit_io` fits one to the training episodes, and `load_io` opens a saved one."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from ..actions import FASTTokenizer, as_tokenizer, fit_tokenizer
from ..actions.fast import with_one_vocabulary
from ..actions.layout import ActionLayout
from ..actions.loading import is_kind, options_of, requested
from ..actions.recoding import Recoding, pose_options
from ..actions.samples import Samples, narrowed, recorded_names
from ..episodes import Dataset, open_dataset
from ..episodes.statistics import column_statistics
from ..episodes.windows import as_history
from ..frames.resize import RESIZE_MODES, as_size
from ..support.arguments import name_list, one_of
from ..support.errors import ConfigError, unknown
from ..support.files import PathLike
from ..support.json_files import loading, read_json
from .coding import NORMALIZATIONS, ActionCoding, Normalizer, groups_of
from .labels import warn_of_clipping
from .mixture import MIXTURE_IO_FILE, Mixture, MixtureIO
from .policy_io import PolicyIO, Signal, are_named, as_action_start, as_horizon

_ROOM = 0.25  # of a joint's range, at each end, for new episodes to go further
_MOST_SAMPLED = 1_000_000  # numbers, for a state's centre or a shared vocabulary


@overload
def fit_io(train: Mixture, *arguments: Any, **options: Any) -> MixtureIO: ...
@overload
def fit_io(train: Dataset | PathLike, *arguments: Any, **options: Any) -> PolicyIO: ...
def fit_io(  # type: ignore[misc]
    train: Dataset | Mixture | PathLike,
    cameras: Sequence[str] | None = None,
    image_size: Any = None,
    resize: str = "stretch",
    history: int | Sequence[int] | None = None,
    horizon: int | None = None,
    normalize: str | None = "mean_std",
    relative: bool | Sequence[str] = False,
    tokenizer: Any = None,
    *,
    sensors: Sequence[str] | None = None,
    action_start: int = 0,
    rotation: str | None = None,
    frame: str | None = None,
) -> PolicyIO | MixtureIO:
    """Describe what a policy sees and gives, with statistics from the episodes in `train` alone.

    Args:
        train: A dataset or its path, for a `PolicyIO`; or what `mix` returned, for a `MixtureIO`.
        cameras: The cameras that the policy sees; by default all colour cameras.
        image_size: Their (height, width); by default as recorded.
        resize: "stretch", "pad" (black bars) or "crop".
        history: Gives observations a leading axis of this many consecutive steps, oldest first. Or a list of
            offsets in steps that ends in 0, such as [-10, -5, 0].
        horizon: Makes the action a chunk of this many steps.
        normalize: "mean_std", "min_max", "quantile" or None, for the sensors and continuous actions.
        relative: True, or joint names: offsets from the newest state. True leaves grippers absolute.
        tokenizer: A kind, a dict of `kind` and its options, a saved file, or an object.
        sensors: The sensors that the policy sees; by default all. A simulator often gives only `["state"]`.
        action_start: The offset of a chunk's first action. lerobot's Diffusion Policy, with a history of 2, has -1.
        rotation: "6d" gives each pose's rotation, in the action and the state, as its matrix's first two columns.
        frame: With `relative`, a pose's offset is a true rotation and translation in the "base" or the "tool" frame.
    """
    rotation, frame = pose_options(rotation, frame)
    if isinstance(train, Mixture):
        shared = {"image_size": image_size, "resize": resize, "history": history, "horizon": horizon}
        fit: Any = partial(fit_io, normalize=normalize, tokenizer=tokenizer, action_start=action_start, **shared)
        fit = _with_poses_where_they_are(fit, train, rotation, frame)
        mixed, (kind, options) = _fit_mixture_io(train, fit, cameras, sensors, relative), requested(tokenizer)
        return _with_one_vocabulary(mixed, train) if kind == "fast" and not options.get("pretrained") else mixed
    dataset = train if isinstance(train, Dataset) else open_dataset(train)
    if not len(dataset):
        raise ConfigError(f"no episode of {dataset.path} is selected")
    normalize = None if normalize is None else one_of("normalize", normalize, NORMALIZATIONS)
    io = plain_io(dataset, cameras, image_size, history, sensors)
    instructions = set(dataset.instructions_at(np.arange(len(dataset)), np.zeros(len(dataset), int)))
    horizon = as_horizon(horizon)
    start, meaning = as_action_start(action_start, horizon), dataset.schema.action
    plain = replace(io.coding, horizon=horizon, start=start, quantities=meaning)
    coding = _action_coding(dataset, plain, normalize, relative, tokenizer, rotation, frame)
    return replace(
        io,
        resize=one_of("resize", resize, RESIZE_MODES),
        normalize=normalize,
        sensor_signals={name: _fitted_sensor(dataset, name, normalize, coding) for name in io.sensors},
        coding=coding,
        classes=_classes(dataset),
        instruction=instructions.pop() if io.has_instruction and len(instructions) == 1 else io.instruction,
    )


def plain_io(
    dataset: Dataset,
    cameras: Sequence[str] | None = None,
    image_size: Any = None,
    history: int | Sequence[int] | None = None,
    sensors: Sequence[str] | None = None,
) -> PolicyIO:
    """The io of a policy that works in the robot's own units. It needs no statistics, so no number is read."""
    tracks, columns = {name: dataset[0].track(name) for name in dataset.choose_cameras(cameras)}, dataset.sensor_columns
    chosen = list(columns) if sensors is None else name_list("sensors", sensors)
    if missing := [name for name in chosen if name not in columns]:
        raise ConfigError(f"{dataset.path}: {unknown('sensor', missing[0], columns)}")
    return PolicyIO(
        camera_signals={name: Signal(track.shape, track.dtype) for name, track in tracks.items()},
        sensor_signals={name: Signal(tuple(columns[name].shape), columns[name].dtype.name) for name in chosen},
        image_size=as_size("image_size", image_size),
        resize="stretch",
        history=as_history(history),
        normalize=None,
        coding=ActionCoding(dataset.action_layout, groups=groups_of(dataset)),
        classes=None,
        action_names=recorded_names(dataset),
        state_names=dataset.state_names if are_named(dataset.state_names) else None,
        instruction="" if dataset.has_instruction else None,
        fps=dataset.fps,
    )


def load_io(path: PathLike) -> PolicyIO | MixtureIO:
    """The `PolicyIO` or `MixtureIO` whose `save` wrote this file."""
    with loading(path):
        document = read_json(path)
        return (MixtureIO if MIXTURE_IO_FILE.matches(document) else PolicyIO).from_dict(document)


def as_any_io(io: PolicyIO | MixtureIO | PathLike) -> PolicyIO | MixtureIO:
    """What an `io=` argument stands for: itself, or the one at a path."""
    if isinstance(io, PolicyIO | MixtureIO):
        return io
    if not isinstance(io, str | os.PathLike):
        raise ConfigError(f"io must be what fit_io returned, or its saved file, not {io!r:.200}")
    return load_io(io)


def as_io(io: PolicyIO | MixtureIO | PathLike) -> PolicyIO:
    """`as_any_io`, where it must be of one robot."""
    if isinstance(found := as_any_io(io), MixtureIO):
        raise ConfigError(f"the io is for a mixture of {len(found.sources)} robots: choose one with `io.source(n)`")
    return found


def _fitted_sensor(dataset: Dataset, name: str, method: str | None, coding: ActionCoding) -> Signal:
    """The sensor with its normaliser, if it is a quantity. Whole numbers are codes, unless they are joints."""
    column, steps = dataset.sensor_columns[name], int(dataset.lengths.sum())
    blocks, recoding, normalizer = column.blocks(), None, None
    if name == "state" and len(column.shape) == 1 and column.dtype.kind == "f" and dataset.schema.state.has_rotations:
        recoding = _state_recoding(
            dataset, coding.recoding or (coding.tokenizer.recoding if coding.tokenizer else None)
        )
        blocks = map(recoding.encode, blocks)
    if method and (column.dtype.kind == "f" or (name == "state" and column.shape and column.dtype.kind != "b")):
        normalizer = Normalizer.fit(method, column_statistics(blocks, steps))
    return Signal(tuple(column.shape), column.dtype.name, normalizer, recoding)


def _state_recoding(dataset: Dataset, of_action: Recoding | None) -> Recoding:
    """The state's rotations as the action has them: in the same form, and on the same side of each cut."""
    state = dataset.schema.state
    rows = dataset.sensor_columns["state"].at(*_spread_steps(dataset, _MOST_SAMPLED // len(state)))
    recoding = Recoding.fit(state, rows, rotation=of_action.rotation if of_action else None)
    wanted = np.array(recoding.centre)
    for position, centre in zip(dataset.schema.action.positions, of_action.centre if of_action else (), strict=False):
        if position is not None:
            wanted[position] = centre
    return replace(recoding, centre=state.angle_by_angle.nearest(recoding.centre, wanted).tolist())


def _spread_steps(dataset: Dataset, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The episodes and the steps of up to so many samples, evenly spaced."""
    ends = dataset.lengths.cumsum()
    rows = np.linspace(0, ends[-1] - 1, min(ends[-1], max(1, most))).astype(int)
    episodes = ends.searchsorted(rows, side="right")
    return episodes, rows - (ends - dataset.lengths)[episodes]


def _classes(dataset: Dataset) -> range | None:
    if not dataset.action_layout.is_discrete:
        return None
    space: Any = dataset.action_space
    return range(int(space.start), int(space.start + space.n))


def _action_coding(
    dataset: Dataset,
    plain: ActionCoding,
    normalize: str | None,
    relative: Any,
    tokenizer: Any,
    rotation: str | None,
    frame: str | None,
) -> ActionCoding:
    if plain.layout.is_discrete:
        if (tokenizer, rotation, frame) != (None, None, None):
            raise ConfigError(
                f"{dataset.path}: its actions are discrete, so leave tokenizer=, rotation= and frame= out"
            )
        return plain
    samples, horizon = Samples(dataset, start=plain.start), plain.horizon
    bounded = ActionLayout(samples.space, dataset.action_names)
    recoding = samples.recoding(bounded, relative, horizon, True, rotation, frame)
    source, options = requested(tokenizer)
    if is_kind(source):
        return _with_fitted_tokens(plain, samples, bounded, recoding, source, options)
    given = None if source is None else as_tokenizer(source, dataset, **options)
    if given is None or (isinstance(given, FASTTokenizer) and given.takes_normalized_actions):
        normalizer = _action_normalizer(dataset, samples, bounded, recoding, normalize) if normalize else None
        plain = replace(plain, recoding=recoding, normalizer=normalizer)
    elif rotation or frame:
        raise ConfigError("rotation= and frame= need a tokenizer that is fitted to them: give its kind")
    elif recoding and recoding.offsets and not given.relative:
        raise ConfigError("relative= needs a tokenizer that was fitted to offsets: give its kind, to be fitted here")
    if given is None:
        return plain
    given.check_fits(plain.coded_layout.space if rotation else dataset)
    if given.horizon and horizon not in (None, given.horizon):
        raise ConfigError(f"horizon is {horizon}, but the tokenizer's chunks have {given.horizon} steps")
    coding = replace(plain, horizon=given.horizon or horizon, tokenizer=given)
    warn_of_clipping(coding, dataset)
    return coding


def _action_normalizer(
    dataset: Dataset, samples: Samples, layout: ActionLayout, recoding: Recoding | None, method: str
) -> Normalizer:
    statistics = column_statistics(dataset.action_column.blocks(), int(dataset.lengths.sum()))
    if recoding is None:
        return Normalizer.fit(method, statistics, skipped=layout.whole)
    rows, low, high = samples.survey(layout, recoding)
    recoded = column_statistics([rows], len(rows)) | {"min": low, "max": high}
    statistics = {
        name: np.where(recoding.is_changed, recoded[name], statistics[name][recoding.sources]) for name in recoded
    }
    return Normalizer.fit(method, statistics, skipped=layout.whole[recoding.sources])


def _with_fitted_tokens(
    plain: ActionCoding, samples: Samples, layout: ActionLayout, recoding: Recoding | None, kind: str, options: dict
) -> ActionCoding:
    known = options_of(kind)
    if misplaced := sorted({"relative", "horizon"} & options.keys()):
        raise ConfigError(f"give {misplaced[0]}= to fit_io itself, and not among the tokenizer's options")
    if kind == "fast" and plain.horizon is None:
        raise ConfigError("the tokenizer fast codes chunks: give horizon=")
    # A published scheme knows only bounds, and no tokenizer knows poses. The recoding then comes before it.
    if recoding and ("relative" not in known or recoding.rotation or recoding.frame):
        plain, samples = replace(plain, recoding=recoding), samples.recoded(layout, recoding)
    elif recoding and recoding.offsets:
        options |= {"relative": np.compress(recoding.offsets.joints, layout.labels).tolist(), "horizon": plain.horizon}
    if "relative" not in known:
        fitted = ActionLayout(samples.space)
        bounds = fitted.widened(*samples.survey(fitted)[1:], options.pop("room", _ROOM))
        space = narrowed(samples.space, *map(plain.coded_layout.structure, bounds))
        return replace(plain, tokenizer=fit_tokenizer(kind, space, names=samples.names, **options))
    defaults = {"clip": True, "horizon": plain.horizon} if kind == "fast" else {"room": _ROOM}
    given = {name: options.pop(name) for name in ("space", "names") if name in options}
    samples = Samples(samples.dataset, start=plain.start, **given) if given and not plain.recoding else samples
    return replace(plain, tokenizer=fit_tokenizer(kind, samples, **defaults | options))


def _with_poses_where_they_are(
    fit: Callable[..., PolicyIO], mixture: Mixture, rotation: str | None, frame: str | None
) -> Callable[..., PolicyIO]:
    """`fit`, with `rotation` and `frame` for the sources that have such poses. If none has, the first refuses them."""

    def has_targets(dataset: Dataset) -> bool:
        return any(dataset.schema.action[pose.columns[0]].kind == "target" for pose in dataset.schema.action.poses)

    def fit_source(dataset: Dataset, **options: Any) -> PolicyIO:
        others = mixture.datasets
        takes_rotation = dataset.schema.action.poses or not any(other.schema.action.poses for other in others)
        takes_frame = has_targets(dataset) or not any(map(has_targets, others))
        return fit(
            dataset, rotation=rotation if takes_rotation else None, frame=frame if takes_frame else None, **options
        )

    return fit_source


def _with_one_vocabulary(mixed: MixtureIO, mixture: Mixture) -> MixtureIO:
    """The sources' FAST tokens with one vocabulary, which is trained on each one's share of the chunks."""
    ios, chunks = mixed.sources, []
    for io, dataset, weight in zip(ios, mixture.datasets, mixture.weights, strict=True):
        numbers = _MOST_SAMPLED * weight
        episodes, steps = _spread_steps(dataset, int(numbers / (io.coding.coded_layout.width * (io.horizon or 1))))
        actions = dataset.action_column.at(
            episodes[:, None], io.coding.label_steps(steps, dataset.lengths[episodes])[0]
        )
        state = dataset.sensor_columns["state"].at(episodes, steps) if io.coding.relative else None
        chunks.append((io.coding.untokenized(actions, state), state))
    tokenizers = with_one_vocabulary([io.tokenizer for io in ios], chunks)  # type: ignore[misc]
    sources = (replace(io, coding=replace(io.coding, tokenizer=each)) for io, each in zip(ios, tokenizers, strict=True))
    return MixtureIO(tuple(sources), mixed.keys)


def _fit_mixture_io(
    mixture: Mixture, fit: Callable[..., PolicyIO], cameras: Any, sensors: Any, relative: Any
) -> MixtureIO:
    """`fit` takes a dataset, and its own `cameras`, `sensors` and `relative`."""
    all_cameras, all_sensors, joints = [], [], []
    for dataset, keys in zip(mixture.datasets, mixture.keys, strict=True):
        recorded = [*dataset.cameras, *dataset.depth_cameras, *dataset.absent_cameras]
        names = [*recorded, *dataset.sensor_columns]
        if missing := [own for own in keys.values() if own not in names]:
            raise ConfigError(f"{dataset.path}: {unknown('camera or sensor', missing[0], names)}")
        all_cameras.append(_by_policy_name(recorded, keys))
        all_sensors.append(_by_policy_name(dataset.sensor_columns, keys))
        joints.append(_by_policy_name(dataset.action_names, {}))
    chosen = zip(
        mixture.datasets,
        _shared_out("camera", cameras, all_cameras),
        _shared_out("sensor", sensors, all_sensors),
        _where_targets(mixture.datasets)
        if relative is True or relative is np.True_
        else _shared_out("joint", relative, joints),
        strict=True,
    )
    ios = (fit(dataset, cameras=seen, sensors=felt, relative=offsets) for dataset, seen, felt, offsets in chosen)
    return MixtureIO(tuple(ios), mixture.keys)


def _where_targets(datasets: Sequence[Dataset]) -> list[bool]:
    """Which sources `relative=True` applies to. If to none, then to all, so that the first says why it cannot."""
    found = [any(of.position is not None and not of.gripper for of in data.schema.action) for data in datasets]
    return found if any(found) else [True] * len(datasets)


def _by_policy_name(names: Collection[str], keys: Mapping[str, str]) -> dict[str, str]:
    kept = {name: name for name in names if name not in keys.values()}
    return kept | {name: own for name, own in keys.items() if own in names}


def _shared_out(what: str, chosen: Any, available: list[dict[str, str]]) -> list[Any]:
    """For each source, its own names among those `chosen`. A value that lists no names holds for all."""
    if not isinstance(chosen, Iterable):
        return [chosen] * len(available)
    chosen = name_list(f"the {what}s", chosen)
    known = {name: None for names in available for name in names}
    if missing := [name for name in chosen if name not in known]:
        raise ConfigError(unknown(what, missing[0], known))
    return [[names[name] for name in chosen if name in names] for names in available]
