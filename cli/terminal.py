"""What commands print. Text from a recording cannot steer the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(*paragraphs: str) -> None:
    """Print the paragraphs that are not empty, with a blank line between them."""
    text = "\n".join(map(printable, "\n\n".join(filter(None, paragraphs)).split("\n")))
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def say_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def table(rows: Iterable[Sequence[object]], numbers: Sequence[int] = ()) -> str:
    """Rows as aligned text. The columns at the positions in `numbers` are set flush right."""
    cells = [[printable(figure(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [str.rjust if position in numbers else str.ljust for position in range(len(widths))]
    lines = (
        "  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True)) for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


def figure(value: object) -> str:
    """A number as people read it, or any other value as it is."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value + 0:.4g}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def remark(text: str) -> None:
    """Print one line beside the result, on stderr."""
    click.echo(printable(text), err=True)
