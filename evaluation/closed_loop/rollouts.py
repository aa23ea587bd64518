"""Playing episodes side by side in a vector env."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np

from ...envs.vector import VectorEnv, make_vec
from ...samples.coding import ActionCoding
from ..journal import EpisodeRecords
from ..policies.driver import Driver, take
from ..policies.outputs import as_actions, as_numbers, as_tokens, refuse_integers
from ..policies.policy import Policy
from .options import Options


class LazyEnvs:
    """A vector env that is built at first use, in the process that runs the job, and then kept until `close`."""

    def __init__(self, build: Callable[[], gymnasium.Env], workers: int | None) -> None:
        self._build, self._workers = build, workers
        self._envs: VectorEnv | None = None

    def get(self, count: int) -> VectorEnv:
        if self._envs is None or self._envs.num_envs != count:
            self.close()
            self._envs = make_vec(self._build, count, self._workers, "Disabled")
        return self._envs

    def close(self) -> None:
        envs, self._envs = self._envs, None
        if envs is not None:
            envs.close()


@dataclass(frozen=True)
class Rollouts:
    """The closed-loop job. An env starts the next waiting episode as soon as its own ends.

    Attributes:
        capacity: The rows of the batch. On Ray there are fewer where fewer episodes wait.
        coding: What the policy's outputs mean, if anything says so.
        single_steps: The env takes one action a step, not a chunk.
        adds_instruction: A replay env's instruction goes into the observation.
        record: The folder that gets the episodes.
    """

    policy: Policy
    options: Options
    envs: LazyEnvs
    capacity: int
    coding: ActionCoding | None
    single_steps: bool
    adds_instruction: bool
    record: Path | None = None

    compared: ClassVar[tuple[str, ...]] = ("score", "length", "truncated", "success", "checksum")

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        has_io = self.options.io is not None
        driver = Driver(self.policy, has_io, self.single_steps, None if has_io else self.options.execute)
        rows = driver.rows(self.capacity if self.options.executor == "local" else min(self.capacity, len(waiting)))
        envs = self.envs.get(rows)
        wishes = {"info": driver.wants_info, "record": self.record}
        playing, unused = np.zeros(rows, bool), np.ones(rows, bool)
        seen: list[dict[str, Any]] = [{}] * rows
        busy = 0
        while waiting or busy:
            starts = np.zeros(rows, bool)
            if waiting and busy < (1 if driver.in_lockstep else rows):
                new = ~playing & (np.cumsum(~playing) <= len(waiting))
                options = [{"index": waiting.popleft(), **wishes} if row else None for row in new]
                observations, infos = envs.reset_each(options=options, mask=new)
                seen = _updated(seen, infos)
                playing, starts, unused = playing | new, new | unused.all(), unused & ~new
                busy = int(playing.sum())
                # An env that has played nothing has no observation, so its row repeats the first.
                shown = np.where(unused, 0, np.arange(rows)) if unused.any() else None
            if shown is not None:
                observations, seen = take(observations, shown), take(seen, shown)
            if self.adds_instruction and isinstance(observations, dict):
                observations["instruction"] = tuple(info["instruction"] for info in seen)
            output = driver.ask(observations, starts, playing, seen)
            actions = checked_output(output, envs.single_action_space, rows, self.coding, has_io)
            observations, *_, infos = envs.step_each(actions, playing)
            if not any(infos):
                continue
            seen = _updated(seen, infos)
            for row, info in enumerate(infos):
                if "record" in info:
                    playing[row], busy = False, busy - 1
                    yield {**info["record"], "seat": [row, rows]}


def checked_output(output: Any, space: Any, rows: int, coding: ActionCoding | None, has_io: bool) -> Any:
    """A policy's output as a batch of `space`, the action space of one env."""
    if coding is not None and coding.tokenizer is not None:
        steps = space.nvec.size // coding.tokenizer.tokens_per_action
        return as_tokens(output, coding.tokenizer, rows, steps).reshape(rows, *space.shape)
    if coding is not None and isinstance(output, Mapping) and not isinstance(space, gymnasium.spaces.Dict):
        output = coding.joined(output)
    if coding is not None and has_io and not coding.layout.whole.any():
        refuse_integers(as_numbers(output, rows))
    return as_actions(output, space, rows)


def _updated(seen: list[dict[str, Any]], infos: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [info.get("seen", old) for old, info in zip(seen, infos, strict=True)]
