"""Playing a policy's outputs in one env: the actions that they stand for, and when and how fast each is played."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import spaces

from ..actions import Tokenizer, as_tokenizer
from ..actions.layout import ActionLayout
from ..actions.loading import is_kind, options_of, requested
from ..actions.quantities import Quantities
from ..episodes import Dataset
from ..support.arguments import positive_number, share, whole_number
from ..support.errors import ConfigError, listed, unknown
from ..support.terminal import counted
from .coding import ActionCoding
from .labels import Labeller, warn_of_clipping
from .observations import HasState

_MOST_SHORTENINGS = 8


class Playback(HasState):
    """Turns one output after another into flat actions. It steps no env, so any env or row of a vector env can use it.

    `take` lays an output's actions over those that are planned, and `advance` hands out the next ones.

    An output that does not decode is a ValueError. An evaluator sets `tolerates_invalid`: the last action that the
    policy chose is then held, and the output counts in `invalid_outputs`. That count starts again in each episode.

    Args:
        execute: How many actions are played for each output; by default all.
        ensemble: The decay of ACT's temporal ensembling.
        delay: An output takes over this many steps after its observation, unless it is the episode's first.
    """

    is_fitted = False  # whether the tokenizer was fitted to the env's recording
    _STATE = ("invalid_outputs", "_state", "_plan", "_predictions", "_played")

    def __init__(
        self, coding: ActionCoding, execute: int | None = None, ensemble: float | None = None, delay: int = 0
    ) -> None:
        self.coding, self.labeller, self._meaning = coding, Labeller(coding), _meaning_of(coding)
        self.ensemble = None if ensemble is None else share("ensemble", ensemble)
        if ensemble is not None and (coding.horizon is None or coding.layout.is_discrete or execute not in (None, 1)):
            raise ConfigError("ensemble needs an io with chunks of continuous actions, and plays one action a step")
        self.delay = whole_number("delay", delay, 0)
        self._takeover = max(self.delay, coding.start)  # the first step that an output decides
        self._reach = coding.start + (coding.horizon or 1)  # the step after its last
        if self._takeover >= self._reach:
            raise ConfigError(f"delay is {delay}, but the io's chunks reach only {counted(self._reach, 'step')} ahead")
        most = 1 if ensemble is not None else self._reach - self._takeover
        self.execute = most if execute is None else whole_number("execute", execute, 1, None if self.delay else most)
        if self.execute > most:
            raise ConfigError(
                f"execute={execute} and delay={delay} need chunks that reach {self.execute + self._takeover} steps "
                f"ahead, since one plays on until the next takes over. The io's reach {self._reach}"
            )
        self.tolerates_invalid = False
        self.chunk_state: np.ndarray | None = None  # set while a chunk is played one step at a time
        self._state: np.ndarray | None = None
        self.reset()

    def reset(self) -> None:
        self.invalid_outputs = 0
        self._plan: Any = ()  # the actions from the coming step on
        self._played: Any = ()  # those that were handed out last
        self._predictions: list[np.ndarray] = []  # to ensemble, oldest first, each from the latest takeover on

    def observe(self, state: Any) -> None:
        """Note the state that the policy sees, which its offsets start from."""
        self._state = np.array(state)

    def decode(self, output: Any, rest: np.ndarray | None = None, tolerate: bool = False) -> np.ndarray | None:
        """The flat actions that one output stands for, or None if it is invalid and that is tolerated."""
        coding = self.coding
        if coding.tokenizer and (tolerate or self.tolerates_invalid) and not coding.valid(output).all():
            self.invalid_outputs += 1
            return None
        output = coding.joined(output) if coding.tokenizer is None else np.asarray(output)
        if output.ndim != len(coding.shape) or output.shape[:-1] != coding.shape[:-1]:
            noun = "tokens" if coding.tokenizer else "an action"
            raise ValueError(f"got {output.dtype} of shape {output.shape}; expected {noun} of shape {coding.shape}")
        return coding.decode(output, self._state if self.chunk_state is None else self.chunk_state, rest)

    def take(self, actions: np.ndarray | None) -> None:
        """Plan what `decode` gave. None holds the last action, or plans nothing if there has been none."""
        if actions is None:
            if len(self._played):
                last = self._plan[self._takeover - 1] if self._takeover else self._played[-1]
                self._lay(np.stack([last] * self._reach))
        elif self.coding.horizon is None:
            self._plan = (actions,)
        else:  # one row for each step from the observation's on
            start = self.coding.start
            self._lay(actions[np.maximum(np.arange(self._reach) - start, 0)] if start else actions)

    def advance(self, steps: int) -> Sequence[np.ndarray]:
        """The actions of the next steps."""
        self._played, self._plan = self._plan[:steps], self._plan[steps:]
        return self._played

    @property
    def committed(self) -> Sequence[np.ndarray]:
        """The next actions that no output can change any more, because of the delay."""
        return self._plan[: self.delay]

    def _lay(self, chunk: np.ndarray) -> None:
        takeover = self._takeover
        if self.ensemble is not None:
            chunk = np.concatenate([chunk[:takeover], [self._ensembled(chunk[takeover:], self.ensemble)]])
        if takeover:  # it also makes a copy, which is needed since the policy may write into its output again
            chunk = np.concatenate([(self._plan if len(self._played) else chunk)[:takeover], chunk[takeover:]])
        self._plan = chunk

    def _ensembled(self, chunk: np.ndarray, decay: float) -> np.ndarray:
        """The mean of all predictions for this chunk's first step. The ith oldest weighs `exp(-decay * i)`."""
        self._predictions = [*(rest[1:] for rest in self._predictions if len(rest) > 1), chunk.copy()]
        weights = np.exp(-decay * np.arange(len(self._predictions)))
        return self._meaning.mean([rest[0] for rest in self._predictions], weights)

    @contextmanager
    def one_chunk(self) -> Iterator[None]:
        """Within this, offsets go on starting from the state of now."""
        self.chunk_state = self._state
        try:
            yield
        finally:
            self.chunk_state = None

    def chunked(self, horizon: int) -> ActionCoding:
        """The coding of `horizon` outputs that are played as one chunk."""
        raise ConfigError("ActionChunks: PolicyView plays chunks itself; fit the io with horizon=")


