"""`gymreel view`."""

from pathlib import Path
from typing import Any

import click

from .. import options
from ..program import say


@click.command(short_help="Review a recording in the browser, and save the decisions.")
@click.argument("path")
@click.option("--edits", metavar="FILE.json", help="Holds the decisions; by default NAME-edits.json in this folder.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, help="By default 8765; 0 takes any free one.")
@options.quick
@options.recording()
def view(path: str, edits: str | None, port: int, quick: bool, **reading: Any) -> None:
    """Serve a page on this machine that plays each episode of the recording at PATH, with its findings.

    In it you keep, drop, trim and relabel episodes. Each decision is saved at once to the edits file, which
    'gymreel convert --edits' applies. PATH itself never changes. Ctrl-C ends the server.

    \b
    Examples:
      gymreel view recordings/
      gymreel view recordings/ --edits edits.json --port 0
    """
    from ..arguments import opened_with_damage, output_file
    from ..review import Review
    from ..review_server import review_server
    from ..suggestions import named_after_recording

    dataset = opened_with_damage(path, reading)
    name = edits or str(named_after_recording("-edits.json"))
    file: Path = output_file(name, (".json",), force=True, recording=dataset.path)
    review = Review(dataset, file)
    with review_server(review, port) as server:
        say(f"http://127.0.0.1:{server.port}/\nOpen this address in a browser. Decisions go to {file}. Ctrl-C ends.")
        review.start_checks(quick)
        server.serve_forever()
