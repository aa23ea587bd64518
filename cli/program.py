"""How a command prints and ends: one paragraph for an error, and no half-written file after a signal."""

import json
import os
import signal
import sys
import sysconfig
import traceback
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from ..support.errors import ConfigError, DatasetError, command_flags
from ..support.terminal import printable

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED, TERMINATED = 1, 2, 130, 141, 143

_NOT_THE_USERS = (
    Path(__file__).resolve().parents[1],
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
)


class Program(click.Group):
    def main(self, *arguments: Any, **options: Any) -> NoReturn:
        # An exception unwinds through the blocks that remove drafts, which the default handler would not.
        before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
        try:
            sys.exit(super().main(*arguments, **{**options, "standalone_mode": False}))
        except click.Abort:
            _fail("Interrupted.", INTERRUPTED)
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else self.name
            _fail(f"Error: {error.format_message().rstrip('.')}. See '{command} --help'.", MISUSED)
        finally:
            signal.signal(signal.SIGTERM, before)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args or ["--help"])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, ...]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            ctx.call_on_close(partial(command_flags.reset, command_flags.set(_flags(command))))
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except Exception as error:
            if isinstance(error, BrokenPipeError) and not _users_line(error):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
                sys.exit(PIPE_CLOSED)
            if ctx.params["debug"]:
                raise
            is_misuse = isinstance(error, ConfigError | FileExistsError)
            _fail(f"Error: {_explained(error)}", MISUSED if is_misuse else FAILED)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(printable(" ".join(line.strip() for line in message.splitlines() if line.strip())), err=True)
    sys.exit(status)


def _explained(error: Exception) -> str:
    if isinstance(error, ConfigError | DatasetError):
        return str(error)
    line = _users_line(error)
    if not line and isinstance(error, ValueError | OSError | ImportError):
        return str(error)
    return f"{line}{type(error).__name__}: {str(error).rstrip('.')}. For the traceback, run 'gymreel --debug ...'."


def _users_line(error: Exception) -> str:
    """Where the user's own policy or wrapper raised, if it did."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_file() and not any(file.resolve().is_relative_to(top) for top in _NOT_THE_USERS):
            return f"{file}, line {frame.lineno}, in {frame.name}: "
    return ""


def _flags(command: click.Command) -> dict[str, str]:
    """The command's flag for each keyword of the library, so that advice in an error can be typed as it is."""
    flags = {flag[2:].replace("-", "_"): flag for each in command.params for flag in each.opts if flag.startswith("--")}
    if "resume" in flags:
        flags["output"] = "--resume"  # the library calls a journal `output`
    return flags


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
