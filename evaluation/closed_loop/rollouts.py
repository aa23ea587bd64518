"""Playing episodes side by side in a vector env."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from ...actions import Tokenizer
from ...envs.vector import make_vec
from ..policies.adapters import Policy, reset_rows
from ..policies.outputs import as_actions, as_numpy, as_tokens
from ..running.executors import EpisodeRecords
from .player import Player, Rules


@dataclass(frozen=True)
class Rollouts:
    """The closed-loop job. An env starts the next waiting episode as soon as its own ends."""

    policy: Policy
    build: Callable[[], gymnasium.Env]
    rules: Rules
    capacity: int
    workers: int | None
    tokenizer: Tokenizer | None
    adds_instruction: bool

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        rows = min(self.capacity, len(waiting))
        playing = np.zeros(rows, bool)
        instructions = [""] * rows
        with make_vec(partial(Player, self.build, self.rules), rows, self.workers, "Disabled") as envs:
            while waiting or playing.any():
                if waiting and not playing.all():
                    starts = ~playing & (np.cumsum(~playing) <= len(waiting))
                    options = [{"index": waiting.popleft()} if start else None for start in starts]
                    observations, infos = envs.reset_each(options=options, mask=starts)
                    instructions = _updated(instructions, infos)
                    playing |= starts
                    reset_rows(self.policy, starts)
                if self.adds_instruction and isinstance(observations, dict):
                    observations["instruction"] = tuple(instructions)
                actions = self._actions(self.policy(observations), envs.single_action_space, rows)
                observations, *_, infos = envs.step_each(actions, playing)
                if self.adds_instruction:
                    instructions = _updated(instructions, infos)
                for row, info in enumerate(infos):
                    if "record" in info:
                        playing[row] = False
                        yield info["record"]

    def _actions(self, output: Any, space: Any, rows: int) -> Any:
        if self.tokenizer is None:
            return as_actions(as_numpy(output), space, rows)
        steps = space.nvec.size // self.tokenizer.tokens_per_action
        return as_tokens(as_numpy(output), self.tokenizer, rows, steps).reshape(rows, *space.shape)


def _updated(instructions: list[str], infos: Sequence[dict[str, Any]]) -> list[str]:
    return [info.get("instruction", old) for old, info in zip(instructions, infos, strict=True)]
