"""`gymreel show`."""

from typing import TYPE_CHECKING

import click

from ...support.terminal import printable, table
from .. import options
from ..program import say, say_json

if TYPE_CHECKING:
    from ..stack import StackStage


@click.command(short_help="Show a config's wrappers and what the agent sees, or list the presets.")
@click.argument("config", required=False)
@click.option(
    "--mode", type=click.Choice(["train", "eval"], case_sensitive=False), default="train", help="By default train."
)
@options.env
@click.option("--output", "-o", metavar="FILE.png", help="Save a picture of the observation after each stage.")
@options.force
@options.as_json
def show(
    config: str | None,
    mode: str,
    env_id: str | None,
    settings: tuple[str, ...],
    output: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Show the stack that CONFIG builds, from the bare env outwards, with the spaces after each wrapper.

    CONFIG is a preset, a YAML file or an env id. Without one, the presets are listed.

    \b
    Examples:
      gymreel show
      gymreel show atari_dqn --env-id ALE/Breakout-v5 -o stack.png
      gymreel show agilex --set dataset=recordings --set 'image_size=[96, 128]'
    """
    if config is None:
        if env_id or settings or output:
            raise click.UsageError("name the CONFIG to show", click.get_current_context())
        _list_presets(as_json)
        return
    from pathlib import Path

    from ...envs import resolve
    from ..arguments import env_overrides, import_from_here, output_file
    from ..stack import walk

    import_from_here()
    recipe = resolve(config, mode, **env_overrides(env_id, settings))
    dataset = recipe.env_kwargs.get("dataset")
    recording = Path(str(dataset)).expanduser().resolve() if dataset else None
    target = None if output is None else output_file(output, (".png", ".jpg", ".jpeg"), force, recording)
    stages = walk(recipe, play=target is not None)
    title = f"{config}, {mode} mode"
    if target:
        from ..drawing import save_picture
        from ..stack import stages_picture

        save_picture(target, stages_picture(title, stages))
    if as_json:
        say_json({"config": config, "mode": mode, "stages": list(map(_as_json, stages)), "picture": output})
    else:
        picture = f"Picture: {output}" if output else "Add -o FILE.png for a picture of what each stage passes on."
        say(printable(title), _as_text(stages), picture)


def _list_presets(as_json: bool) -> None:
    from ...configs import list_presets

    if as_json:
        say_json(list_presets())
    else:
        say(table(list_presets().items()), "'gymreel show NAME' shows a preset's wrappers.")


def _as_json(stage: "StackStage") -> dict[str, object]:
    from ...evaluation.journal import describe

    spaces = {"observation_space": str(stage.observation_space), "action_space": str(stage.action_space)}
    return {"name": stage.name, "arguments": describe(stage.arguments), **spaces}


def _as_text(stages: list["StackStage"]) -> str:
    from ..stack import describe

    rows = [(s.name, describe(s.observation_space), describe(s.action_space), s.settings) for s in stages]
    if max(len(observation) for _, observation, _, _ in rows) <= 50:
        return table([("stage", "observation", "action", "arguments"), *rows])
    lines = (
        (f"{name}  {settings}".strip(), f"  observation  {observation}", f"  action       {action}")
        for name, observation, action, settings in rows
    )
    return "\n".join(printable(line) for stage in lines for line in stage)
