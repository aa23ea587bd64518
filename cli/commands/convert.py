"""`gymreel convert`."""

import re
from pathlib import Path
from typing import Any

import click

from ...support.terminal import counted
from .. import options
from ..program import say, say_json
from ..writing import lerobot_options, take_lerobot_options, write_lerobot


@click.command(short_help="Write a recording as a LeRobot or Minari dataset.")
@click.argument("path")
@click.option(
    "--to", type=click.Choice(["lerobot", "minari"], case_sensitive=False), required=True, help="The format to write."
)
@click.option(
    "--output",
    "-o",
    metavar="FOLDER",
    help="The new LeRobot set, or the folder of Minari datasets if not Minari's own.",
)
@lerobot_options
@click.option("--id", "dataset_id", metavar="NAME-v0", help="The Minari id; by default the recording's name and -v0.")
@click.option("--jpeg", is_flag=True, help="Store Minari's images as JPEG, which is smaller and lossy.")
@click.option("--resample", type=float, metavar="FPS", help="Go down to this rate, by combining steps.")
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
    resample: float | None,
    cameras: list[str] | None,
    no_cameras: bool,
    image_size: tuple[int, int] | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Write the recording at PATH, in any format, as a dataset that lerobot or minari.load_dataset opens.

    The dataset appears whole or not at all, and never replaces another. It needs the extra gymreel[lerobot] or
    gymreel[minari].

    \b
    Examples:
      gymreel convert recordings/ --to lerobot -o converted/
      gymreel convert recordings/ --to lerobot -o converted/ --version v2.1 --image-size 224x224
      gymreel convert recordings/ --to lerobot -o slower/ --resample 10
      gymreel convert carla/ --to minari --id carla/town1-v0 -o datasets/
    """
    from ...episodes import export_minari
    from ..arguments import asked_cameras, opened, remark_on_absent_cameras

    settings, cameras = take_lerobot_options(reading), asked_cameras(cameras, no_cameras)
    foreign = list(settings) if to == "minari" else ["id"] * (dataset_id is not None) + ["jpeg"] * jpeg
    if foreign:
        raise click.UsageError(
            f"--{foreign[0].replace('_', '-')} does not apply to --to {to}", click.get_current_context()
        )
    if to == "lerobot" and output is None:
        raise click.UsageError("name the new set with -o FOLDER", click.get_current_context())
    dataset = opened(path, reading)
    dataset = dataset if resample is None else dataset.resample(resample)
    if to == "lerobot":
        folder = write_lerobot(dataset, str(output), cameras=cameras, image_size=image_size, **settings)
        facts, advice = {}, f'Open it with LeRobotDataset("local/{folder.name}", root="{folder}").'
    else:
        dataset_id = dataset_id or _default_id(dataset.path if Path(path).expanduser().exists() else Path(path))
        folder = export_minari(dataset, dataset_id, output, cameras, image_size, jpeg)
        root = f", with MINARI_DATASETS_PATH set to {Path(output).expanduser().resolve()}" if output else ""
        facts, advice = {"id": dataset_id}, f'Open it with minari.load_dataset("{dataset_id}"){root}.'
    if cameras is None:
        remark_on_absent_cameras(dataset)
    if as_json:
        say_json({"format": to, **facts, "path": str(folder), "source_episodes": len(dataset)})
    else:
        say(f"Converted {counted(len(dataset), 'episode')} to {folder}.\n{advice}")


def _default_id(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", path.stem if path.is_file() else path.name).strip("-") or "recording"
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"
