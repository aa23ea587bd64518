"""What every tokenizer can do, and the audit of what its tokens cost in precision."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from ..support.arguments import as_path
from ..support.errors import ConfigError, listed
from ..support.files import PathLike
from ..support.json_files import FileFormat, plain, write_json
from ..support.terminal import table
from .layout import ActionLayout, described, shapes, space_to_json
from .recoding import Offsets, Recoding
from .samples import Samples, is_dataset, recorded_names

TOKENIZER_FILE = FileFormat("gymreel-tokenizer", 2, "a saved tokenizer")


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


def _on_one_branch(trip: RoundTrip, branches: Recoding) -> RoundTrip:
    actions = branches.encode(trip.actions)
    return trip._replace(actions=actions, decoded=branches.quantities.angle_by_angle.nearest(trip.decoded, actions))


def recoding_arguments(recoding: Recoding | None) -> dict[str, Any]:
    """The keywords that give a tokenizer this recoding."""
    if recoding is None:
        return {}
    rotations = recoding.rotations_to_dict()
    return (recoding.offsets.to_dict() if recoding.offsets else {}) | ({"rotations": rotations} if rotations else {})


def token_prefix(prefix: Any, vocabulary: int, longest: int) -> np.ndarray:
    """The argument of `allowed_tokens`, checked."""
    tokens = np.asarray(prefix)
    if tokens.ndim == 0 or tokens.shape[-1] > longest or (tokens.size and tokens.dtype.kind not in "iu"):
        raise ValueError(f"a prefix is up to {longest} whole numbers, not {tokens.dtype} of shape {tokens.shape}")
    if tokens.size and not 0 <= tokens.min() <= tokens.max() < vocabulary:
        raise ValueError(f"the prefix holds tokens outside the vocabulary, which runs from 0 to {vocabulary - 1}")
    return tokens.astype(np.intp, copy=False)


def _audit(kind: str, names: list[str], horizon: int | None, trips: Iterable[RoundTrip]) -> Audit:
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


class Tokenizer(ABC):
    """Turns actions into integer tokens and back."""

    kind: ClassVar[str]
    vocab_size: int
    token_space: spaces.MultiDiscrete
    horizon: int | None = None
    _may_skip_entries = False  # Whether a dataset may have more entries than the tokenizer. An env never may.

    def __init__(
        self,
        space: spaces.Space,
        names: Sequence[str] | None,
        one_hot: bool = False,
        rotations: dict[str, Any] | None = None,
        **offsets: Any,
    ) -> None:
        self._layout = ActionLayout(space, names, one_hot)
        self.action_space = space
        self.names = None if names is None else self._layout.labels
        self.offsets = Offsets(self._layout, **offsets) if any(v is not None for v in offsets.values()) else None
        self.recoding = Recoding.from_dict(self.offsets, rotations, self._layout.width)

    @classmethod
    @abstractmethod
    def fit(cls, samples: Samples, *args: Any, **options: Any) -> "Tokenizer":
        """A tokenizer for `samples`. Users call `fit_tokenizer`."""

    @abstractmethod
    def encode(self, action: Any, state: Any = None) -> np.ndarray:
        """Tokens of shape (..., tokens_per_action). Only a relative tokenizer looks at `state`."""

    @abstractmethod
    def decode(self, tokens: Any, state: Any = None) -> Any:
        """The actions that `tokens` stand for. Tokens that stand for none are a ValueError."""

    @abstractmethod
    def valid(self, tokens: Any) -> np.ndarray:
        """Whether each row of `tokens` can be decoded."""

    @abstractmethod
    def clipped(self, action: Any, state: Any = None) -> np.ndarray:
        """For each value of the flat actions, whether it lies outside what the tokens can say."""

    @abstractmethod
    def allowed_tokens(self, prefix: Any, steps: int = 1) -> np.ndarray:
        """Which tokens may come after `prefix`, as bools of shape (..., vocabulary), so that the whole row decodes.

        Args:
            prefix: (..., length): the tokens so far. Nothing may follow a full row, or one that cannot decode.
            steps: For a binned kind, how many actions the row holds, one after the other.
        """

    @abstractmethod
    def _round_trip(self, actions: np.ndarray, state: Any) -> RoundTrip:
        """What becomes of one episode's flat actions."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments, but for the space and the names, as plain JSON."""

    @property
    def relative(self) -> bool:
        """Whether tokens stand for offsets from the state at a chunk's first step."""
        return self.offsets is not None

    @property
    def tokens_per_action(self) -> int:
        """The length of what `encode` gives for one action, or for one chunk."""
        return len(self.token_space.nvec)

    def audit(self, data: Any, state: Any = None) -> Audit:
        """What the tokens cost on `data`: a dataset, or actions as `fit_tokenizer` takes them."""
        if is_dataset(data):
            self._check_names(data)
        samples = Samples(data, state, self.action_space)
        trips = (self._round_trip(*episode) for episode in samples.episodes(self._layout, self.relative))
        quantities = (self.recoding and self.recoding.quantities) or samples.quantities(self._layout)
        if quantities.has_rotations:  # +π for -π is no error, and a range across the cut is no full turn
            branches = Recoding.fit(quantities, samples.survey(self._layout)[0])
            trips = (_on_one_branch(trip, branches) for trip in trips)
        return _audit(self.kind, self._layout.labels, self.horizon, trips)

    def check_fits(self, target: Any) -> None:
        """Raise a ConfigError unless a dataset or an action space has this tokenizer's joints."""
        is_space = isinstance(target, spaces.Space)
        if not is_space and not is_dataset(target):
            raise ConfigError(f"check_fits takes a dataset or an action space, not {target!r:.80}")
        ours, theirs = shapes(self.action_space), shapes(target if is_space else target.action_layout.space)
        if ours != theirs and (is_space or not self._may_skip_entries or not ours.items() <= theirs.items()):
            raise ConfigError(
                f"the tokenizer is for {described(ours)}, but the {'env' if is_space else 'dataset'} "
                f"has {described(theirs)}"
            )
        if not is_space:
            self._check_names(target)
            if self.offsets and self.offsets.state_width != len(target.state_names):
                raise ConfigError(
                    f"the tokenizer's relative tokens need a state of {self.offsets.state_width} joints, "
                    f"but the dataset's has {len(target.state_names)}"
                )
            if self.offsets and (difference := self.offsets.difference(target)):
                raise ConfigError(f"the tokenizer's relative tokens do not fit {target.path}: {difference}")

    def _check_names(self, dataset: Any) -> None:
        theirs = recorded_names(dataset)
        if self.names and theirs and self.names != theirs:
            raise ConfigError(
                f"the tokenizer is for the joints {listed(self.names)}, but the dataset has {listed(theirs)}"
            )

    def save(self, path: PathLike) -> None:
        """Write a JSON file, from which `load_tokenizer` gives back the very same tokenizer."""
        write_json(as_path("path", path), self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        arguments = recoding_arguments(self.recoding)
        version = TOKENIZER_FILE.version if "rotations" in arguments else 1  # which earlier releases can read
        header = {**TOKENIZER_FILE.header, "version": version, "kind": self.kind, "names": self.names}
        return {**header, "space": space_to_json(self.action_space), **self._settings(), **arguments}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.kind, self.vocab_size, self.tokens_per_action))

    def __repr__(self) -> str:
        details = f"{self._layout.width} joints, vocab_size={self.vocab_size}"
        details += ", relative" * self.relative + f", horizon={self.horizon}" * bool(self.horizon)
        return f"<{self.kind} tokenizer: {details}>"
