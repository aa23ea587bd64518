"""`gymreel replay`."""

from typing import Any

import click

from ...support.terminal import counted, printable
from .. import options
from ..program import say, say_json


@click.command(short_help="Make a video of an episode.")
@click.argument("path")
@click.option("--output", "-o", required=True, metavar="FILE.mp4", help="The video to write.")
@click.option("--episode", "-e", metavar="ID", help="The episode's id, or its position; by default the first.")
@click.option("--fps", type=click.FloatRange(0.1, 1000), help="Steps a second; by default the recording's, or 10.")
@options.cameras
@options.force
@options.as_json
@options.recording(episodes="The episodes to choose from", has_own_fps=True)
@options.on_error
def replay(
    path: str,
    output: str,
    episode: str | None,
    fps: float | None,
    cameras: list[str] | None,
    no_cameras: bool,
    force: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Write an episode of the recording at PATH as a video: its cameras, its instruction and its joints.

    \b
    Examples:
      gymreel replay recordings/ -o episode.mp4
      gymreel replay recordings/ -o episode.mp4 --episode 3 --cameras cam_high
    """
    from ...episodes.checks.findings import episode_name
    from ..arguments import asked_cameras, for_cameras, opened, output_file, position_of, remark_on_absent_cameras
    from ..camera_strip import playable_cameras, playing_rate
    from ..film import write_film

    if episode is not None and reading["episodes"] is None:  # the others need be neither scanned nor sound
        reading["episodes"], episode = [episode], None
    asked = asked_cameras(cameras, no_cameras)
    dataset = opened(path, for_cameras(reading, asked))
    target = output_file(output, (".mp4",), force, dataset.path)
    chosen = dataset.select([position_of(dataset, episode)])
    if asked is None:
        remark_on_absent_cameras(chosen)
    shown = playable_cameras(chosen) if asked is None else chosen.choose_cameras(asked)
    fps = fps or playing_rate(dataset)
    write_film(target, chosen, shown, fps)
    result = {"output": output, "episode": chosen.ids[0], "frames": len(chosen[0]), "fps": fps, "cameras": shown}
    if as_json:
        say_json(result)
    else:
        say(
            printable(
                f"Wrote {output}: {episode_name(chosen.ids[0])}, {counted(len(chosen[0]), 'step')} at {fps:g} a second."
            )
        )
