"""gymreel's extension of the LeRobot format, and reading a set back with it as it was written.

It holds what the format has no place for, such as final observations. lerobot ignores it.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
from gymnasium import Space

from ....actions.layout import ActionLayout, StoredPart, space_from_json, space_to_json
from ....actions.quantities import Quantities
from ....configs.robot import Divisor
from ....frames.resize import Size
from ....support.json_files import FileFormat
from ...containers.tracks import Track
from ...containers.video import indexed_video
from ...files import File, FileTree, reading
from ...schema.scan import Scan

EXTENSION_FILE = "meta/gymreel.json"
NOTE_COLUMN = "gymreel"  # of the list of episodes
_FORMAT = FileFormat("gymreel.lerobot", 2, "gymreel's extension of a LeRobot set")
# A "part" is one of the source's own columns of the action or the state. An "extra" is a column that gymreel does not
# read: a source's, or a state that is there only for lerobot.
Role = Literal["action", "part", "reward", "end", "sensor", "camera", "array", "label", "text", "extra"]
Storage = Literal["numbers", "large numbers", "video", "image", "text", "verbatim"]

_FINAL = -1  # the place of a frame that is not in its track's file
_STATE = "observation.state"


@dataclass(frozen=True)
class Feature:
    """One of the set's features, under lerobot's `key`, and the `name`, `shape` and `dtype` that it came with."""

    key: str
    role: Role
    name: str
    shape: tuple[int, ...]
    dtype: str
    storage: Storage = "numbers"
    parts: tuple[str, ...] = ()  # the keys of the features that it repeats side by side

    @property
    def is_picture(self) -> bool:
        return self.storage in ("video", "image")

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> "Feature":
        known = {name: value for name, value in entry.items() if name != "has_gaps"}  # which version 1 has
        known["shape"], known["parts"] = tuple(entry["shape"]), tuple(entry.get("parts", ()))
        return cls(**known)


@dataclass(frozen=True)
class Extension:
    """What holds for the whole set."""

    features: tuple[Feature, ...]
    action_parts: tuple[StoredPart, ...]  # the `action` feature has them side by side; none if `keeps_columns`
    action_space: Space | None = None
    action_names: list[str] | None = None
    state_names: list[str] | None = None
    action_groups: dict[str, list[int]] = field(default_factory=dict)
    state_groups: dict[str, list[int]] = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)
    default_split: str | None = None
    is_growing: bool = False  # whether a recorder may add episodes
    quantities: dict[str, Quantities] = field(default_factory=dict)  # of "action" and "state", if the data may not tell
    divisors: list[Divisor] = field(default_factory=list)  # so that a profile does not divide by them again

    @property
    def keeps_columns(self) -> bool:
        """Whether the set has the columns of a LeRobot source, and its action and state are read as they were there."""
        return not self.action_parts

    def to_dict(self) -> dict[str, Any]:
        space = None if self.action_space is None else space_to_json(self.action_space)
        quantities = {name: each.to_dict() for name, each in self.quantities.items()}
        plain = {"features": list(map(asdict, self.features)), "action_space": space, "quantities": quantities}
        return _FORMAT.header | vars(self) | plain

    @classmethod
    def from_dict(cls, document: Any) -> "Extension":
        fields = _FORMAT.content(document)
        fields["features"] = tuple(map(Feature.from_dict, fields["features"]))
        fields["action_parts"] = tuple((name, tuple(shape), dtype) for name, shape, dtype in fields["action_parts"])
        fields["action_space"] = fields["action_space"] and space_from_json(fields["action_space"])
        fields["quantities"] = {name: Quantities.from_dict(each) for name, each in fields.get("quantities", {}).items()}
        fields["divisors"] = [Divisor(*divisor) for divisor in fields.get("divisors", ())]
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
    reworded: str | None = None  # the task that `rewordings` are of, which lerobot's tools may replace
    terminated: bool | None = None  # where the columns need not tell

    def to_text(self) -> str:
        return json.dumps(
            {
                name: value
                for name, value in vars(self).items()
                if value not in (None, [], {}) or (name, value) == ("final", {})
            }
        )

    @classmethod
    def from_text(cls, text: Any) -> "EpisodeNote":
        """An episode that another program added has no note."""
        return cls(**json.loads(text)) if isinstance(text, str) else cls()


def read_extension(tree: FileTree, declared: Mapping[str, Any]) -> Extension | None:
    """None for a set that gymreel did not write, or whose `declared` features another program has changed since."""
    if EXTENSION_FILE not in tree:
        return None
    with reading(tree.path(EXTENSION_FILE)):
        extension = Extension.from_dict(tree.confined(EXTENSION_FILE).read_json())
    own = {feature.key for feature in extension.features}
    if any(key.startswith("observation") for key in declared.keys() - own):
        return None
    if not all(feature.key in declared and _fits(feature, declared[feature.key]) for feature in extension.features):
        return None
    # info.json is where people correct the names of joints.
    names = {"action_names": declared.get("action", {}), "state_names": declared.get(_STATE, {})}
    corrected = {
        field: entry["names"] for field, entry in names.items() if _can_replace(entry, getattr(extension, field))
    }
    return extension if extension.keeps_columns else replace(extension, **corrected)


def restore_note(scan: Scan, text: Any) -> EpisodeNote:
    """Give a scan what holds whichever columns are its action and state. `text` is the episode's note, or None."""
    note = EpisodeNote.from_text(text)
    scan.metadata = scan.metadata | note.metadata
    scan.rewordings = note.rewordings if note.reworded in (None, scan.instruction) else []
    scan.terminated = scan.terminated if note.terminated is None else note.terminated
    return note


