"""The journal: the file of finished episodes from which an evaluation resumes, and the settings that it is valid for.

It holds one JSON value a line: a header with the settings, then a record for each episode. Version 2 added a digest
of the recording's content, and version 1 is resumed without it.
"""

import dataclasses
import hashlib
import json
import logging
import math
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from ..actions import Tokenizer
from ..episodes import Dataset
from ..episodes.containers.tracks import ImageFiles, Track
from ..episodes.files import content_version
from ..episodes.formats.reader import unfailing
from ..samples import PolicyIO
from ..support.arguments import as_path
from ..support.errors import ConfigError, DatasetError, listed, option
from ..support.files import PathLike, write_text
from ..support.json_files import FileFormat, loading, plain
from ..wrappers.parts.layers import layers, traits_of
from .policies.outputs import as_numpy
from .policies.policy import Policy, Weighted

EpisodeRecord = dict[str, Any]
"""What is kept of one episode, in JSON's types. Its "index" says which episode it is."""

EpisodeRecords = Generator[EpisodeRecord, None, None]

JOURNAL_FILE = FileFormat("gymreel.journal", 2, "the output= of an evaluation")

_LONGEST_HEADER = 1 << 24
_TOLERANCE = 1e-5  # float32 networks round differently in batches of another size


logger = logging.getLogger("gymreel.evaluation")


class SourceName(str):
    """A policy's name that says only where its code is, and so does not vouch for its weights."""


def checked_name(name: Any) -> Any:
    """A `policy_name`. A checkpoint's path or its step number is a name too."""
    if name is not None and (isinstance(name, bool) or not isinstance(name, str | os.PathLike | Real)):
        raise ConfigError(f"policy_name must be text, a path or a number, not {name!r}")
    return name


class Journal:
    """Opens or starts the file at `path`. One that was written with other settings is refused, and left as it is."""

    def __init__(self, path: PathLike, settings: Mapping[str, Any], dataset: Dataset | None = None) -> None:
        self.path = as_path("output", path)
        name = settings.get("policy_name")
        self._is_named = name not in (None, "") and not isinstance(name, SourceName)
        if self.path.is_dir():
            raise ConfigError(f"output must name a file, but {self.path} is a folder")
        content = {"data": None} if dataset is None else _digest_content(dataset)
        if self.path.exists() and self.path.stat().st_size:
            self._check_header(settings, content)
        else:
            write_text(self.path, json.dumps({**JOURNAL_FILE.header, "settings": settings, **content}) + "\n")

    def __iter__(self) -> Iterator[EpisodeRecord]:
        with self.path.open("rb") as file:
            file.readline()
            for number, line in enumerate(file, start=2):
                try:
                    if line.strip():
                        yield json.loads(line)
                except ValueError:
                    logger.warning("%s, line %d: ignoring a record that was cut short", self.path, number)

    def add(self, record: EpisodeRecord) -> None:
        """Append a record, on a line of its own even after one that an interruption cut short."""
        with self.path.open("ab+") as file:
            file.seek(-1, 2)
            start = "" if file.read(1) == b"\n" else "\n"
            file.write(f"{start}{json.dumps(record)}\n".encode())

    def confirm(self, index: int, stored: Any, play_again: Callable[[], Any]) -> bool:
        """Whether an episode comes out as `stored`. If not, the file is refused, unless a named policy samples."""
        if is_close(stored, again := play_again()):
            return True
        found = f"{self.path}: episode {index} came out differently when it was played again"
        if is_close(again, play_again()):
            raise ConfigError(f"{found}, so the policy, the env or the data has changed. {_advice()}")
        if not self._is_named:
            raise ConfigError(
                f"{found}, and again on a second try. A policy or env that cannot repeat itself is resumed only "
                f"under a {option('policy_name')} that names its checkpoint, given from the first run on. {_advice()}"
            )
        return False

    def _check_header(self, settings: Mapping[str, Any], content: Mapping[str, Any]) -> None:
        with self.path.open("rb") as file:
            try:
                header = json.loads(file.readline(_LONGEST_HEADER))
            except ValueError:
                header = None
        if not JOURNAL_FILE.matches(header):
            raise ConfigError(
                f"{self.path} exists, and is not the {option('output')} of an evaluation; choose another file"
            )
        with loading(self.path):
            saved = JOURNAL_FILE.content(header)["settings"]
        if header["version"] == 1:
            settings = {key: _as_far_as(saved.get(key), value) for key, value in settings.items()}
        changes = [
            f"{key} was {saved.get(key)!r:.300} and is now {settings.get(key)!r:.300}"
            for key in {**saved, **settings}
            if saved.get(key) != settings.get(key)
        ]
        if changes:
            raise ConfigError(f"{self.path} is from an evaluation with other settings: {listed(changes)}. {_advice()}")
        if any(header.get(key, value) != value for key, value in content.items()):
            raise ConfigError(
                f"{self.path} is from an evaluation of other data: the recording's numbers, frames or colours "
                f"have changed, on disk or through the options that it is opened with. {_advice()}"
            )


