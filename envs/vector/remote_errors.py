"""Errors carried from a worker process to the caller."""

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass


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
    original: Exception | None  # one of gymreel's, whose message is whole and whose fields are of use

    @classmethod
    def of(cls, error: Exception, where: str) -> "Failure":
        original = None
        if type(error).__module__.startswith("gymreel."):
            with suppress(Exception):
                original = pickle.loads(pickle.dumps(error))
        return cls(type(error), f"{where}: {error}", "".join(traceback.format_exception(error)), original)

    def error(self) -> Exception:
        """An error of the first one's type, so that an `except` clause works for any number of workers."""
        text = _Verbatim(f"{self.message}\n\n{self.traceback}")
        if self.original is not None:
            self.original.__cause__ = WorkerError(text)
            return self.original
        with suppress(Exception):  # the type may want other arguments
            if text in str(error := self.kind(text)):
                return error
        return WorkerError(text)
