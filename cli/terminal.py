"""What commands print."""

import json
import sys
from typing import Any

import click

from ..support.terminal import printable


def say(*paragraphs: str) -> None:
    """Print the paragraphs that are not empty, with a blank line between them."""
    text = "\n".join(map(printable, "\n\n".join(filter(None, paragraphs)).split("\n")))
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def say_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def remark(text: str) -> None:
    """Print one line beside the result, on stderr."""
    click.echo(printable(text), err=True)
