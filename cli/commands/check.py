"""`gymreel check`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ...support.terminal import counted, printable, table
from .. import options
from ..program import say, say_json

if TYPE_CHECKING:
    from ...episodes.checks import CheckResult

_MOST_OF_A_KIND, _WIDTH = 5, 110


@click.command(short_help="Say whether a recording is fit to train on, and what is wrong with it.")
@click.argument("path")
@options.quick
@click.option("--strict", is_flag=True, help="Exit with 1 on suspicious data too.")
@click.option("--all", "list_all", is_flag=True, help=f"List every finding, not just {_MOST_OF_A_KIND} of each kind.")
@options.as_json
@options.executor
@options.recording(split="by default all")
def check(path: str, quick: bool, strict: bool, list_all: bool, as_json: bool, **reading: Any) -> None:
    """Read every number and decode every frame of the recording at PATH, and say whether it is fit to train on.

    The verdict comes first, with the 'gymreel clean' command that removes what is certainly bad. The findings follow,
    the most harmful first. Damage (unreadable or missing files, NaN) gives exit status 1. Suspicious data (such as
    frozen cameras, jumps, idle starts, duplicate episodes or drifting clocks) is listed for you to judge.

    \b
    Examples:
      gymreel check recordings/
      gymreel check recordings/ --quick --json
      gymreel check recordings/ --episodes 0-9 --all
    """
    from ...episodes.checks import check_recording
    from ..arguments import existing
    from ..suggestions import clean_command

    result = check_recording(existing(path), cameras=[] if quick else None, **reading)
    command = clean_command(result)
    if as_json:
        document = result.to_dict()
        say_json({**document, "verdict": {**document["verdict"], "command": command}})
    else:
        say(_verdict(result, command), *_findings(result, None if list_all else _MOST_OF_A_KIND), _extent(result))
    if result.damage or (strict and result.findings):
        raise click.exceptions.Exit(1)


def _verdict(result: "CheckResult", command: str | None) -> str:
    verdict = result.verdict
    lines = [verdict.headline, verdict.usable]
    lines += [f"What matters most: {verdict.matters_most}"] if verdict.matters_most else []
    lines += [f"Not checked: {'; '.join(verdict.not_checked)}."] if verdict.not_checked else []
    lines = [_wrapped(line) for line in lines]
    lines += ["To write a copy without what is certainly bad:", f"  {printable(command)}"] if command else []
    if doubtful := [f.kind for f in result.actionable if f.verdict == "review" and f.episode is not None]:
        kinds = ",".join(dict.fromkeys(doubtful))
        lines.append(
            _wrapped(f"The episodes to review stay. Once you have seen them, clean's --drop {kinds} drops them.")
        )
    return "\n".join(lines)


def _findings(result: "CheckResult", most: int | None) -> Iterator[str]:
    from ...episodes.checks import KINDS

    for kind, findings in result.by_kind().items():
        lines = [f"{findings[0].severity.upper()}  {KINDS[kind].title} ({len(findings):,})", _wrapped(KINDS[kind].why)]
        lines += [f"  {printable(str(finding))}" for finding in findings[:most]]
        if most and len(findings) > most:
            lines.append(f"  and {len(findings) - most:,} more; --all lists them")
        yield "\n".join(lines)
    yield _streams(result) if result.streams else ""
    yield _wrapped(f"Lag: {result.lag}") if result.lag else ""
    yield "\n".join(f"Note: {printable(note)}" for note in result.notes)


def _streams(result: "CheckResult") -> str:
    rows: list[list[object]] = [["stream", "Hz", "usual age", "greatest age", "gaps"]]
    for name, stream in result.streams.items():
        ages = (f"{1000 * stream[age]:,.0f} ms" for age in ("age", "max_age"))
        rows.append([name, stream["hz"] or "", *ages, "latched" if stream["latched"] else stream["gaps"]])
    lines = [table(rows, numbers=(1, 2, 3, 4))]
    if skew := result.camera_skew:
        lines.append(
            f"Skew between cameras: usually {1000 * skew['usual']:,.0f} ms, at most {1000 * skew['max']:,.0f} ms."
        )
    return "\n".join(lines)


def _extent(result: "CheckResult") -> str:
    counts = counted(result.episodes, "episode"), counted(result.steps, "step"), counted(result.frames, "frame")
    damage = f"{counted(len(result.damage), 'case')} of damage" if result.damage else "no damage"
    suspicions = counted(len(result.suspicions), "suspicion") if result.suspicions else "nothing suspicious"
    where = " in the numbers" if result.unchecked_cameras else ""
    return f"Checked {', '.join(counts)}: {damage}, {suspicions}{where}."


def _wrapped(text: str) -> str:
    return click.wrap_text(printable(text), _WIDTH)
