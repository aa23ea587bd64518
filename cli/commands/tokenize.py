"""`gymreel tokenize`."""

from typing import TYPE_CHECKING, Any

import click

from ...support.terminal import counted, table
from .. import options
from ..program import say, say_json

if TYPE_CHECKING:
    from ..comparison import KindComparison


@click.command(short_help="Fit an action tokenizer, audit it and compare the kinds.")
@click.argument("path")
@click.option("--output", "-o", metavar="FILE.json", help="Save the tokenizer here.")
@click.option("--kind", default="uniform", help="uniform (the default), quantile, fitted, rt1, openvla or fast.")
@click.option("--vocab-size", type=options.COUNT, help="By default 256; 32000 for openvla and 1024 for fast.")
@click.option("--relative", is_flag=True, help="Code the action minus the state (not for rt1 or openvla).")
@click.option("--horizon", type=options.COUNT, help="The steps in a chunk, for fast and for --relative.")
@click.option("--compare/--no-compare", default=True, help="Whether to fit and compare every other kind too.")
@options.force
@options.as_json
@options.recording(episodes="The episodes to fit to")
@options.on_error
def tokenize(
    path: str,
    output: str | None,
    kind: str,
    vocab_size: int | None,
    relative: bool,
    horizon: int | None,
    compare: bool,
    force: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Fit a tokenizer to the actions of the recording at PATH, and show the error that its tokens leave.

    \b
    Examples:
      gymreel tokenize recordings/ -o tokens.json
      gymreel tokenize recordings/ -o tokens.json --kind fitted --relative --vocab-size 64
      gymreel tokenize recordings/ --kind fast --horizon 25 --no-compare
    """
    from ...actions import fit_tokenizer
    from ..arguments import for_cameras, opened, output_file
    from ..comparison import OWN_VOCABULARY, compare_kinds

    dataset = opened(path, for_cameras(reading, []))
    target = None if output is None else output_file(output, (".json",), force, dataset.path)
    kind = kind.lower()
    given: dict[str, Any] = {name: value for name, value in (("relative", relative), ("horizon", horizon)) if value}
    tokenizer = fit_tokenizer(kind, dataset, vocab_size, **given)
    audit = tokenizer.audit(dataset)
    comparison = compare_kinds(dataset, None if kind in OWN_VOCABULARY else vocab_size, horizon) if compare else None
    if target:
        tokenizer.save(target)
    if as_json:
        say_json({"output": output, "audit": audit.to_dict(), "comparison": comparison and vars(comparison)})
    else:
        saved = f"Saved the {kind} tokenizer as {output}." if output else "Nothing is saved without -o FILE.json."
        say(str(audit), _compared(comparison) if comparison else "", saved)


def _compared(comparison: "KindComparison") -> str:
    sample = f"{counted(comparison.episodes, 'episode')} ({counted(comparison.steps, 'step')})"
    heading = f"Each kind, fitted to and measured on {sample}. Errors are shares of a joint's range."
    reasons = [f"{name} is left out: {why}" for name, why in comparison.unavailable.items()]
    return "\n".join([heading, table(comparison.rows, numbers=(1, 2, 3, 4)), *reasons])
