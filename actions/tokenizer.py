"""What every tokenizer can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ..support.errors import ConfigError, listed
from ..support.files import PathLike
from ..support.json_files import FileFormat, write_json
from .audit import Audit, RoundTrip, measure
from .layout import ActionLayout, described, shapes
from .positions import Offsets
from .samples import Samples, is_dataset, recorded_names
from .space_json import space_to_json

TOKENIZER_FILE = FileFormat("gymreel-tokenizer", 1, "a saved tokenizer")


class Tokenizer(ABC):
    """Turns actions into integer tokens and back."""

    kind: ClassVar[str]
    vocab_size: int
    token_space: spaces.MultiDiscrete
    horizon: int | None = None
    _may_skip_entries = False  # Whether a dataset may have more entries than the tokenizer. An env never may.

    def __init__(self, space: spaces.Space, names: Sequence[str] | None, one_hot: bool = False, **offsets: Any) -> None:
        self._layout = ActionLayout(space, names, one_hot)
        self.action_space = space
        self.names = None if names is None else self._layout.labels
        self.offsets = Offsets(self._layout, **offsets) if any(v is not None for v in offsets.values()) else None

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
        episodes = Samples(data, state, self.action_space).episodes(self._layout, self.relative)
        trips = (self._round_trip(actions, states) for actions, states in episodes)
        return measure(self.kind, self._layout.labels, self.horizon, trips)

    def check_fits(self, target: Any) -> None:
        """Raise a ConfigError unless a dataset or an action space has this tokenizer's joints."""
        is_space = isinstance(target, spaces.Space)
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

    def _check_names(self, dataset: Any) -> None:
        theirs = recorded_names(dataset)
        if self.names and theirs and self.names != theirs:
            raise ConfigError(
                f"the tokenizer is for the joints {listed(self.names)}, but the dataset has {listed(theirs)}"
            )

    def save(self, path: PathLike) -> None:
        """Write a JSON file, from which `load_tokenizer` gives back the very same tokenizer."""
        write_json(path, self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        header = {**TOKENIZER_FILE.header, "kind": self.kind, "names": self.names}
        offsets = self.offsets.to_dict() if self.offsets else {}
        return {**header, "space": space_to_json(self.action_space), **self._settings(), **offsets}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.kind, self.vocab_size, self.tokens_per_action))

    def __repr__(self) -> str:
        details = f"{self._layout.width} joints, vocab_size={self.vocab_size}"
        details += ", relative" * self.relative + f", horizon={self.horizon}" * bool(self.horizon)
        return f"<{self.kind} tokenizer: {details}>"
