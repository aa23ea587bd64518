"""`gymreel clean`."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

import click

from ...support.terminal import counted, printable
from .. import options
from ..program import say, say_json
from ..writing import lerobot_options, take_lerobot_options, write_lerobot

if TYPE_CHECKING:
    from ...episodes.cleaning import Cleaning

_MOST_OF_A_KIND = 20


def _kinds(flag: str, explanation: str) -> Any:
    def split(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
        return [kind.lower().replace("-", "_") for text in given for kind in text.replace(",", " ").split()]

    return click.option(flag, multiple=True, callback=split, metavar="KINDS", help=explanation)


@click.command(short_help="Write a recording without its damaged, duplicate and idle parts.")
@click.argument("path")
@click.option("--output", "-o", metavar="FOLDER", help="The new LeRobot set.")
@click.option("--save-edits", metavar="FILE.json", help="Save the changes as a new edits file, to review first.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and write nothing.")
@_kinds("--drop", "Also drop the episodes with these kinds of finding, such as jump,frozen_camera.")
@_kinds("--keep", "Leave these kinds of finding as they are, such as idle_start.")
@options.quick
@options.cameras
@lerobot_options
@options.as_json
@options.recording(split="by default all", has_own_fps=True)
def clean(
    path: str,
    output: str | None,
    save_edits: str | None,
    dry_run: bool,
    drop: list[str],
    keep: list[str],
    quick: bool,
    cameras: list[str] | None,
    no_cameras: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Check the recording at PATH, and write what is sound as a new LeRobot set. PATH itself never changes.

    Only what is certainly bad goes: damaged episodes and exact copies are dropped, and idle starts are trimmed. Other
    findings of 'gymreel check' stay, unless --drop names their kind.

    \b
    Examples:
      gymreel clean recordings/ --dry-run
      gymreel clean recordings/ --save-edits edits.json
      gymreel clean recordings/ -o cleaned/
      gymreel clean recordings/ -o cleaned/ --drop jump,frozen_camera --keep idle_start
    """
    from ...episodes.cleaning import clean_dataset
    from ...episodes.export.output import check_new_folder
    from ...episodes.opening import SkipFor
    from ..arguments import asked_cameras, open_as_asked, remark_on_absent_cameras
    from ..suggestions import convert_command

    if output is None and save_edits is None and not dry_run:
        problem = "name the new set with -o FOLDER, or give --save-edits FILE.json or --dry-run"
        raise click.UsageError(problem, click.get_current_context())
    settings, cameras = take_lerobot_options(reading), asked_cameras(cameras, no_cameras)
    dataset = open_as_asked(path, reading | {"split": reading["split"] or "all", "on_error": SkipFor(cameras or [])})
    for name in (name for name in (output, save_edits) if name is not None):
        check_new_folder(name, *dataset.paths)  # before the long work. An edits file may hold a person's decisions
    cleaning = clean_dataset(dataset, drop, keep, cameras, quick=quick)
    folder, saved = None, None if dry_run else save_edits
    if output is not None and not dry_run:
        folder = write_lerobot(cleaning.dataset, output, cameras=cameras, **settings)
    if saved:
        cleaning.edits(dataset).save(saved)
    if cameras is None:
        remark_on_absent_cameras(cleaning.dataset)
    if as_json:
        say_json({"path": folder and str(folder), "edits": saved, **cleaning.to_dict()})
        return
    total, kept = len(dataset) + len(dataset.skipped), cleaning.dataset
    extent = f"{len(kept):,} of {counted(total, 'episode')} ({counted(int(kept.lengths.sum()), 'step')})"
    ending = f"Wrote {extent} to {folder}." if folder else f"Would keep {extent}."
    if saved:
        command = convert_command(saved, dataset.split_name if len(dataset.splits) > 1 else None)
        ending += f" Saved the edits to {printable(saved)}. To apply them:\n  {printable(command)}"
    say(*_changes(cleaning), _remaining(cleaning), ending + (" Nothing was written." if dry_run else ""))


def _changes(cleaning: "Cleaning") -> list[str]:
    from ...episodes.checks.findings import KINDS, episode_name

    groups = defaultdict(list)
    for change in cleaning.changes:
        cut = f", first {counted(change.steps, 'step')}" if change.action == "trim" else ""
        groups[change.action, change.kind].append(printable(f"  {episode_name(change.episode)}{cut}: {change.reason}"))
    paragraphs = []
    for (action, kind), lines in sorted(groups.items()):
        more = [f"  and {len(lines) - _MOST_OF_A_KIND:,} more; --json lists them"] if lines[_MOST_OF_A_KIND:] else []
        title = f"{action.upper()}  {KINDS[kind].title} ({len(lines):,})"
        paragraphs.append("\n".join([title, *lines[:_MOST_OF_A_KIND], *more]))
    return paragraphs or ["Nothing to drop or trim."]


def _remaining(cleaning: "Cleaning") -> str:
    pairs = {(finding.kind, finding.episode) for finding in cleaning.remaining if finding.episode is not None}
    counts = Counter(kind for kind, _ in pairs)
    kinds = ", ".join(f"{kind} ({counted(count, 'episode')})" for kind, count in sorted(counts.items()))
    return kinds and f"Left as it is: {kinds}. --drop KIND drops those episodes."