class TokenPlayback(Playback):
    """The playback that an env's `tokenizer=` asks for. A kind is fitted to the whole recording, or else to `space`.

    Args:
        horizon: The length of the chunks that the tokens will code, if that is known by now.
    """

    def __init__(
        self, tokenizer: Any, options: dict[str, Any], dataset: Dataset | None, space: spaces.Space, horizon: int | None
    ) -> None:
        self._source, self._options = requested(tokenizer, **options)
        self._dataset, self._space = dataset, space
        self.is_fitted = is_kind(self._source) and dataset is not None
        super().__init__(self._coding_for(horizon))

    @property
    def tokenizer(self) -> Tokenizer:
        assert self.coding.tokenizer
        return self.coding.tokenizer

    def chunked(self, horizon: int) -> ActionCoding:
        """Offsets grow along a chunk, so a relative kind is fitted again, to this horizon."""
        if not self.coding.relative:
            return replace(self.coding, horizon=horizon)
        if self.coding.horizon:
            raise ConfigError("ActionChunks: the relative tokens beneath are chunks already")
        chunks = self._coding_for(horizon)
        self.coding = replace(chunks, horizon=None)
        self.labeller = Labeller(self.coding)
        return chunks

    def _coding_for(self, horizon: int | None) -> ActionCoding:
        source, options, dataset = self._source, self._options, self._dataset
        codes_chunks = is_kind(source) and (source == "fast" or options.get("relative"))
        if horizon and codes_chunks and "horizon" in options_of(source):
            options = {"horizon": horizon, **options}
        data = dataset.whole if dataset is not None and is_kind(source) else self._space
        tokenizer = as_tokenizer(source, data, **options)
        tokenizer.check_fits(self._space if dataset is None else dataset)
        layout = ActionLayout(self._space) if dataset is None else dataset.action_layout
        coding = ActionCoding(layout, tokenizer.horizon or horizon, tokenizer)
        if dataset is not None and not self.is_fitted:
            warn_of_clipping(coding, dataset)
        elif tokenizer.offsets and (horizon or 1) > tokenizer.offsets.chunk_length:
            warnings.warn(
                f"the relative tokens were fitted to chunks of {tokenizer.offsets.chunk_length}, and may clip the "
                f"larger offsets in chunks of {horizon}: fit them with horizon={horizon}",
                stacklevel=4,
            )
        return coding


