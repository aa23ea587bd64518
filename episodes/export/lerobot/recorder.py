"""Envs' steps, gathered into episodes."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import Space

from ....support.arguments import flag
from ....support.errors import ConfigError
from ....support.files import PathLike
from ....support.json_files import plain
from ....support.success import SUCCESS_KEYS, success_in
from ...formats.lerobot.extension import EpisodeNote, Feature
from .drafts import Encoding, EpisodeDraft, FrameSink
from .features import ACTION, DONE, REWARD, TRUNCATED
from .growing import GrowingSet
from .spaces import EnvFeatures

INFO_KEYS = ("instruction", *SUCCESS_KEYS)  # all that is read of an info


class Recorders:
    """A recorder for each of `count` envs. The other arguments are those of `RecordEpisodes`."""

    def __init__(
        self,
        count: int,
        observation_space: Space,
        action_space: Space,
        folder: PathLike,
        task: str,
        fps: float,
        lossless: bool,
        keep_unfinished: bool,
    ) -> None:
        if not isinstance(task, str):
            raise ConfigError(f"task must be text, not {task!r}")
        self._keeps_unfinished = flag("keep_unfinished", keep_unfinished)
        self._features = EnvFeatures(observation_space, action_space, flag("lossless", lossless))
        self._target = GrowingSet(folder, self._features.additions, fps)
        self._recorders = [EpisodeRecorder(self._target, self._features, task) for _ in range(count)]
        self.folder = self._target.folder

    def __getitem__(self, row: int) -> "EpisodeRecorder":
        return self._recorders[row]

    def flat_action(self, action: Any) -> np.ndarray:
        """A copy of an action, to be taken before the env can change it."""
        return self._features.flat_action(action)

    def interrupt(self, row: int) -> None:
        """End an episode that the env has not ended."""
        if self._keeps_unfinished:
            self._recorders[row].save(terminated=False)
        self._recorders[row].drop()

    def close(self) -> None:
        for row in range(len(self._recorders)):
            self.interrupt(row)
        self._target.complete_statistics()


class EpisodeRecorder:
    """Holds the episode under way. An episode that fails to be written is dropped, and the next starts clean."""

    def __init__(self, target: GrowingSet, features: EnvFeatures, task: str) -> None:
        self.metadata: dict[str, Any] = {}  # the user's
        self._target, self._features, self._task = target, features, task
        self._sinks: dict[Feature, FrameSink] = {}
        self._open = ExitStack()
        self._seen: dict[Feature, Any] | None = None  # the observation that the next action answers

    def begin(self, observation: Any, info: Mapping[str, Any], seed: int | None) -> None:
        self.drop()
        self.metadata, self._facts = {}, {} if seed is None else {"seed": seed}
        self._tasks: list[str] = []
        self._columns: dict[str, list[Any]] = {ACTION: [], REWARD: []}
        self._instruction = ""
        self._see(observation, info)

    def add(self, action: np.ndarray, observation: Any, reward: SupportsFloat, info: Mapping[str, Any]) -> None:
        """Take one step, unless no episode is under way."""
        if (seen := self._seen) is None:
            return
        try:
            for feature, value in seen.items():
                if feature.storage in ("numbers", "text"):
                    self._columns.setdefault(feature.key, []).append(value)
                else:
                    self._sink(feature).add(value)
            self._columns[ACTION].append(action)
            self._columns[REWARD].append(np.asarray(reward, float).item())
            self._tasks.append(self._task or self._instruction)
            self._see(observation, info)
        except BaseException:
            self.drop()
            raise
        if (success := success_in(info)) is not None:
            self._facts["success"] = success

    def save(self, terminated: bool) -> None:
        """End the episode under way, if it has a step."""
        try:
            if self._seen is not None and self._tasks:
                self._target.add(self._draft(self._seen, terminated))
        finally:
            self.drop()

    def drop(self) -> None:
        self._seen, self._sinks = None, {}
        self._open.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return EpisodeRecorder, (self._target, self._features, self._task)  # a copy records from its next reset

    def _see(self, observation: Any, info: Mapping[str, Any]) -> None:
        self._seen = {feature: leaf.pick(observation) for feature, leaf in self._features.observed.items()}
        instruction = self._features.task.pick(observation) if self._features.task else info.get("instruction")
        self._instruction = instruction if isinstance(instruction, str) else self._instruction

    def _sink(self, feature: Feature) -> FrameSink:
        if feature not in self._sinks:
            sink = FrameSink(feature, self._target.folder, Encoding(self._target.fps))
            self._sinks[feature] = self._open.enter_context(closing(sink))
        return self._sinks[feature]

    def _draft(self, final: dict[Feature, Any], terminated: bool) -> EpisodeDraft:
        texts = {feature.key for feature in final if feature.storage == "text"}
        columns = {key: rows if key in texts else np.array(rows) for key, rows in self._columns.items()}
        is_last = np.arange(len(self._tasks)) == len(self._tasks) - 1
        columns |= {DONE: is_last & terminated, TRUNCATED: is_last & (not terminated)}
        numbers = {feature.key: value.tolist() for feature, value in final.items() if feature.storage == "numbers"}
        draft = EpisodeDraft(self._tasks, EpisodeNote(plain(self._facts | self.metadata), final=numbers), columns)
        for feature, sink in self._sinks.items():
            sink.finish(draft, final[feature])
        return draft
