"""The `gymreel` command. Each subcommand imports the library only when it runs, so that help comes at once."""

import click

from .commands import (
    cache,
    check,
    clean,
    compare,
    convert,
    demo,
    evaluate,
    index,
    inspect,
    replay,
    show,
    tokenize,
    view,
)
from .program import Program


@click.group(
    "gymreel",
    cls=Program,
    commands=[
        demo.demo,
        inspect.inspect,
        check.check,
        view.view,
        clean.clean,
        replay.replay,
        tokenize.tokenize,
        evaluate.evaluate,
        compare.compare,
        convert.convert,
        show.show,
        index.index,
        cache.cache,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="gymreel")
@click.option("--debug", is_flag=True, help="Show the traceback of an error.")
def main(debug: bool) -> None:
    """Look into robot recordings and env configs, and score policies on them.

    \b
    Examples:
      gymreel demo
      gymreel check recordings/
      gymreel inspect recordings/ --report report.html
      gymreel evaluate recordings/ --policy my_module:act
      gymreel show atari_dqn -o stack.png
    """
