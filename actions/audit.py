"""What a tokenizer costs in precision, joint by joint."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..support.json_files import plain
from ..support.terminal import table


class RoundTrip(NamedTuple):
    """One episode, encoded and decoded. The arrays have the shape (T, joints)."""

    actions: np.ndarray
    decoded: np.ndarray
    clipped: np.ndarray
    bins: np.ndarray | None  # Counted from 0; None where a token does not belong to one joint.
    token_count: int


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Prints as a table. Each array has one value a joint, and errors are in the joint's own units."""

    kind: str
    steps: int
    horizon: int | None
    tokens_per_chunk: float  # The mean, without padding. Without a horizon, a chunk is one step.
    pooled_error: float  # RMS over all joints of the error as a share of the joint's range.
    names: list[str]
    range: np.ndarray
    rms_error: np.ndarray
    max_error: np.ndarray
    clipped: np.ndarray  # The share of steps that lie outside what the tokens can say.
    bins_used: np.ndarray | None
    repeat_accuracy: np.ndarray | None  # The token accuracy of a model that repeats the step before.

    @property
    def tokens_per_step(self) -> float:
        return self.tokens_per_chunk / (self.horizon or 1)

    def to_dict(self) -> dict[str, Any]:
        """The same fields as plain JSON."""
        return {**plain(self), "tokens_per_step": self.tokens_per_step}

    def __repr__(self) -> str:
        columns = [
            ("range", self.range, ".4g"),
            ("RMS error", self.rms_error, ".2e"),
            ("max error", self.max_error, ".2e"),
            ("clipped", self.clipped, ".1%"),
            ("bins used", self.bins_used, "d"),
            ("repeat accuracy", self.repeat_accuracy, ".1%"),
        ]
        shown = [[title, *(format(v, style) for v in values)] for title, values, style in columns if values is not None]
        rows = table(zip(["joint", *self.names], *shown, strict=True), numbers=range(1, len(shown) + 1))
        summary = f"{self.kind} tokens on {self.steps:,} steps: RMS error {self.pooled_error:.3%} of a joint's range"
        if self.horizon:
            binned = self.horizon * len(self.names)
            summary += f"; {self.tokens_per_chunk:.1f} tokens a chunk of {self.horizon} steps (binning takes {binned})"
        return f"{summary}\n{rows}"


def measure(kind: str, names: list[str], horizon: int | None, trips: Iterable[RoundTrip]) -> Audit:
    """Sum up episodes one at a time, so that memory does not grow with their number."""
    width = len(names)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    squares, worst, clipped, repeats = np.zeros((4, width))
    used = np.zeros((0, width), bool)
    steps = pairs = chunks = tokens = 0
    for trip in trips:
        error = np.abs(trip.decoded.astype(float) - trip.actions)
        low, high = np.minimum(low, trip.actions.min(axis=0)), np.maximum(high, trip.actions.max(axis=0))
        squares += np.square(error).sum(axis=0)
        worst = np.maximum(worst, error.max(axis=0))
        clipped += trip.clipped.sum(axis=0)
        steps += len(error)
        chunks += -(-len(error) // (horizon or 1))
        tokens += trip.token_count
        if trip.bins is not None:
            if trip.bins.max() >= len(used):
                used = np.pad(used, ((0, trip.bins.max() + 1 - len(used)), (0, 0)))
            used[trip.bins, np.arange(width)] = True
            repeats += (trip.bins[1:] == trip.bins[:-1]).sum(axis=0)
            pairs += len(error) - 1
    span, rms = high - low, np.sqrt(squares / steps)
    return Audit(
        kind=kind,
        steps=steps,
        horizon=horizon,
        tokens_per_chunk=tokens / chunks,
        pooled_error=float(np.sqrt(np.mean(np.square(rms / np.where(span > 0, span, 1))))),
        names=list(names),
        range=span,
        rms_error=rms,
        max_error=worst,
        clipped=clipped / steps,
        bins_used=used.sum(axis=0) if len(used) else None,
        repeat_accuracy=repeats / pairs if pairs else None,
    )
