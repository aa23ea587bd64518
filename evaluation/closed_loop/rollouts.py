"""Playing episodes side by side in a vector env."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ...envs.vector import VectorEnv, make_vec
from ...samples.coding import ActionCoding
from ..journal import EpisodeRecords
from ..policies.driver import Driver, take
from ..policies.outputs import as_actions, as_numbers, as_tokens, refuse_integers
from ..policies.policy import Policy
from .env import Player, Rules, Stage


class Players:
    """A vector env of players that is built at first use, and then kept until `close`."""

    def __init__(self, stage: Stage, rules: Rules, workers: int | None) -> None:
        self.rules = rules
        self._build, self._workers = partial(Player, stage, rules), workers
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
class Interface:
    """What passes between the policy and the env. `execute` is for a policy that hands out its own chunks."""

    coding: ActionCoding | None
    has_io: bool
    adds_instruction: bool
    single_steps: bool
    execute: int | None


@dataclass(frozen=True)
class Rollouts:
    """The closed-loop job. An env starts the next waiting episode as soon as its own ends.

    With `has_fixed_rows` the batch has `capacity` rows however few episodes wait, so that the same envs serve again.
    """

    policy: Policy
    players: Players
    interface: Interface
    capacity: int
    has_fixed_rows: bool

    compared: ClassVar[tuple[str, ...]] = ("score", "length", "truncated", "success", "checksum")

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        driver = Driver(self.policy, self.interface.has_io, self.interface.single_steps, self.interface.execute)
        rows = driver.rows(self.capacity if self.has_fixed_rows else min(self.capacity, len(waiting)))
        envs = self.players.get(rows)
        playing, unused = np.zeros(rows, bool), np.ones(rows, bool)
        seen: list[dict[str, Any]] = [{}] * rows
        busy = 0
        while waiting or busy:
            starts = np.zeros(rows, bool)
            if waiting and busy < (1 if driver.in_lockstep else rows):
                new = ~playing & (np.cumsum(~playing) <= len(waiting))
                options = [{"index": waiting.popleft(), "info": driver.wants_info} if row else None for row in new]
                observations, infos = envs.reset_each(options=options, mask=new)
                seen = _updated(seen, infos)
                playing, starts, unused = playing | new, new | unused.all(), unused & ~new
                busy = int(playing.sum())
                # An env that has played nothing has no observation, so its row repeats the first.
                shown = np.where(unused, 0, np.arange(rows)) if unused.any() else None
            if shown is not None:
                observations, seen = take(observations, shown), take(seen, shown)
            if self.interface.adds_instruction and isinstance(observations, dict):
                observations["instruction"] = tuple(info["instruction"] for info in seen)
            actions = self._checked(driver.ask(observations, starts, playing, seen), envs.single_action_space, rows)
            observations, *_, infos = envs.step_each(actions, playing)
            if not any(infos):
                continue
            seen = _updated(seen, infos)
            for row, info in enumerate(infos):
                if "record" in info:
                    playing[row], busy = False, busy - 1
                    yield {**info["record"], "seat": [row, rows]}

    def _checked(self, output: Any, space: Any, rows: int) -> Any:
        coding = self.interface.coding
        if coding is None or coding.tokenizer is None:
            is_in_groups = isinstance(output, Mapping) and not isinstance(space, spaces.Dict)
            output = coding.joined(output) if coding and is_in_groups else output
            if coding and self.interface.has_io and not coding.layout.whole.any():
                refuse_integers(as_numbers(output, rows))
            return as_actions(output, space, rows)
        tokenizer = coding.tokenizer
        steps = space.nvec.size // tokenizer.tokens_per_action
        return as_tokens(output, tokenizer, rows, steps).reshape(rows, *space.shape)


def _updated(seen: list[dict[str, Any]], infos: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [info.get("seen", old) for old, info in zip(seen, infos, strict=True)]
