"""`gymreel convert`."""

import re
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...support.terminal import counted
from .. import options
from ..program import remark, say, say_json
from ..writing import lerobot_options, take_lerobot_options, write_lerobot

if TYPE_CHECKING:
    from ...episodes import Dataset


def _pairs(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value) or pairs.setdefault(name, value) != value:
            raise click.BadParameter(f"write {option.metavar}, once for each name, not {text!r}")
    return pairs


@click.command(short_help="Write recordings, joined and edited, as a LeRobot or Minari dataset.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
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
@click.option(
    "--openpi-stats",
    type=click.Choice(["absolute", "delta"], case_sensitive=False),
    help="Also write openpi's norm_stats.json, for such actions.",
)
@click.option(
    "--openpi-horizon", type=options.COUNT, metavar="STEPS", help="The openpi model's action_horizon; by default 50."
)
@click.option("--edits", multiple=True, metavar="FILE.json", help="Apply an edits file: one, or one for each PATH.")
@click.option("--without", multiple=True, callback=options.episode_ids, metavar="IDS", help="Leave these episodes out.")
@click.option(
    "--rename", multiple=True, callback=_pairs, metavar="OLD=NEW", help="Rename a camera, sensor, label or joint."
)
@click.option("--task", metavar="TEXT", help="Give every episode this task.")
@click.option("--relabel", multiple=True, callback=_pairs, metavar="ID=TEXT", help="Give one episode this task.")
@click.option("--shift", type=int, metavar="STEPS", help="Give each observation the action of this many steps later.")
@click.option("--resample", type=float, metavar="FPS", help="Go down to this rate, by combining steps.")
@click.option("--only-shared", is_flag=True, help="Leave out the cameras and sensors that some PATH lacks.")
@options.cameras
@options.image_size
@options.as_json
@options.executor
@options.recording(has_own_fps=True)
@options.on_error
def convert(
    paths: tuple[str, ...],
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
    """Write the recording at PATH, in any format, as a dataset that lerobot or minari.load_dataset opens.

    Several recordings of one robot are joined. Where their episodes share ids, each id starts with its folder's name,
    as in monday/3. Video is copied, not encoded, wherever the edits allow.

    The dataset appears whole or not at all, and never replaces another. It needs the extra gymreel[lerobot] or
    gymreel[minari]. After an interruption, the same command goes on with the LeRobot set where it was.

    \b
    Examples:
      gymreel convert recordings/ --to lerobot -o converted/
      gymreel convert recordings/ --to lerobot -o converted/ --version v2.1 --image-size 224x224
      gymreel convert recordings/ --to lerobot -o slower/ --resample 10
      gymreel convert monday/ tuesday/ --to lerobot -o week/ --rename ceiling=above --without monday/3
      gymreel convert recordings/ --to lerobot -o reviewed/ --edits edits.json
      gymreel convert carla/ --to minari --id carla/town1-v0 -o datasets/
    """
    from ...episodes import export_minari
    from ..arguments import asked_cameras, for_cameras, remark_on_absent_cameras

    settings, cameras = take_lerobot_options(reading), asked_cameras(cameras, no_cameras)
    settings |= {name: value for name in ("openpi_stats", "openpi_horizon") if (value := reading.pop(name))}
    if "openpi_horizon" in settings and "openpi_stats" not in settings:
        raise click.UsageError("--openpi-horizon needs --openpi-stats", click.get_current_context())
    foreign = list(settings) if to == "minari" else ["id"] * (dataset_id is not None) + ["jpeg"] * jpeg
    if to == "minari" and reading["executor"] != "local":
        foreign.append("executor")
    if foreign:
        raise click.UsageError(
            f"--{foreign[0].replace('_', '-')} does not apply to --to {to}", click.get_current_context()
        )
    if to == "lerobot" and output is None:
        raise click.UsageError("name the new set with -o FOLDER", click.get_current_context())
    recorded = cameras and [*cameras, *(old for old, new in reading["rename"].items() if new in cameras)]
    (dataset, notes), path = _edited(paths, **for_cameras(reading, recorded)), paths[0]
    if to == "lerobot":
        settings["executor"] = reading["executor"]
        folder = write_lerobot(dataset, str(output), cameras=cameras, image_size=image_size, **settings)
        facts, advice = {}, f'Open it with LeRobotDataset("local/{folder.name}", root="{folder}").'
    else:
        dataset_id = dataset_id or _default_id(Path(dataset.path if Path(path).expanduser().exists() else path))
        folder = export_minari(dataset, dataset_id, output, cameras, image_size, jpeg)
        root = f", with MINARI_DATASETS_PATH set to {Path(output).expanduser().resolve()}" if output else ""
        facts, advice = {"id": dataset_id}, f'Open it with minari.load_dataset("{dataset_id}"){root}.'
    for note in notes:
        remark(f"Note: {note}")
    if cameras is None:
        remark_on_absent_cameras(dataset)
    if as_json:
        say_json({"format": to, **facts, "path": str(folder), "source_episodes": len(dataset)})
    else:
        say(f"Converted {counted(len(dataset), 'episode')} to {folder}.\n{advice}")


def _edited(
    paths: tuple[str, ...],
    edits: tuple[str, ...],
    without: list[str] | None,
    rename: dict[str, str],
    task: str | None,
    relabel: dict[str, str],
    shift: int | None,
    resample: float | None,
    only_shared: bool,
    **reading: Any,
) -> tuple["Dataset", list[str]]:
    """The recordings as one, and what the edits left out or assumed.

    Each is renamed and retimed before they are joined, so that they need not agree.
    """
    from ...episodes import Edits, concat
    from ...episodes.selection import positions_of
    from ..arguments import opened

    if len(edits) not in (0, 1, len(paths)):
        raise click.UsageError("give --edits once, or once for each PATH", click.get_current_context())
    own_edits, shared_edits = (edits, None) if len(edits) == len(paths) else ([None] * len(paths), edits and edits[0])
    chosen = reading.pop("episodes") if len(paths) > 1 else None
    parts = [opened(path, reading | {"edits": file}) for path, file in zip(paths, own_edits, strict=True)]
    known = [{*part.action_names, *part.state_names, *chain(*part.schema.roles.values())} for part in parts]
    unknown = rename.keys() - set().union(*known)  # which `rename` refuses in its own words
    parts = [
        part.rename({old: new for old, new in rename.items() if old in names or old in unknown})
        for part, names in zip(parts, known, strict=True)
    ]

    def retimed(dataset: "Dataset") -> "Dataset":
        dataset = dataset.shift(shift) if shift else dataset
        return dataset if resample is None else dataset.resample(resample)

    if shared_edits:  # its trims count recorded steps
        (changes := Edits.load(shared_edits)).check(dataset := concat(parts, only_shared=only_shared))
        dataset = retimed(changes.apply(dataset))
    else:
        dataset = concat(map(retimed, parts), only_shared=only_shared)
    notes = [note for note in dataset.notes if not any(note in part.notes for part in parts)]
    dataset = dataset if task is None else dataset.relabel(task)
    dataset = dataset.relabel(relabel) if relabel else dataset
    dataset = dataset.select(positions_of(dataset.ids, chosen, dataset.path)) if chosen else dataset
    return dataset.without(without) if without else dataset, notes


def _default_id(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", path.stem if path.is_file() else path.name).strip("-") or "recording"
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"
