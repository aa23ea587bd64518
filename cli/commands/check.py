"""`gymreel check`."""

from typing import TYPE_CHECKING, Any

import click

from ...support.tables import counted, printable
from .. import options
from ..terminal import say, say_json

if TYPE_CHECKING:
    from ...episodes.checks import CheckResult

_MOST_OF_A_KIND = 5


@click.command(short_help="Find damage and suspicious data in a recording.")
@click.argument("path")
@options.quick
@click.option("--strict", is_flag=True, help="Exit with 1 on suspicious data too.")
@click.option("--all", "list_all", is_flag=True, help=f"List every finding, not just {_MOST_OF_A_KIND} of each kind.")
@options.as_json
@options.recording(split="by default all")
def check(path: str, quick: bool, strict: bool, list_all: bool, as_json: bool, **reading: Any) -> None:
    """Read every number and decode every frame of the recording at PATH, and list what is wrong.

    Damage (unreadable or missing files, counts that disagree, NaN) gives exit status 1. Suspicious data (frozen or
    black cameras, constant joints, jumps, idle starts, duplicate episodes, drifting clocks, action equal to state
    or on another scale) is listed for you to judge.

    \b
    Examples:
      gymreel check recordings/
      gymreel check recordings/ --quick --json
      gymreel check recordings/ --episodes 0-9 --all
    """
    from ...episodes.checks import check_recording
    from ..inputs import existing

    result = check_recording(existing(path), cameras=[] if quick else None, **reading)
    if as_json:
        say_json(result.to_dict())
    else:
        say(*_paragraphs(result, None if list_all else _MOST_OF_A_KIND))
    if result.damage or (strict and result.findings):
        raise click.exceptions.Exit(1)


def _paragraphs(result: "CheckResult", most: int | None) -> list[str]:
    from ...episodes.checks.findings import TITLES

    paragraphs = []
    for kind, findings in result.by_kind().items():
        lines = [f"{findings[0].severity.upper()}  {TITLES[kind]} ({len(findings):,})"]
        lines += [f"  {printable(str(finding))}" for finding in findings[:most]]
        if most and len(findings) > most:
            lines.append(f"  and {len(findings) - most:,} more; --all lists them")
        paragraphs.append("\n".join(lines))
    paragraphs += [f"Note: {printable(note)}" for note in result.notes]
    extent = (
        f"{counted(result.episodes, 'episode')}, {counted(result.steps, 'step')}, {counted(result.frames, 'frame')}"
    )
    damage = f"{counted(len(result.damage), 'case')} of damage" if result.damage else "no damage"
    suspicions = counted(len(result.suspicions), "suspicion") if result.suspicions else "nothing suspicious"
    return [*paragraphs, f"Checked {extent}: {damage}, {suspicions}."]
