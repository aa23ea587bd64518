"""The order in which wrappers belong, and the place of a new one in a list."""

from collections.abc import Sequence

# Innermost first. Gymnasium's wrappers that are not named here, and users' own, have no set place.
ORDER = (
    "RecordVideo",
    "AddRenderObservation",
    "StickyActions",
    "NoopReset",
    "FrameSkip",
    "EpisodeStatistics",
    "RecordEpisodeStatistics",
    "RecordEpisodes",
    "EpisodicLife",
    "FireReset",
    "ClipAction",
    "WarpFrame",
    "ChannelFirst",
    "ScaleFrame",
    "NormalizeObservation",
    "ClipObservation",
    "NormalizeReward",
    "ClipReward",
    "FrameStack",
    "TokenizedActions",
    "ActionChunks",
    "PolicyView",
    "JpegCompression",
    "LosslessCompression",
    "TimeLimit",
    "LegalActions",
)
_RANKS = {name: rank for rank, name in enumerate(ORDER)}


def place_of(name: str | None, others: Sequence[str | None]) -> int:
    """The outermost index at which `name` is on the wrong side of the fewest `others`, which may be in any order."""
    if name not in _RANKS:
        return len(others)
    rank = _RANKS[name]
    ranks = [_RANKS.get(other or "", rank) for other in others]

    def misplaced(index: int) -> int:
        return sum(inner > rank for inner in ranks[:index]) + sum(outer < rank for outer in ranks[index:])

    return min(reversed(range(len(others) + 1)), key=misplaced)
