"""`gymreel convert`."""

import re
from pathlib import Path
from typing import Any

import click

from ...support.tables import counted
from .. import options
from ..terminal import say, say_json


@click.command(short_help="Write a recording as a Minari dataset.")
@click.argument("path")
@click.option("--to", type=click.Choice(["minari"], case_sensitive=False), required=True, help="The format to write.")
@click.option(
    "--id", "dataset_id", metavar="NAME-v0", help="The dataset's id; by default the recording's name and -v0."
)
@click.option("--output", "-o", metavar="FOLDER", help="The folder of Minari datasets; by default Minari's own.")
@click.option("--jpeg", is_flag=True, help="Store images as JPEG, which is smaller and lossy.")
@options.cameras
@options.image_size
@options.as_json
@options.recording()
@options.on_error
def convert(
    path: str,
    to: str,
    dataset_id: str | None,
    output: str | None,
    jpeg: bool,
    cameras: list[str] | None,
    no_cameras: bool,
    image_size: tuple[int, int] | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Write the recording at PATH, in any format, as a dataset that minari.load_dataset opens.

    The dataset appears whole or not at all, and never replaces another. It needs the extra gymreel[minari].

    \b
    Examples:
      gymreel convert recordings/ --to minari
      gymreel convert carla/ --to minari --id carla/town1-v0 -o datasets/
      gymreel convert recordings/ --to minari --image-size 224x224 --jpeg
    """
    from ...episodes import export_minari
    from ..inputs import asked_cameras, opened, remark_on_absent_cameras

    dataset = opened(path, reading)
    dataset_id = dataset_id or _default_id(dataset.path if Path(path).expanduser().exists() else Path(path))
    cameras = asked_cameras(cameras, no_cameras)
    folder = export_minari(dataset, dataset_id, output, cameras, image_size, jpeg)
    if cameras is None:
        remark_on_absent_cameras(dataset)
    if as_json:
        say_json({"format": to, "id": dataset_id, "path": str(folder), "source_episodes": len(dataset)})
    else:
        root = f", with MINARI_DATASETS_PATH set to {Path(output).expanduser().resolve()}" if output else ""
        say(
            f"Converted {counted(len(dataset), 'episode')} to {folder}.\n"
            f'Open it with minari.load_dataset("{dataset_id}"){root}.'
        )


def _default_id(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", path.stem if path.is_file() else path.name).strip("-") or "recording"
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"
