"""How a command ends: one paragraph for an error, and no half-written file after a signal."""

import os
import re
import signal
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any, NoReturn

import click

from ..support.errors import ConfigError, DatasetError
from ..support.terminal import printable

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED, TERMINATED = 1, 2, 130, 141, 143

# A keyword as a message names it: robot="raw", cameras=[] or action_key=.
_KEYWORD = re.compile(r"""(?<=\s)([a-z_]+)=(?:"(\w+)"|(\[\])|(?![^\s,.:;]))""")
_OTHER_FLAGS = {"output": "resume"}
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
            message = _with_flags(_explained(error), self.commands[str(ctx.invoked_subcommand)])
            _fail(f"Error: {message}", MISUSED if isinstance(error, ConfigError | FileExistsError) else FAILED)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(printable(re.sub(r"\s*\n\s*", " ", message)), err=True)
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


def _with_flags(message: str, command: click.Command) -> str:
    """The library's advice names its keywords; here they are the command's flags."""
    flags = {flag for parameter in command.params for flag in parameter.opts}

    def as_flag(match: re.Match[str]) -> str:
        keyword, value, empty = match.groups()
        flag = "--" + "no-" * bool(empty) + _OTHER_FLAGS.get(keyword, keyword).replace("_", "-")
        return " ".join(filter(None, [flag, value])) if flag in flags else match[0]

    return _KEYWORD.sub(as_flag, message)
