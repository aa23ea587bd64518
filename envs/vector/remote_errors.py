"""Errors carried from a worker process to the caller."""

import traceback
from contextlib import suppress
from dataclasses import dataclass

from ...support.errors import ConfigError, DatasetError


class WorkerError(RuntimeError):
    """A worker process died, or raised an error that cannot be raised again as its own type."""


class _Verbatim(str):
    """A message that keeps its line breaks in a KeyError, which shows the repr."""

    __repr__ = str.__str__


@dataclass(frozen=True)
class Failure:
    """An error in a form that can be sent to another process."""

    kind: type[Exception]
    message: str
    traceback: str

    @classmethod
    def of(cls, error: Exception, where: str) -> "Failure":
        return cls(type(error), f"{where}: {error}", "".join(traceback.format_exception(error)))

    def error(self) -> Exception:
        """An error of the first one's type, so that an `except` clause works for any number of workers."""
        if self.kind in (ConfigError, DatasetError):  # these messages are whole, and are shown to users as they are
            error: Exception = self.kind(self.message)
            error.__cause__ = WorkerError(self.traceback)
            return error
        text = _Verbatim(f"{self.message}\n\n{self.traceback}")
        with suppress(Exception):  # the type may want other arguments
            if text in str(error := self.kind(text)):
                return error
        return WorkerError(text)
