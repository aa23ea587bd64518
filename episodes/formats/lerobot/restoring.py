"""Reading an episode that gymreel wrote back as it was, with the help of the set's additions."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ....actions.layout import ActionLayout
from ....frames.resize import Size
from ...containers.tracks import Track
from ...containers.video import indexed_video
from ...files import File, FileTree, reading
from ...schema.scan import Scan
from .extension import ADDITIONS_FILE, Additions, EpisodeNote, Feature

_FINAL = -1  # the place of a frame that is not in its track's file


def read_additions(tree: FileTree, keys: Collection[str]) -> Additions | None:
    """None for a set that gymreel did not write, or whose features, `keys`, another program has changed since."""
    if ADDITIONS_FILE not in tree:
        return None
    with reading(tree.path(ADDITIONS_FILE)):
        additions = Additions.from_dict(tree.confined(ADDITIONS_FILE).read_json())
    own = {feature.key for feature in additions.features}
    is_current = own <= set(keys) and not any(key.startswith("observation") for key in set(keys) - own)
    return additions if is_current else None


def restore_note(scan: Scan, text: Any) -> EpisodeNote:
    """Give a scan what holds whichever columns are its action and state. `text` is the episode's note, or None."""
    note = EpisodeNote.from_text(text)
    scan.metadata, scan.rewordings = scan.metadata | note.metadata, note.rewordings
    return note


def restore_features(
    scan: Scan,
    additions: Additions,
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
    layout = ActionLayout.recorded(additions.action_parts)
    actions = numbers("action")
    scan.actions = layout.structure(actions.reshape(-1) if layout.is_discrete else actions.reshape(-1, layout.width))
    scan.action_names, scan.state_names = additions.action_names, additions.state_names
    scan.action_groups, scan.state_groups = additions.action_groups, additions.state_groups
    own = {feature.key for feature in additions.features if feature.role != "end"}
    scan.labels = {name: values for name, values in scan.labels.items() if name not in own}
    scan.observations, scan.cameras, scan.arrays = {}, {}, {}
    scan.has_final_observation = final is not None
    scan.left_out = [feature.name for feature in additions.features if feature.role == "text"]
    scan.rewards = scan.rewards if "next.reward" in own else None
    for feature in additions.features:
        if feature.role == "label" and feature.key not in note.absent:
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
