"""The order in which a replay env plays its episodes, and the wording of their instructions."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from ...episodes.episode import Episode


class Playlist:
    """Endless passes over some episodes. Looking ahead changes nothing, so decoding may run past an episode's end."""

    def __init__(self, positions: Sequence[int], shuffle_seed: int | None) -> None:
        self._positions = np.asarray(positions)
        self._seed = shuffle_seed
        self._played = 0
        self._order = (-1, self._positions)

    def take(self) -> int:
        """The next episode's position in the dataset."""
        self._played += 1
        return self._at(self._played - 1)

    def coming(self) -> Iterator[int]:
        """What `take` will give from now on."""
        return map(self._at, count(self._played))

    def _at(self, turn: int) -> int:
        lap, place = divmod(turn, len(self._positions))
        if self._seed is not None and self._order[0] != lap:
            self._order = lap, np.random.default_rng([self._seed, lap]).permutation(self._positions)
        return int(self._order[1][place])


def draw_wording(episode: Episode, random: np.random.Generator) -> tuple[int, str]:
    """One of the episode's wordings, each kind equally likely, and its number among them all."""
    groups = [group for group in episode.wordings if group]
    kind = random.integers(len(groups))
    choice = int(random.integers(len(groups[kind])))
    return sum(map(len, groups[:kind])) + choice, groups[kind][choice]
