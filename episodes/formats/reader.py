"""What a format's reader is asked, and what it answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from gymnasium import Space

from ...actions.quantities import Quantities
from ...configs.robot import Divisor, RobotProfile
from ...support.errors import DatasetError
from ..files import FileTree, worded
from ..schema.roles import ColumnKeys
from ..schema.scan import Scan

MAX_EPISODES = 5_000_000  # for formats whose metadata counts episodes before any is seen
ALL_FACTS = 2**31  # for `Scan.facts_used`
COLOUR_ORDER = "colour order: "  # starts an assumption that `swap_red_blue` overrules
MIRRORING = "mirroring: "  # starts one that `mirror` overrules
_PASSING_ERRORS = (OSError, MemoryError, RuntimeError)

Result = TypeVar("Result")


class Part(NamedTuple):
    """Episodes that are scanned together, and again whenever one of `files` changes."""

    name: str
    ids: Sequence[str]
    files: Sequence[str]
    split: str | None = None


@dataclass(frozen=True)
class Damage:
    """An episode that cannot be read, and why."""

    id: str
    reason: str
    step: int | None = None  # the one at fault, where that is known
    is_lasting: bool = field(default=False, repr=False, compare=False)  # if it follows from the bytes, and is cached


class StepError(ValueError):
    """Something is wrong with one `step` of an episode."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step


class DamageError(DatasetError):
    """A DatasetError about certain episodes, listed in `damage`."""

    def __init__(self, message: str, damage: Sequence[Damage] = ()) -> None:
        super().__init__(message)
        self.damage = list(damage)


def attempt(episode_id: str, where: str, work: Callable[..., Result], *arguments: Any) -> Result | Damage:
    """The result of `work` on one episode, or the damage that stopped it."""
    try:
        return work(*arguments)
    except Exception as error:
        return damage_from(episode_id, worded(where, error))


@contextmanager
def unfailing(readers: Iterable["Reader"]) -> Iterator[None]:
    """`Storage.unfailing`, for work that takes a DatasetError for damage."""
    with ExitStack() as stack:
        for storage in {reader.tree.storage for reader in readers}:
            stack.enter_context(storage.unfailing())
        yield


def damage_from(episode_id: str, error: DatasetError) -> Damage:
    """An error as damage. It is lasting unless the system may have had a part in it, as with a failed read."""
    causes: list[BaseException] = [error]
    while (earlier := causes[-1].__cause__ or causes[-1].__context__) and earlier not in causes:
        causes.append(earlier)
    step = next((cause.step for cause in causes if isinstance(cause, StepError)), None)
    return Damage(episode_id, str(error), step, not any(isinstance(cause, _PASSING_ERRORS) for cause in causes))


class StreamOptions(NamedTuple):
    """What the user asks of a recording of time-stamped streams."""

    fps: float | None = None  # the rate of the steps
    topics: Mapping[str, list[str]] = {}  # a robot profile's
    joints: Sequence[str] = ()  # likewise


class Reader:
    """A format. Building one must be cheap, since it happens at every opening; scans are cached."""

    name: ClassVar[str]
    scans_in_workers: ClassVar[bool] = False  # whether a pickled copy scans the same elsewhere; not inherited
    is_last_resort: ClassVar[bool] = False  # whether its files are taken for strays beside any other recording
    has_streams: ClassVar[bool] = False  # whether it aligns time-stamped streams, and so is given `options`

    options = StreamOptions()  # set once the reader is built
    usual_fps: float | None = None  # for a format that stores no rate
    guesses_joint_names = False  # whether they are only the usual ones of the format
    usual_robot: str | None = None  # a profile that applies unasked
    fps: float | None = None
    default_split: str | None = "train"  # opened where no split is named, if there is such a split
    action_space: Space | None = None  # where the recording declares one
    metadata_files: Sequence[str] = ()  # a change to one of these outdates every scan
    notes: Sequence[str] = ()
    assumed: Sequence[str] = ()  # what the files cannot tell, for all episodes
    subsets: Mapping[str, Sequence[str]] = {}  # further splits, which may overlap, as lists of ids
    unrecorded_cameras: Sequence[str] = ()  # declared, but without even a folder

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        self.tree = tree
        self.keys = keys

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        """The folders ("" or ending in a slash) that each hold one recording in this format."""
        raise NotImplementedError

    @classmethod
    def claims(cls, folder: str, file: str) -> bool:
        """Whether a file belongs to the recording found in `folder`, and so to no other."""
        return file.startswith(folder)

    def parts(self) -> list[Part]:
        """The recording's parts, in order."""
        raise NotImplementedError

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        """Each of a part's episodes, in order. An exception stands for damage to all that are not yet given."""
        raise NotImplementedError

    def companions(self, name: str) -> list[str]:
        """Other files, present or not, that the scan of the file `name` reads."""
        return []

    def split_of(self, part: Part, episode_id: str) -> str | None:
        """The split that an episode is stored under."""
        return part.split

    def basis(self, part: Part) -> str:
        """What a part's scan takes from the metadata. Unlike `metadata_files`, it lets the other parts' scans stay."""
        return ""

    def shared_facts(self) -> Sequence[str]:
        """A table that grows with the recording, such as its tasks.

        A cached scan is valid until one of the rows that it read changes.
        """
        return ()

    def where(self, part: Part, episode_id: str) -> str:
        """An episode's file and id, for a message."""
        path = self.tree.path(part.name)
        return path if episode_id == part.name else f"{path}, episode {episode_id}"

    def declared_groups(self, column: str) -> Mapping[str, Mapping[str, Any]]:
        """What the metadata says of each group of the "action" or the "state", in the terms of GR00T's."""
        return {}

    def sensor_joints(self) -> dict[str, list[str]]:
        """The names that the metadata gives the values of each sensor."""
        return {}

    def for_chosen_columns(self, robot: RobotProfile, action_names: list[str], state_names: list[str]) -> RobotProfile:
        """The profile for these columns. Only the `usual_robot` is known to be about certain stored ones."""
        return robot

    def exported_quantities(self, column: str) -> Quantities | None:
        """What the "action" or the "state" meant when gymreel exported it."""
        return None

    def exported_divisors(self) -> list[Divisor]:
        """Those that the stored numbers went through before gymreel exported them."""
        return []

    def declared_bounds(self, column: str) -> np.ndarray | None:
        """(low, high) of "action" or "state" as the metadata has them, for a recording that is only partly here."""
        return None


class FilePerEpisode(Reader):
    """A format in which each file with one of `suffixes` is an episode."""

    suffixes: ClassVar[tuple[str, ...]]

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        return [""] if any(cls.claims("", name) for name in tree.files) else []

    @classmethod
    def claims(cls, folder: str, file: str) -> bool:
        return file.lower().endswith(cls.suffixes)

    def parts(self) -> list[Part]:
        return [Part(name, (name,), (name, *self.companions(name))) for name in self.tree.with_suffix(*self.suffixes)]

    def scan(self, part: Part) -> Iterator[Scan]:
        yield self.scan_file(part.name, self.tree.path(part.name))

    def scan_file(self, name: str, path: str) -> Scan:
        """The episode in one file. `name`, its relative path, is its id."""
        raise NotImplementedError
