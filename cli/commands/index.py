"""`gymreel index`."""

from typing import Any

import click

from ...support.terminal import counted
from .. import options
from ..program import say, say_json


@click.command(short_help="Scan a recording once, and save the index for other machines.")
@click.argument("path")
@click.option("--output", "-o", required=True, metavar="FILE", help="The index to write.")
@options.force
@options.as_json
@options.executor
@options.recording(takes_all=True)
def index(path: str, output: str, force: bool, as_json: bool, **reading: Any) -> None:
    """Scan the recording at PATH, as a rule a URL, and save what was found.

    Whoever opens it with --index FILE, or open_dataset(PATH, index=FILE), does not scan it again. That matters most
    for TFRecords, which a scan reads whole. Files that change later are noticed, and scanned where they are opened.

    \b
    Examples:
      gymreel index s3://bucket/set -o set.index
      gymreel inspect s3://bucket/set --index set.index
    """
    from ...episodes.index.index import save_index
    from ..arguments import opened, output_file

    output_file(output, (), force)  # before the long work
    dataset = opened(path, reading | {"split": "all", "on_error": "skip"})
    save_index(target := output_file(output, (), force, dataset.path), dataset.readers)
    if as_json:
        say_json({"path": str(target), "recording": str(dataset.path), "episodes": len(dataset)})
    else:
        say(f"Saved the index of {counted(len(dataset), 'episode')} to {target}. Use it with --index, or index=.")
