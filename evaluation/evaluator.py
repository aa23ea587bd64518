"""Evaluation at intervals during training."""

import inspect
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from ..episodes import Dataset
from ..samples.mixture import Mixture
from ..support.arguments import flag, one_of, real_number, whole_number
from ..support.errors import ConfigError
from .closed_loop.evaluate import ClosedLoop, closed_loop, options_from
from .closed_loop.result import Result
from .closed_loop.vector_envs import VectorEnvLoop
from .journal import logger
from .open_loop.evaluate import checked_metrics, evaluate_open_loop
from .open_loop.mixture import MixtureReport
from .open_loop.report import Metric, OpenLoopReport, name_of
from .policies.driver import as_policy

_AnyResult = Result | OpenLoopReport | MixtureReport
Better = Callable[[float, float], bool]

# The first of each is the default.
_CLOSED_LOOP: dict[str, Better] = dict.fromkeys(
    ("mean", "iqm", "min", "success_rate", "any_success_rate", "human_normalized"), operator.gt
)
_OPEN_LOOP: dict[str, Better] = {
    "mae": operator.lt,
    "mse": operator.lt,
    "gain": operator.gt,
    "token_accuracy": operator.gt,
}
_MIXTURE: dict[str, Better] = dict.fromkeys(("gain", "token_accuracy"), operator.gt)


class Evaluator:
    """Evaluates a policy every so many iterations, always on the same episodes, and keeps the best result.

    Its envs stay open from one call to the next, until `close` or the end of a `with` block.

    Args:
        target: A `Dataset` or a mixture, for `evaluate_open_loop`; else a config, an env function or a vector
            env, for `evaluate`. A vector env is never closed.
        every: Iterations from one evaluation to the next.
        stop_value: `should_stop` turns true once `metric` is at least this good, but never at iteration 0.
        metric: The name of the result's figure to judge by, by default "mean", "mae" or a mixture's "gain"; or
            for a dataset a `Metric`.
        keep_envs: False builds new envs for each evaluation. Envs that normalise observations always are.
        options: The other arguments of the evaluation, such as `io`. `videos` and `record` get a subfolder for each
            iteration.
    """

    def __init__(
        self,
        target: Any,
        every: int = 1000,
        stop_value: float | None = None,
        metric: str | Metric | None = None,
        *,
        keep_envs: bool = True,
        **options: Any,
    ) -> None:
        is_open = isinstance(target, Dataset | Mixture)
        self._better: Better
        if "output" in options:
            raise ConfigError("output= would give every evaluation the first one's episodes; save each result instead")
        if isinstance(target, Dataset) and isinstance(metric, Metric):
            others = [other for other in checked_metrics(options.get("metrics", ())) if other != metric]
            options["metrics"] = [*others, metric]
            self._name, self._better = name_of(metric), metric.better
            self._read = lambda result: result.metrics[name_of(metric)]
        else:
            figures = _MIXTURE if isinstance(target, Mixture) else _OPEN_LOOP if is_open else _CLOSED_LOOP
            self._name = one_of("metric", metric or next(iter(figures)), figures)
            self._better, self._read = figures[self._name], operator.attrgetter(self._name)
        # They are read at every evaluation, and a generator would be empty at the second.
        options = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
        if is_open:
            inspect.signature(evaluate_open_loop).bind(None, target, **options)  # a misspelt option shows now
        self._target, self._options, self._keeps_envs = target, options, flag("keep_envs", keep_envs)
        self._loop: ClosedLoop | VectorEnvLoop | None = None
        self.every = whole_number("every", every)
        is_endless = stop_value in (None, math.inf, -math.inf)
        self.stop_value = stop_value if is_endless else real_number("stop_value", stop_value)
        self.last_iteration: int | None = None
        self.best: _AnyResult | None = None
        self.best_value: float | None = None
        self.best_iteration: int | None = None
        self.improved = False
        self.should_stop = False

    def due(self, iteration: int) -> bool:
        """Whether a call at `iteration` would evaluate."""
        return self.last_iteration is None or iteration - self.last_iteration >= self.every

    def __call__(self, policy: Any, iteration: int) -> _AnyResult | None:
        """The result if an evaluation is due, else None. `improved` then says whether this call found a new best."""
        self.improved, iteration = False, whole_number("iteration", iteration, least=-1)
        if not self.due(iteration):
            return None
        if isinstance(self._target, Dataset | Mixture):
            result: _AnyResult = evaluate_open_loop(policy, self._target, **self._options)
        else:
            result = self._play(policy, iteration)
        value = self._read(result)
        if value is None:
            raise ConfigError(f"this evaluation has no {self._name}; choose another metric=")
        self.last_iteration = iteration
        failures = _omitted(result)  # failing must not pass for getting better
        if not math.isnan(value):
            if self.best is None or self.best_value is None or failures < _omitted(self.best):
                self.improved = True
            else:
                self.improved = failures == _omitted(self.best) and bool(self._better(value, self.best_value))
            if iteration > 0 and not failures and self.stop_value is not None:
                self.should_stop |= not self._better(self.stop_value, value)
        if self.improved:
            self.best, self.best_value, self.best_iteration = result, value, iteration
        self._log(iteration, value)
        return result

    def close(self) -> None:
        """Close the envs. A later call builds new ones."""
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()

    def __enter__(self) -> "Evaluator":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        if "_loop" in vars(self):
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loop": None}

    def _play(self, policy: Any, iteration: int) -> Result:
        loop = self._loop = self._loop or closed_loop(options_from(self._target, self._options))
        try:
            return loop.run(as_policy(policy), f"iteration-{iteration}")
        finally:
            if loop.holds_statistics or not self._keeps_envs:
                self.close()

    def _log(self, iteration: int, value: float) -> None:
        if self.improved:
            standing = "the best so far"
        else:
            standing = "no best yet" if self.best is None else f"best {self.best_value:.6g} at {self.best_iteration}"
        stop = f"; stop_value {self.stop_value:g} is reached" if self.should_stop else ""
        logger.info("iteration %d: %s %.6g (%s)%s", iteration, self._name, value, standing, stop)


def _omitted(result: _AnyResult) -> float:
    """The share that the metric does not judge: predictions that failed, or episodes without one valid output."""
    if not isinstance(result, Result):
        return result.failure_rate
    return sum(episode.failed_steps == episode.length for episode in result.episodes) / len(result.episodes)
