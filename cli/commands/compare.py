"""`gymreel compare`."""

import click

from .. import options
from ..program import say, say_json


@click.command(short_help="Give the paired difference of two saved results.")
@click.argument("first", metavar="A.json")
@click.argument("second", metavar="B.json")
@click.option("--allow-other-task", is_flag=True, help="Compare results of envs that have other arguments or limits.")
@options.as_json
def compare(first: str, second: str, allow_other_task: bool, as_json: bool) -> None:
    """Give A minus B, over the episodes that both have, with a 95% interval.

    Both are files that 'gymreel evaluate -o' saved: of the same env and seeds, or of the same recording.

    \b
    Examples:
      gymreel compare new.json old.json
      gymreel compare heavy.json light.json --allow-other-task
    """
    from ...support.json_files import plain
    from ..differences import differences, verdicts

    found = differences(first, second, allow_other_task)
    if as_json:
        figures = {name: {**plain(difference), "pairs": difference.pairs} for name, difference in found.items()}
        say_json({"a": first, "b": second, "differences": figures})
    else:
        say(f"{first} minus {second}", *verdicts(found, first, second))
