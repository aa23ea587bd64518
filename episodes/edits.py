"""The edits file: which episodes of a recording to drop, trim, relabel or mark as a success."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..support.arguments import ANY_SIGN, as_path, flag, whole_number
from ..support.errors import ConfigError, DatasetError, listed, unknown
from ..support.files import Location, PathLike, write_text
from ..support.json_files import FileFormat, loading, read_json
from .dataset import Dataset
from .formats.reader import Reader
from .selection import ChosenEpisodes, as_id, kept_steps

_FORMAT = FileFormat("gymreel.edits", 1, "an edits file")
_KEYS = ("keep", "trim", "instruction", "success", "reason")


class Edits:
    """Decisions on a recording's episodes, as `open_dataset(edits=)` applies them.

    Attributes:
        episodes: By episode id, a dict with any of `keep`, `trim` (start, stop), `instruction`, `success`, and a
            `reason` for people to read. Change it with `set`.
    """

    def __init__(self, episodes: Mapping[Any, Mapping[str, Any]] | None = None) -> None:
        if not isinstance(episodes, Mapping | None):
            raise ConfigError(f"episodes must give the edits of each episode by its id, not {episodes!r:.80}")
        self.episodes = {as_id(name): _checked(as_id(name), edit) for name, edit in (episodes or {}).items()}
        self._steps: dict[str, int] = {}  # of the episodes as they were when they were edited
        self._split: str | None = None  # where each split numbers its episodes from 0
        self._source = "the edits"

    @classmethod
    def load(cls, path: PathLike, missing_ok: bool = False) -> "Edits":
        """The edits in a file. With `missing_ok`, there are none if the file is not there."""
        file = as_path("edits", path)
        edits = cls()
        if file.exists() or not missing_ok:
            with loading(path):
                content = _FORMAT.content(read_json(file))
                if odd := sorted(content.keys() - {"episodes", "split", "steps"}):
                    raise ConfigError(unknown("key", odd[0], ["episodes", "split", "steps"]))
                edits = cls(content.get("episodes"))
                edits._split = content.get("split")
                edits._steps = {name: whole_number("steps", count) for name, count in content.get("steps", {}).items()}
        edits._source = str(path)
        return edits

    def save(self, path: PathLike) -> None:
        """Write the file atomically, with a line for each episode."""
        lines = ",".join(f"\n  {_json(name)}: {_json(edit)}" for name, edit in self.episodes.items())
        entries = [f"{_json(key)}: {_json(value)}" for key, value in _FORMAT.header.items()]
        entries.append(f'"episodes": {{{lines}\n }}')
        steps = {name: count for name, count in self._steps.items() if name in self.episodes}
        entries += [f'"{key}": {_json(value)}' for key, value in (("split", self._split), ("steps", steps)) if value]
        write_text(as_path("path", path), "{\n " + ",\n ".join(entries) + "\n}\n")

    def set(self, dataset: Dataset, episode: Any, edit: Mapping[str, Any] | None) -> None:
        """Replace all edits of one episode of the unedited `dataset`; None or {} removes them."""
        name = as_id(episode)
        checked, steps = _checked(name, {} if edit is None else edit), _steps_by_id(dataset).get(name)
        if steps is None and name not in (*self.episodes, *(damage.id for damage in dataset.skipped)):
            raise DatasetError(f"{dataset.path}: there is no episode {name}. Valid ids: {listed(dataset.ids)}")
        if not checked:
            self.episodes.pop(name, None)
            return
        if steps is not None:
            _check_trim(name, checked, steps)
            self._steps[name] = steps
        self.episodes[name] = checked
        if dataset.split_name not in (None, "all") and dataset.default_split:
            self._split = dataset.split_name

    @property
    def dropped(self) -> list[str]:
        """The ids of the episodes that are not kept."""
        return [name for name, edit in self.episodes.items() if not edit.get("keep", True)]

    def check(self, dataset: Dataset) -> None:
        """Raise a DatasetError unless the edits fit the unedited `dataset`, which may be a part of its recording."""
        if self.episodes.keys() - set(dataset.ids) or self._split not in (None, dataset.split_name):
            self.check_ids(dataset.readers, dataset.path, dataset.split_name)
        self._check_steps(dataset)

    def check_ids(self, readers: Sequence[Reader], path: Location, split: str | None) -> None:
        """The part of `check` that needs no episode to be scanned."""
        if not self.episodes:
            return
        known: list[str] = []
        for reader in readers:
            chosen = ChosenEpisodes(reader, split, None)
            if chosen.ids_depend_on_split and self._split not in (None, chosen.split):
                raise self._misfit(path, f"they are for the split {self._split}, and not for {chosen.split}")
            prefix = set_prefix(reader, path) if len(readers) > 1 else ""
            ids = chosen.ids if chosen.ids_depend_on_split else [name for part in reader.parts() for name in part.ids]
            known += [prefix + name for name in ids]
        if absent := self.episodes.keys() - set(known):
            raise self._misfit(path, f"it has no episode {listed(sorted(absent))}. Valid ids: {listed(known)}")

    def apply(self, dataset: Dataset) -> Dataset:
        """A view of the unedited `dataset` with the edits of those episodes that it holds."""
        self._check_steps(dataset)
        present = set(dataset.ids)
        own = {name: edit for name, edit in self.episodes.items() if name in present}
        texts, marks = (
            {name: edit[key] for name, edit in own.items() if key in edit} for key in ("instruction", "success")
        )
        dataset = dataset.relabel(texts, success=marks)
        if trims := {name: edit["trim"] for name, edit in own.items() if "trim" in edit}:
            dataset = dataset.trim(trims)
        return dataset.without(dropped) if (dropped := [name for name in self.dropped if name in own]) else dataset

    def _check_steps(self, dataset: Dataset) -> None:
        lengths = _steps_by_id(dataset) if self.episodes else {}
        for name, edit in self.episodes.items():
            if (steps := lengths.get(name)) is not None:
                try:
                    if self._steps.get(name, steps) != steps:
                        raise ConfigError(f"episode {name} has {steps} steps, but had {self._steps[name]} when edited")
                    _check_trim(name, edit, steps)
                except ConfigError as error:
                    raise self._misfit(dataset.path, str(error)) from None

    def _misfit(self, path: Location, reason: str) -> DatasetError:
        return DatasetError(f"{self._source} cannot be for {path}: {reason}")


def set_prefix(reader: Reader, folder: Location) -> str:
    """What the ids of a set start with, in a folder of several."""
    return f"{reader.tree.root.removeprefix(folder.as_posix()).strip('/')}/"


def _steps_by_id(dataset: Dataset) -> dict[str, int]:
    return dict(zip(dataset.ids, dataset.lengths.tolist(), strict=True))


def _checked(name: str, edit: Any) -> dict[str, Any]:
    """One episode's edits in JSON's types. A value of None counts as absent."""
    if not isinstance(edit, Mapping):
        raise ConfigError(f'episode {name} needs its edits by name, such as {{"keep": false}}, not {edit!r:.80}')
    checked: dict[str, Any] = {}
    for key, value in edit.items():
        if key not in _KEYS:
            raise ConfigError(f"episode {name}: {unknown('key', key, _KEYS)}")
        if value is None:
            continue
        if key in ("keep", "success"):
            checked[key] = flag(f"{key} of episode {name}", value)
        elif key != "trim" and isinstance(value, str):
            checked[key] = str(value)
        elif key == "trim" and isinstance(value, list | tuple) and len(value) == 2:
            what = f"each end of the trim of episode {name}"
            checked[key] = [None if end is None else whole_number(what, end, ANY_SIGN) for end in value]
        else:
            wanted = "[start, stop]" if key == "trim" else "a text"
            raise ConfigError(f"{key} of episode {name} must be {wanted}, not {value!r:.80}")
    return checked


def _check_trim(name: str, edit: Mapping[str, Any], steps: int) -> None:
    if "trim" in edit:
        if any(abs(end or 0) > steps for end in edit["trim"]):
            raise ConfigError(f"the trim {edit['trim']} reaches beyond the {steps} steps of episode {name}")
        kept_steps(name, range(steps), edit["trim"])


def _json(value: Any) -> str:
    """Letters stay readable. A lone surrogate, which UTF-8 cannot hold, becomes its escape."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
