"""`gymreel evaluate`."""

import re
import sys
from contextlib import redirect_stdout
from dataclasses import fields
from typing import Any

import click

from .. import options
from ..program import say, say_json

_MOST_SEEDS = 1_000_000


def _seeds(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    spans = [re.fullmatch(r"\s*(\d{1,19})(?:-(\d{1,19}))?\s*", part) for part in text.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    if not all(0 < span.stop - span.start <= _MOST_SEEDS for span in ranges):
        raise click.BadParameter(f"write seeds and rising ranges of at most {_MOST_SEEDS:,}, such as 7,1000-1049")
    return [seed for span in ranges for seed in span]


def _keys(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [pair.partition("=") for text in given for pair in text.split(",")]
    if not all(name.strip() and entry.strip() for name, _, entry in pairs):
        raise click.BadParameter("--keys takes NAME=ENTRY, with commas between, such as state=agent_pos,top=pixels.top")
    return {name.strip(): entry.strip() for name, _, entry in pairs} or None


def _max_move(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    parts = [part.rpartition("=") for part in text.split(",")]
    try:
        limits = {joint.strip(): float(limit) for joint, _, limit in parts}
    except ValueError:
        limits = {}
    if len(limits) != len(parts) or ("" in limits and len(parts) > 1):
        raise click.BadParameter("write one number, or one for each joint to limit, such as waist=0.05,elbow=0.1")
    return limits.get("", limits)


@click.command(short_help="Score a policy on a recording, or in an env.")
@click.argument("target")
@click.option(
    "--policy",
    "-p",
    required=True,
    metavar="POLICY",
    help="module:function, file.py:function, ws://host:port, a lerobot checkpoint's folder, hold or random.",
)
@click.option(
    "--policy-name", metavar="NAME", help="Names the checkpoint; --resume needs it for a policy that samples."
)
@click.option(
    "--server", multiple=True, metavar="KEY=VALUE", help="For ws://: keys, prompt, channel_first, api_key or timeout."
)
@click.option("--io", metavar="FILE.json", help="What the policy sees and gives, as PolicyIO.save wrote it.")
@click.option("--tokenizer", metavar="FILE.json", help="For a token policy, the tokenizer that it was trained with.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Seeds the episodes and the random policy.")
@click.option("--output", "-o", metavar="FILE", help="Save the result as .json or .csv.")
@click.option("--resume", metavar="FILE", help="Note each finished episode here, and go on from those in it.")
@options.force
@options.as_json
@options.report
@click.option(
    "--horizon", type=options.COUNT, help="Recording: how many steps of a prediction to score; by default all."
)
@click.option("--stride", type=options.COUNT, default=1, help="Recording: ask the policy at every this many steps.")
@click.option("--history", type=options.COUNT, help="Recording: show the policy this many steps at once.")
@click.option("--batch-size", type=options.COUNT, default=8, help="Recording: rows in the policy's batch.")
@options.cameras
@options.image_size
@options.recording(episodes="For an env, how many to play (100). For a recording, which to score")
@options.on_error
@options.env
@click.option("--num-envs", type=options.COUNT, default=8, help="Env: rows in the policy's batch.")
@click.option("--workers", type=click.IntRange(min=0), help="Env: processes that step the envs.")
@click.option("--max-steps", type=options.COUNT, help="Env: cut an episode off after this many steps.")
@click.option("--videos", metavar="FOLDER", help="Env: save the worst, median and best episode here.")
@click.option("--record", metavar="FOLDER", help="Env: save every episode here, as a LeRobot recording.")
@click.option("--seeds", callback=_seeds, metavar="SEEDS", help="Env: each episode's seed, such as 1000-1049.")
@click.option("--epsilon", type=click.FloatRange(0, 1), default=0.0, help="Env: the chance of a random action.")
@click.option("--execute", type=options.COUNT, help="Env: how many actions of each chunk to play; by default all.")
@click.option("--ensemble", type=float, help="Env, with --io: ACT's temporal ensembling, such as 0.01.")
@click.option(
    "--keys", multiple=True, callback=_keys, metavar="NAME=ENTRY", help="Env, with --io: the env's names for the io's."
)
@click.option("--instruction", metavar="TEXT", help="Env, with --io: the task in words.")
@click.option("--delay", type=click.IntRange(min=0), default=0, help="Env, with --io: the policy's latency in steps.")
@click.option("--overlap", is_flag=True, help="Env, with --delay: play those steps while the policy thinks.")
@click.option("--env-fps", type=float, help="Env, with --io: the env's rate, where it differs from the io's.")
@click.option(
    "--max-move",
    callback=_max_move,
    metavar="LIMIT",
    help="Env, with --io: the most that a target may change in a step: one number, or JOINT=NUMBER with commas.",
)
def evaluate(as_json: bool, **given: Any) -> None:
    """Score a policy on TARGET: open loop on a recording, closed loop on a preset, a YAML config or an env id.

    A policy is a function from a batch of observations to a batch of actions. Its module may lie in the current
    folder. A ws:// address is a server that speaks openpi's protocol. Two policies are built in: hold stays where
    the robot is (or takes action zero), and random acts at random.

    \b
    Examples:
      gymreel evaluate recordings/ --policy hold
      gymreel evaluate recordings/ --policy my_module:act --image-size 224x224 --report report.html
      gymreel evaluate sim.yaml --policy my_module:act --io io.json --keys state=agent_pos
      gymreel evaluate atari_dqn --env-id ALE/Breakout-v5 --policy random --episodes 10
    """
    from ..arguments import import_from_here
    from ..evaluation import EvaluateCommand, closed_loop_options
    from ..target import is_config

    job = EvaluateCommand(**{field.name: given.pop(field.name) for field in fields(EvaluateCommand)})
    for_env = {name: given.pop(name) for name in closed_loop_options(given)}
    is_env = is_config(job.target)
    _refuse(given if is_env else for_env, f"{job.target} is {'an env' if is_env else 'a recording'}")
    import_from_here()
    with redirect_stdout(sys.stderr):  # what a policy prints is no part of the result
        result = job.closed_loop(**for_env) if is_env else job.open_loop(**given)
    if as_json:
        say_json(result.to_dict())
    else:
        files = [f"{label}: {name}" for label, name in (("Result", job.output), ("Report", job.report)) if name]
        say(str(result), "\n".join(files))


def _refuse(unused: dict[str, Any], why: str) -> None:
    """An option of the other kind of evaluation must not be passed over in silence."""
    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE
        if option.name in unused and is_given:
            raise click.UsageError(f"{option.opts[0]} does not apply, since {why}", context)
