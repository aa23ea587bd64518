"""Episodes that are stored twice."""

import hashlib
from collections.abc import Iterator

from .findings import Finding, episode_name
from .motion import Motion


class Duplicates:
    """Remembers a digest of each episode."""

    def __init__(self) -> None:
        self._first: dict[bytes, str] = {}

    def findings(self, motion: Motion) -> Iterator[Finding]:
        # Real numbers that vary never agree by chance. Buttons and constants do, unless the state agrees too.
        is_telling = motion.is_continuous and bool(motion.action.ranges.any())
        if is_telling or (motion.state and motion.state.ranges.any()):
            columns = [motion.action] if is_telling else motion.columns
            digest = hashlib.sha256(b"".join(column.values.tobytes() for column in columns)).digest()
            if (first := self._first.setdefault(digest, motion.id)) != motion.id:
                message = f"it has the same actions as {episode_name(first)}"
                yield Finding("duplicate_episode", message, motion.id, original=first)