class Pacer(HasState):
    """Makes a policy's actions into an env's commands: at the env's own rate, and with no jump beyond `max_move`.

    An action covers one of the io's steps. A command is due when one of the env's steps ends within that time.

    Args:
        ratio: The env's steps in one of the io's.
        max_move: The most that a target may change from one command to the next: one number, or by joint.
    """

    _STATE = ("_steps", "_commands", "_unsent", "_last_action", "_last_command", "_first_state")

    def __init__(self, coding: ActionCoding, ratio: float, max_move: Any) -> None:
        self._meaning = meaning = _meaning_of(coding)
        self._ratio = Fraction(ratio).limit_denominator(1000)
        self._is_same_rate = self._ratio == 1
        self._rates = meaning.of_kind("move", "velocity")
        self._smooth = meaning.of_kind("target") & ~meaning.grippers & ~coding.layout.whole
        is_unknown = meaning.of_kind(None) & ~meaning.grippers & ~coding.layout.whole
        self.can_hold = not is_unknown.any()  # a move that is given again, as if it were a target, goes on moving
        if not self._is_same_rate and is_unknown.any():
            raise ConfigError(
                f"env_fps interpolates targets and divides moves, but the recording does not tell which of these "
                f"{listed(np.compress(is_unknown, meaning.names))} are. Say it in a robot profile, and fit the io again"
            )
        self._limits = None if max_move is None else _move_limits(max_move, meaning, self._smooth | is_unknown)
        self.reset(None)

    def reset(self, state: np.ndarray | None) -> None:
        """Begin an episode. The first targets start from their positions in `state`, if it is known."""
        self._steps = self._commands = 0
        self._unsent: list[np.ndarray] = []  # the parts of earlier actions that fall within the coming command
        self._last_action: Any = None
        self._last_command: Any = None
        self._first_state = state

    def commands(self, action: np.ndarray) -> list[np.ndarray]:
        """The commands for the next action. There may be none, where the env is slower than the io."""
        if self._limits is None and self._is_same_rate:
            return [action]
        if self._last_action is None:
            self._last_action = self._last_command = self._placed(action, self._first_state)
        commands = [action] if self._is_same_rate else self._at_env_rate(action)
        self._last_action = np.array(action)
        return commands if self._limits is None else [self._limited(command, self._limits) for command in commands]

    def held(self, action: np.ndarray) -> np.ndarray:
        """The action that stays where this one leads: the same targets, and no move or velocity."""
        if not self._rates.any():
            return action
        return np.where(self._meaning.of_kind("velocity"), 0, self._meaning.divided(action, np.inf))

    def at_rest(self, state: np.ndarray | None) -> np.ndarray:
        """The action that stays at `state`, as far as that is known. It makes no move, and its other numbers are 0."""
        return self.held(self._placed(np.zeros(len(self._meaning)), state))

    def _placed(self, action: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        """The action with its targets at their positions in the state."""
        placed = np.array(action, float)
        for joint, column in enumerate(self._meaning.positions):
            if column is not None and state is not None and column < state.size:
                placed[joint] = state.flat[column]
        return placed

    def _at_env_rate(self, action: np.ndarray) -> list[np.ndarray]:
        meaning, commands = self._meaning, []
        begin = time = Fraction(self._steps)  # times count the io's steps
        self._steps += 1
        while (due := (self._commands + 1) / self._ratio) <= self._steps:
            rates = meaning.combined(np.stack([*self._unsent, meaning.divided(action, float(1 / (due - time)))]))
            targets = meaning.interpolate(self._last_action, action, float(due - begin))
            commands.append(np.where(self._rates, rates, np.where(self._smooth, targets, action)))
            self._commands, self._unsent, time = self._commands + 1, [], due
        if time < self._steps:
            self._unsent.append(meaning.divided(np.array(action), float(1 / (self._steps - time))))
        return commands

    def _limited(self, command: np.ndarray, limits: np.ndarray) -> np.ndarray:
        meaning, last = self._meaning, self._last_command
        change = meaning.difference(command, last)
        is_over = np.abs(change) > limits
        stepped = meaning.in_range(last + change.clip(-limits, limits))
        limited = np.where(is_over, stepped, command)
        for rotation in meaning.rotations:
            own = list(rotation.columns)
            if is_over[own].any():  # its columns are taken together: the command may spell it another way
                limited[own] = stepped[own] if rotation.is_euler else self._turned(command, own, limits[own])
        self._last_command = limited
        return limited

    def _turned(self, command: np.ndarray, own: list[int], limits: np.ndarray) -> np.ndarray:
        """A rotation's columns, as far along the arc to the command as their limits allow."""
        meaning, last, turned, part = self._meaning, self._last_command, command, 1.0
        for _ in range(_MOST_SHORTENINGS):  # the columns do not change in proportion to the arc
            excess = (np.abs(meaning.difference(turned, last)[own]) / limits).max()
            if excess <= 1:
                break
            part *= 0.99 / excess
            turned = meaning.interpolate(last, command, part)
        return turned[own]


def _meaning_of(coding: ActionCoding) -> Quantities:
    """What the flat actions' columns mean. Where that is not known, they are plain numbers."""
    return coding.quantities or Quantities.plain(coding.layout.labels)


def _move_limits(max_move: Any, meaning: Quantities, usual: np.ndarray) -> np.ndarray:
    """A limit for each joint. One number holds for the `usual` ones, so that a gripper may still jump."""
    is_rate = meaning.of_kind("move", "velocity", "class")
    if not np.iterable(max_move) or isinstance(max_move, str):
        if not usual.any():
            raise ConfigError("max_move limits how fast targets change, and the io's actions hold none")
        return np.where(usual, positive_number("max_move", max_move), np.inf)
    if not isinstance(max_move, Mapping):
        if len(max_move := list(max_move)) != len(meaning):
            raise ConfigError(f"max_move must be one number, a dict by joint, or a list of {len(meaning)} numbers")
        max_move = dict(compress(zip(meaning.names, max_move, strict=True), ~is_rate))
    limits = np.full(len(meaning), np.inf)
    for name, most in max_move.items():
        if name not in meaning.names:
            raise ConfigError(f"max_move: {unknown('joint', name, meaning.names)}")
        if is_rate[column := meaning.names.index(name)]:
            raise ConfigError(f"max_move limits how fast targets change, and {name} is a {meaning[column].kind}")
        if most is not None and most != np.inf:
            limits[column] = positive_number(f"max_move of {name}", most)
    return limits