def _advice() -> str:
    return f"Choose another {option('output')}, or delete the file to start again"


def _as_far_as(old: Any, new: Any) -> Any:
    """`new` without the details that did not exist when `old` was written."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _as_far_as(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [_as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


def is_close(old: Any, new: Any) -> bool:
    """Whether `new` has all of `old`, up to rounding."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() <= new.keys() and all(is_close(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_close, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=_TOLERANCE, abs_tol=1e-9) or (math.isnan(old) and math.isnan(new))
    return old == new


def checksum(output: Any) -> np.ndarray:
    """Two sums of a policy's output, one for each sign, so that none is near zero by chance."""
    values = np.nan_to_num(_flat(output), posinf=0, neginf=0)
    values *= np.arange(1, len(values) + 1)
    return np.array([values.clip(min=0).sum(), values.clip(max=0).sum()])


def _flat(output: Any) -> np.ndarray:
    if isinstance(output, Mapping | tuple):
        return np.concatenate([_flat(part) for part in (output.values() if isinstance(output, Mapping) else output)])
    return np.array(list(output.encode()) if isinstance(output, str) else output, float).ravel()


def describe(value: Any) -> Any:
    """A setting as plain JSON values. Of an object that is not understood, only the name is kept."""
    if value is None or isinstance(value, str | int | float | np.generic | np.ndarray):
        return plain(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Dataset):
        return _describe_dataset(value)
    if isinstance(value, Tokenizer):
        return f"{value.kind} {digest(value.to_dict())}"
    if isinstance(value, PolicyIO):
        return digest(value.settings())
    if isinstance(value, gymnasium.Env):
        return _describe_env(value)
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items() if key != "storage_options"}  # secret
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {type(value).__name__: describe(vars(value))}
    return getattr(value, "__name__", type(value).__name__)


def describe_weights(policy: Policy) -> str | None:
    """A digest of the policy's `state_dict`, if it has one. It reads every weight."""
    if not isinstance(policy, Weighted):
        return None
    return digest(*(digest(as_numpy(weights)) for weights in policy.state_dict().values()))


def describe_normalizers(env: gymnasium.Env) -> str | None:
    """A digest of the statistics that `env` normalises observations by, if it does."""
    found = [layer.obs_rms for layer in layers(env) if isinstance(layer, gymnasium.wrappers.NormalizeObservation)]
    return digest(*(np.stack([moments.mean, moments.var]) for moments in found)) if found else None


def _digest_content(dataset: Dataset) -> dict[str, str]:
    """Digests of what a policy can meet in `dataset`. Frames count by their files, and by the colours of the first."""
    cameras = [camera for camera in dataset.cameras if camera not in dataset.absent_cameras]
    digests = []
    files: dict[str, Track] = {}
    for episode in dataset:
        digests.append(digest(episode.instruction, episode.actions, episode.rewards, *episode.observations.values()))
        files.update({track.path: track for track in map(episode.track, cameras)})
    for camera in cameras:
        # A camera that the policy does not use may be damaged.
        with unfailing(dataset.readers), suppress(DatasetError):
            digests.append(digest(dataset[0].frames(camera)[0]))
    images = (track for episode in dataset for track in map(episode.track, cameras) if isinstance(track, ImageFiles))
    return {
        "data": digest(digests, [_size_and_version(files[path]) for path in sorted(files)]),
        "images": digest(*(digest(*map(content_version, track.fingerprint().split())) for track in images)),
    }


def _size_and_version(track: Track) -> tuple[int | str, ...]:
    parts = content_version(track.storage.fingerprint(track.path)).split(":")
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def _describe_env(env: gymnasium.Env) -> list[Any]:
    wrappers = [layer for layer in layers(env) if layer is not env.unwrapped and not traits_of(layer).is_transparent]
    innermost, spec = env.unwrapped, env.unwrapped.spec
    return [
        {spec.id: describe(spec.kwargs)} if spec else type(innermost).__name__,
        *(
            {type(wrapper).__name__: describe(getattr(wrapper, "_saved_kwargs", None))}
            for wrapper in reversed(wrappers)
        ),
    ]


def _describe_dataset(dataset: Dataset) -> dict[str, Any]:
    hashed = digest(dataset.ids, dataset.lengths, dataset.action_names, dataset.state_names, *dataset.bounds("action"))
    source = {"path": str(dataset.path), "split": dataset.split_name, "robot": dataset.robot}
    return {**source, "episodes": len(dataset), "digest": hashed}


def digest(*values: Any) -> str:
    """A short hash of arrays and plain values."""
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return hashed.hexdigest()[:16]
