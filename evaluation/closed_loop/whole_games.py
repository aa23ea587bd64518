"""Whole games and their true scores, whatever training wrappers an env has.

The task is the env as it was registered, and its rewards are the score. The wrappers above it say when an episode ends,
except that a lost life is no end.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import load_env_creator

from ...envs.atari import DeferScreens
from ...support.success import success_in
from ...wrappers.coded_actions import ActionPlayer, StepListener
from ...wrappers.parts.base import Info, Reset, Step
from ...wrappers.parts.layers import layers

# `gymnasium.make` adds these or not, as its caller asks. They pass rewards on as they are.
_OPTIONAL = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit, wrappers.RenderCollection)

# Other libraries' wrappers that would cut a game short, or carry something from one episode into the next.
_EVALUATION_SETTINGS = {
    "terminal_on_life_loss": False,  # Gymnasium's AtariPreprocessing
    "was_real_done": True,  # EpisodicLifeEnv of SB3, CleanRL and DI-engine: else even a seeded reset continues a game
    "_update_running_mean": False,  # Gymnasium's NormalizeObservation
}


class Tally:
    """What an env has done in the episode under way. `succeeded` is None until an info speaks of success."""

    def __init__(self) -> None:
        self.resets = self.endings = 0
        self.last_ending_terminated = False
        self.on_reset(None, {})
        self.start_episode()

    def start_episode(self) -> None:
        """Keep only what happened since the env's last reset, such as a wrapper's opening no-ops."""
        self.score, self.steps = self.score_since_reset, self.steps_since_reset
        self.succeeded: bool | None = None

    def on_reset(self, observation: Any, info: Info) -> None:
        self.resets += 1
        self.score_since_reset, self.steps_since_reset = 0.0, 0
        self.terminated = self.truncated = False

    def on_step(self, action: Any, step: Step) -> None:
        _, reward, self.terminated, self.truncated, info = step
        reward = float(reward)
        self.score += reward
        self.score_since_reset += reward
        self.steps += 1
        self.steps_since_reset += 1
        if self.terminated or self.truncated:
            self.endings += 1
            self.last_ending_terminated = bool(self.terminated)
        if info:
            self.succeeded = either(self.succeeded, success_in(info))


class WholeGames(gymnasium.Wrapper):
    """Plays on after a lost life, and keeps the `tally` of the task.

    When a wrapper terminates and the task has not, the env is reset without a seed, as in training.
    After a lost life that continues the game. If it starts a new one, the wrapper's end was a real end.
    """

    def __init__(self, env: gymnasium.Env, registered_wrappers: int) -> None:
        super().__init__(env)
        self.tally = Tally()
        self.listeners: list[StepListener] = []
        self._undo = ExitStack()
        self._undo.enter_context(listening(self, _task(env, registered_wrappers), self.tally))
        self._settings = [
            (wrapper, name, value)
            for wrapper in layers(env)[:-1]
            for name, value in _EVALUATION_SETTINGS.items()
            if hasattr(wrapper, name)
        ]
        for wrapper, name, _ in self._settings:
            self._undo.callback(setattr, wrapper, name, getattr(wrapper, name))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        for setting in self._settings:
            setattr(*setting)
        resets = self.tally.resets
        start = self._reset(seed=seed, options=options)
        if self.tally.resets == resets:
            raise RuntimeError(f"a seeded reset of {self.env} did not start a new game; a wrapper holds it back")
        self.tally.start_episode()
        return start

    def step(self, action: Any) -> Step:
        tally = self.tally
        endings = tally.endings
        observation, reward, terminated, truncated, info = step = self.env.step(action)
        for listener in self.listeners:
            listener.on_step(action, step)
        if not terminated:
            return step
        if tally.endings > endings or tally.terminated or tally.truncated:  # the task's own end
            terminated = tally.last_ending_terminated
        elif truncated:
            terminated = False
        else:
            return self._after_a_lost_life(observation, reward, info)
        return observation, reward, terminated, not terminated, info

    def close(self) -> None:
        self._undo.close()
        super().close()

    def _reset(self, **arguments: Any) -> Reset:
        start = self.env.reset(**arguments)
        for listener in self.listeners:
            listener.on_reset(*start)
        return start

    def _after_a_lost_life(self, observation: Any, reward: Any, info: Info) -> Step:
        tally = self.tally
        resets, endings, steps, succeeded = tally.resets, tally.endings, tally.steps, tally.succeeded
        continued, _ = self._reset()
        if tally.resets == resets:
            return continued, reward, bool(tally.terminated), bool(tally.truncated and not tally.terminated), info
        # A new game has begun, and its opening steps are no part of this episode.
        tally.score -= tally.score_since_reset
        tally.steps -= tally.steps_since_reset
        tally.succeeded = succeeded
        met_the_end = tally.steps > steps  # the reset tried to continue the game
        terminated = not met_the_end or (tally.endings > endings and tally.last_ending_terminated)
        return observation, reward, terminated, not terminated, info


@contextmanager
def listening(top: gymnasium.Env, layer: gymnasium.Env, listener: StepListener) -> Iterator[None]:
    """Tell `listener` of the resets and steps of `layer`, which lies beneath `top`.

    Our own wrappers have `listeners` for this. Gymnasium has no way to see the reward beneath any other wrapper, so
    there the layer's two methods are shadowed until the block ends. No wrapper ever gets another `env`.
    """
    above = layers(top)[: layers(top).index(layer)]
    nearest = next(wrapper for wrapper in reversed(above) if not isinstance(wrapper, _OPTIONAL))
    with ExitStack() as undo:
        if isinstance(nearest, WholeGames | ActionPlayer):
            nearest.listeners.append(listener)
            undo.callback(nearest.listeners.remove, listener)
        else:
            undo.enter_context(shadowing(layer, listener))
        yield


@contextmanager
def shadowing(env: Any, listener: StepListener) -> Iterator[None]:
    """Shadow `reset` and `step` of this one env or vector env, so that they report to `listener`, for a while."""
    reporter = _Reporter(env, listener)
    with ExitStack() as undo:
        for name in ("reset", "step"):
            if name in vars(env):
                undo.callback(setattr, env, name, vars(env)[name])
            else:
                undo.callback(delattr, env, name)
            setattr(env, name, getattr(reporter, name))
        yield


class _Reporter:
    def __init__(self, env: gymnasium.Env, listener: StepListener) -> None:
        self._reset, self._step, self._listener = env.reset, env.step, listener
        self._is_stepping = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        start = self._reset(seed=seed, options=options)
        self._listener.on_reset(*start)
        return start

    def step(self, action: Any) -> Step:
        if self._is_stepping:  # the env calls itself, as for an opponent's move
            return self._step(action)
        self._is_stepping = True
        try:
            step = self._step(action)
        finally:
            self._is_stepping = False
        self._listener.on_step(action, step)
        return step


def either(earlier: bool | None, later: bool | None) -> bool | None:
    """Whether one of two reports was a success, or None if neither said."""
    return earlier if later is None else bool(earlier) or later


def count_registered_wrappers(env: gymnasium.Env) -> int:
    """How many of `env`'s wrappers come with its id. Only an id that may have some is built, and never stepped."""
    made, own = env.unwrapped.spec, _wrappers(env)
    spec = made and gymnasium.registry.get(made.id)
    if made is None or spec is None or not own or spec.namespace == "gymreel":  # our presets are training stacks
        return 0
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if creator is type(env.unwrapped) and not spec.additional_wrappers:
        return 0
    with closing(gymnasium.make(spec, **made.kwargs)) as registered:
        kinds = [type(wrapper).__qualname__ for wrapper in _wrappers(registered)]
    return len(kinds) if kinds == [type(wrapper).__qualname__ for wrapper in own[: len(kinds)]] else 0


def _task(env: gymnasium.Env, registered_wrappers: int) -> gymnasium.Env:
    """The layer of `env` whose rewards count."""
    if registered_wrappers:
        return _wrappers(env)[registered_wrappers - 1]
    # DeferScreens steps the emulator itself, so nothing beneath it sees a step.
    return next((layer for layer in layers(env) if isinstance(layer, DeferScreens)), env.unwrapped)


def _wrappers(env: gymnasium.Env) -> Sequence[gymnasium.Env]:
    """From the inside out."""
    return [layer for layer in layers(env)[-2::-1] if not isinstance(layer, _OPTIONAL)]
