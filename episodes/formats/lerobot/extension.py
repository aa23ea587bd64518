"""What gymreel adds to the LeRobot sets that it writes, since the format has no place for it. lerobot ignores it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gymnasium import Space

from ....actions.layout import StoredPart, space_from_json, space_to_json
from ....support.json_files import FileFormat

ADDITIONS_FILE = "meta/gymreel.json"
NOTE_COLUMN = "gymreel"  # of the list of episodes

_FORMAT = FileFormat("gymreel.lerobot", 2, "gymreel's additions to a LeRobot set")

Role = Literal["action", "reward", "end", "sensor", "joined", "camera", "array", "label", "text"]
Storage = Literal["numbers", "large numbers", "video", "image", "text"]


@dataclass(frozen=True)
class Feature:
    """One of the set's features, under lerobot's `key`, and the `name`, `shape` and `dtype` that it came with."""

    key: str
    role: Role
    name: str
    shape: tuple[int, ...]
    dtype: str
    storage: Storage = "numbers"
    has_gaps: bool = False  # a label that is absent or NaN somewhere, and so has no statistics
    parts: tuple[str, ...] = ()  # of a "joined" feature: the keys that it repeats side by side, for lerobot's sake

    @property
    def is_picture(self) -> bool:
        return self.storage in ("video", "image")


@dataclass(frozen=True)
class Additions:
    """What holds for the whole set."""

    features: tuple[Feature, ...]
    action_parts: tuple[StoredPart, ...]  # the `action` feature has them side by side
    action_space: Space | None = None
    action_names: list[str] | None = None
    state_names: list[str] | None = None
    action_groups: dict[str, list[int]] = field(default_factory=dict)
    state_groups: dict[str, list[int]] = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)
    default_split: str | None = None
    is_growing: bool = False  # whether a recorder may add episodes

    def to_dict(self) -> dict[str, Any]:
        space = None if self.action_space is None else space_to_json(self.action_space)
        return _FORMAT.header | vars(self) | {"features": list(map(asdict, self.features)), "action_space": space}

    @classmethod
    def from_dict(cls, document: Any) -> "Additions":
        fields = _FORMAT.content(document)
        fields["features"] = tuple(
            Feature(**entry | {"shape": tuple(entry["shape"]), "parts": tuple(entry.get("parts", ()))})
            for entry in fields["features"]
        )
        fields["action_parts"] = tuple((name, tuple(shape), dtype) for name, shape, dtype in fields["action_parts"])
        fields["action_space"] = fields["action_space"] and space_from_json(fields["action_space"])
        return cls(**fields)


@dataclass(frozen=True)
class EpisodeNote:
    """What holds for one episode.

    LeRobot has one observation an action, so the final one is kept apart: small numbers in `final`, a video's frame
    after the episode's last, and all else in `final_file`.
    """

    metadata: dict[str, Any] = field(default_factory=dict)
    rewordings: list[list[str]] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # the keys of labels that hold only filler
    final: dict[str, Any] | None = None  # by key
    final_file: str | None = None

    def to_text(self) -> str:
        return json.dumps(
            {name: value for name, value in vars(self).items() if value or (name, value) == ("final", {})}
        )

    @classmethod
    def from_text(cls, text: Any) -> "EpisodeNote":
        """An episode that another program added has no note."""
        return cls(**json.loads(text)) if isinstance(text, str) else cls()