def restore_features(
    scan: Scan,
    extension: Extension,
    note: EpisodeNote,
    tree: FileTree,
    numbers: Callable[[str], np.ndarray],
    track: Callable[[str], Track | None],
) -> None:
    """Give a scan's columns their own names, shapes and types, and add the final observation.

    Args:
        numbers: A feature's rows in this episode, by its key.
        track: The same for a video, an image or an array of any size; None where the video is missing.
    """
    final_file = tree.confined(note.final_file or "")
    # A download from the hub has only the files that lerobot knows.
    final = note.final if not note.final_file or final_file.exists else None
    sensors, scan.observations, scan.cameras, scan.arrays = scan.observations, {}, {}, {}
    if not extension.keeps_columns:
        layout, actions = ActionLayout.recorded(extension.action_parts), numbers("action")
        scan.actions = layout.structure(
            actions.reshape(-1) if layout.is_discrete else actions.reshape(-1, layout.width)
        )
        scan.left_out = [f.name for f in extension.features if f.storage in ("text", "verbatim")]
    elif any((feature.role, feature.name) == ("part", "state") for feature in extension.features):
        state = sensors["state"][: len(scan.actions)]
        last = np.array([] if final is None else final[_STATE], state.dtype).reshape(-1, *state.shape[1:])
        scan.observations["state"] = np.concatenate([state, last])
    scan.action_names, scan.state_names = extension.action_names, extension.state_names
    scan.action_groups, scan.state_groups = extension.action_groups, extension.state_groups
    own = {feature.key.replace("/", ".") for feature in extension.features if feature.role != "end"}
    scan.labels = {name: values for name, values in scan.labels.items() if name not in own}
    scan.has_final_observation, scan.rewards, scan.is_lenient = final is not None, None, True
    for feature in extension.features:
        if feature.role == "reward":
            scan.rewards = _shaped(feature, numbers(feature.key))
        elif feature.role == "label" and feature.key not in note.absent:
            scan.labels[feature.name] = _shaped(feature, numbers(feature.key))
        elif feature.role == "sensor":
            rows = [_shaped(feature, numbers(feature.key))]
            if final is not None:
                last = final[feature.key] if feature.key in final else _final_frame(final_file, feature.key)
                rows.append(_shaped(feature, last))
            scan.observations[feature.name] = np.concatenate(rows)
        elif feature.role in ("camera", "array") and (found := track(feature.key)):
            found = replace(found, shape=feature.shape, dtype=feature.dtype)
            if feature.role == "array":
                scan.arrays[feature.name] = found
            else:
                scan.cameras[feature.name] = found if final is None else _with_final(found, feature, final_file)


class FinalFrameTrack(Track):
    """Another kind of track, and after it one frame from an NPZ file. `key` says which of each, as JSON."""

    def fetch(self, places: list, size: Size | None) -> Iterator[bytes | np.ndarray]:
        kind, key, path, feature_key = json.loads(self.key)
        inner = Track.kinds[kind](**vars(self) | {"key": key})
        stored = inner.fetch([place for place in places if place[0] != _FINAL], size)
        for place in places:
            yield _final_frame(self.storage.file(path), feature_key) if place[0] == _FINAL else next(stored)


def _fits(feature: Feature, declared: Mapping[str, Any]) -> bool:
    """Whether a feature of numbers still has as many as it was written with."""
    return "numbers" not in feature.storage or math.prod(declared.get("shape") or ()) == math.prod(feature.shape)


def _can_replace(declared: Mapping[str, Any], names: list[str] | None) -> bool:
    found = declared.get("names")
    return bool(names) and isinstance(found, list) and len(set(map(str, found))) == len(found) == len(names or ())


def _with_final(track: Track, feature: Feature, file: File) -> Track:
    if feature.storage == "video":
        places = indexed_video(track.file).places
        following = places[np.searchsorted(places[:, 0], track.places[-1, 0]) + 1 :][:1]
        return replace(track, places=np.concatenate([track.places, following]))
    places = np.concatenate([track.places, np.full_like(track.places[:1], _FINAL)])
    key = json.dumps([track.kind, track.key, file.path, feature.key])
    return FinalFrameTrack(**vars(replace(track, places=places, key=key)))


def _final_frame(file: File, key: str) -> np.ndarray:
    with reading(file), file.open() as stream, np.load(stream, allow_pickle=False) as frames:
        return frames[key]


def _shaped(feature: Feature, values: Any) -> np.ndarray:
    return np.asarray(values, feature.dtype).reshape(-1, *feature.shape)
