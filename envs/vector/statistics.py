"""The envs' own episode statistics, under other libraries' wrappers that write `info["episode"]` too."""

import inspect
from typing import Any

import gymnasium
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from ...wrappers.episode_statistics import EpisodeStatistics
from ...wrappers.parts.layers import layers


def leave_room_for_statistics(info: dict[str, Any]) -> dict[str, Any]:
    """Move a batched `info["episode"]` to `info["game"]` if Gymnasium's vector wrapper is about to write its own."""
    if "episode" in info and _is_called_by_statistics_wrapper():
        info["game"], info["_game"] = info.pop("episode"), info.pop("_episode")
    return info


def _is_called_by_statistics_wrapper() -> bool:
    """That wrapper raises if its key is taken, and only the call stack tells an env that it is wrapped."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code is RecordEpisodeStatistics.step.__code__ and frame.f_locals["self"]._stats_key == "episode":
            return True
    return False


def reports_games(env: gymnasium.Env) -> bool:
    """Whether the env itself gives the true score of each whole game."""
    return any(
        isinstance(layer, EpisodeStatistics | gymnasium.wrappers.RecordEpisodeStatistics) for layer in layers(env)
    )


class GameInfo(dict[str, Any]):
    """An info whose "episode" stays the env's own.

    Stable-Baselines3's `VecMonitor` copies the info at each `done`, a lost life too, and sets "episode" to the sum of
    the clipped rewards. Here that adds only the entries that the env lacks, and only at the end of a game.
    """

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "episode":
            super().__setitem__(key, value)
        elif key in self:
            super().__setitem__(key, value | self[key])

    def copy(self) -> "GameInfo":
        return GameInfo(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return GameInfo, (dict(self),)
