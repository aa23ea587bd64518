"""`export_lerobot`: any dataset as a LeRobot set."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ....frames.rates import checked_fps
from ....frames.resize import Size, as_size
from ....frames.video_writer import ENCODERS
from ....support.arguments import flag, one_of, whole_number
from ....support.errors import ConfigError, DatasetError, require
from ....support.files import PathLike
from ....support.json_files import write_json
from ....support.process import usable_cores
from ....support.terminal import progress
from ...dataset import Dataset
from ...formats.lerobot.extension import ADDITIONS_FILE
from ..output import cameras_to_write, check_new_folder, new_folder
from .catalogues import CatalogueV2, CatalogueV3
from .copying import cuts_to_copy
from .drafting import Drafting
from .drafts import Encoding
from .source import ExportSource, still_cameras
from .writer import SetWriter

CATALOGUES: dict[str, type[CatalogueV2 | CatalogueV3]] = {"v3.0": CatalogueV3, "v2.1": CatalogueV2}


def export_lerobot(
    dataset: Dataset,
    folder: PathLike,
    version: str = "v3.0",
    *,
    cameras: Sequence[str] | None = None,
    image_size: Size | None = None,
    fps: float | None = None,
    lossless: bool = False,
    codec: str | None = None,
    crf: int | None = None,
) -> Path:
    """Write `dataset` as a LeRobot set with a row for each step, and return its folder.

    The set appears whole or not at all, and never replaces another. Episodes are numbered from 0, in their order.
    Video is copied without loss where it can be cut at keyframes, and a LeRobot set's still images stay
    exact. Other colour frames are encoded.

    Args:
        version: "v3.0", or "v2.1" for lerobot 0.3 and openpi.
        cameras: By default all, depth cameras too.
        image_size: (height, width) of every camera.
        fps: The rate to declare; by default the dataset's, else 30. No step is added or dropped.
        lossless: Keep every pixel: store frames that cannot be copied as PNG.
        codec: "h264" or "av1". Naming it, or `crf`, encodes all video anew.
        crf: A lower one gives finer and larger video. By default 18 for H.264 and 30 for AV1.
    """
    require("pyarrow", "lerobot")
    catalogue = CATALOGUES[one_of("version", version, CATALOGUES)]
    size, rate = as_size("image_size", image_size), checked_fps(fps, dataset.fps)
    encoder = one_of("codec", "h264" if codec is None else codec, ENCODERS)
    crf = None if crf is None else whole_number("crf", crf, 1, 51 if encoder == "h264" else 63)
    may_copy = codec is None and crf is None
    if flag("lossless", lossless) and not may_copy:
        raise ConfigError("lossless keeps every pixel, so it takes no codec or crf")
    target = check_new_folder(folder, dataset.path)
    if not len(dataset):
        raise DatasetError(f"{dataset.path}: no episode is chosen, so there is nothing to export")
    shapes = {name: dataset[0].track(name).shape for name in cameras_to_write(dataset, cameras)}
    shapes = {name: (*(size or shape[:2]), *shape[2:]) for name, shape in shapes.items()}
    cuts = {name: cuts_to_copy(dataset, name, shapes[name], catalogue.shares_files) for name in shapes if may_copy}
    copied = {name: found for name, found in cuts.items() if found}
    exact = set(shapes) - set(copied) if lossless else still_cameras(dataset) if may_copy else set()
    source = ExportSource(dataset, shapes, exact, rate, bool(fps or dataset.fps))
    encoded = [f for f in source.additions.features if f.storage == "video" and f.name not in copied]
    for feature in encoded:
        if encoder == "av1" and any(side % 2 or side < 64 for side in feature.shape[:2]):
            raise ConfigError(
                f"AV1 needs even sides of at least 64, but {feature.name} is {feature.shape[:2]}; use h264"
            )
    encoding = Encoding(rate, encoder, crf, threads=max(1, usable_cores() // max(1, len(encoded) * len(dataset))))
    with new_folder(target) as draft:
        write_json(draft / ADDITIONS_FILE, source.additions.to_dict())
        writer = SetWriter(draft, source.additions, rate, catalogue(draft))
        with writer, closing(Drafting(source, copied, encoding, draft).drafts(dataset)) as drafts:
            for episode in progress(drafts, "Writing", "episode", len(dataset)):
                writer.add(episode)
        writer.publish(True, source.robot, source.splits())
    return target
