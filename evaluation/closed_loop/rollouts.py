"""Playing episodes side by side in a vector env."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from ...envs.vector import VectorEnv, make_vec
from ...samples.coding import ActionCoding
from ...support.errors import ConfigError, option
from ..journal import EpisodeRecord, EpisodeRecords, checksum
from ..policies.driver import Driver, Seated, take
from ..policies.outputs import as_actions, as_numbers, as_tokens, refuse_integers
from ..policies.policy import Policy, rows_of
from .options import Options

_TRIAL_RESETS = 4
_TOO_UNLIKELY = 1e-4


class LazyEnvs:
    """A vector env that is built at first use, in the process that runs the job, and then kept until `close`."""

    def __init__(self, build: Callable[[], gymnasium.Env], workers: int | None) -> None:
        self._build, self._workers = build, workers
        self._envs: Any = None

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
        checks_seeding: The env is not known to follow its seed.
        record: The folder that gets the episodes.
    """

    policy: Policy
    options: Options
    envs: LazyEnvs
    capacity: int
    coding: ActionCoding | None
    single_steps: bool
    adds_instruction: bool
    checks_seeding: bool
    record: Path | None = None
    only_first_steps: bool = False

    def run(self, waiting: deque[int]) -> EpisodeRecords:
        has_io = self.options.io is not None
        driver = Driver(self.policy, self.options.io, self.single_steps, None if has_io else self.options.execute)
        rows = driver.rows(self.capacity if self.options.executor == "local" else min(self.capacity, len(waiting)))
        envs = self.envs.get(rows)
        wishes = {"info": driver.wants_info, "task": driver.wants_task, "record": self.record}
        playing, unused = np.zeros(rows, bool), np.ones(rows, bool)
        seen: list[dict[str, Any]] = [{}] * rows
        firsts: dict[int, EpisodeRecord] = {}
        busy = 0
        while waiting or busy:
            starts = np.zeros(rows, bool)
            options: Sequence[Any] = ()
            if waiting and busy < (1 if driver.in_lockstep else rows):
                new = ~playing & (np.cumsum(~playing) <= len(waiting))
                options = [{"index": waiting.popleft(), **wishes} if row else None for row in new]
                observations, infos = envs.reset_each(options=options, mask=new)
                if self.checks_seeding and unused.all():
                    self._require_own_starts(envs, observations, options)
                seen = _updated(seen, infos)
                playing, starts, unused = playing | new, new | unused.all(), unused & ~new
                busy = int(playing.sum())
                # An env that has played nothing has no observation, so its row repeats the first.
                shown = np.where(unused, 0, np.arange(rows)) if unused.any() else None
            if shown is not None:
                observations, seen = take(observations, shown), take(seen, shown)
            batch = observations
            if driver.wants_task or (self.adds_instruction and isinstance(batch, dict)):
                batch = {"instruction": tuple(info["instruction"] for info in seen), **as_dict(batch)}
            output = driver.ask(batch, starts, playing, seen)
            actions = checked_output(output, envs.single_action_space, rows, self.coding, has_io)
            for row, started in enumerate(options if self.options.output is not None else ()):
                if started:
                    firsts[row] = {"index": started["index"], "first": checksum(rows_of(actions)[row]).tolist()}
            if self.only_first_steps:
                yield from (firsts[row] for row in np.flatnonzero(playing).tolist())
                playing[:], busy = False, 0
                continue
            observations, *_, infos = envs.step_each(actions, playing)
            if not any(infos):
                continue
            seen = _updated(seen, infos)
            for row, info in enumerate(infos):
                if "record" in info:
                    playing[row], busy = False, busy - 1
                    yield {**info["record"], **firsts.get(row, {}), "seat": [row, rows]}

    def first_steps(self) -> "Rollouts":
        return replace(self, only_first_steps=True, record=None)

    def repeating(self, record: EpisodeRecord) -> "Rollouts":
        return replace(self, policy=Seated(self.policy, *record.get("seat", (0, self.capacity))), record=None)

    def outcome(self, record: EpisodeRecord) -> dict[str, Any]:
        return {key: record[key] for key in ("score", "length", "truncated", "success", "checksum") if key in record}

    def task_of(self, record: EpisodeRecord) -> str:
        return record.get("task", "")

    def can_use(self, record: EpisodeRecord) -> bool:
        return "turn" in record or not record["failed_steps"]

    def _require_own_starts(self, envs: VectorEnv, observations: Any, options: Sequence[Any]) -> None:
        """Refuse envs that all start alike from different seeds, while one env starts anew from the same seed."""
        seeds = {self.options.episode_seed(started["index"]) for started in options if started}
        starts = rows_of(observations)[: len(list(filter(None, options)))]
        if len(seeds) < 2 or not all(data_equivalence(starts[0], start, exact=True) for start in starts):
            return
        first_row = np.arange(len(options)) == 0
        again = [rows_of(envs.reset_each(options=options, mask=first_row)[0])[0] for _ in range(_TRIAL_RESETS)]
        if not all(data_equivalence(again[0], start, exact=True) for start in again):
            raise _seed_is_ignored()


def require_distinct_episodes(records: Iterable[tuple[Hashable, int, Hashable]]) -> None:
    """Refuse episodes, as (seed, turn, outcome), in which every env's first came out alike, and its second, and so on.

    This finds an env that ignores its seed where the first observation does not show it.
    """
    by_seed = {index if seed is None else seed: entry for index, (seed, *entry) in enumerate(records)}
    turns = Counter(turn for turn, _ in by_seed.values())
    outcomes = Counter(outcome for _, outcome in by_seed.values())
    pairs = {(turn, outcome) for turn, outcome in by_seed.values()}
    if len(pairs) == len(turns):
        chance = math.prod((outcomes[outcome] / len(by_seed)) ** (turns[turn] - 1) for turn, outcome in pairs)
        if chance < _TOO_UNLIKELY:
            raise _seed_is_ignored()


def _seed_is_ignored() -> ConfigError:
    return ConfigError(
        "the env ignores the seed that reset gets, and each copy of it plays the same episodes, as Meta-World does. "
        f"For distinct episodes, use one env ({option('num_envs')}), build it without a fixed seed, or wrap it so "
        "that reset seeds it: see 'Envs that ignore their seed' in the manual"
    )


def as_dict(observations: Any) -> Mapping[str, Any]:
    """Observations that are one array are named "state"."""
    return observations if isinstance(observations, Mapping) else {"state": observations}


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
