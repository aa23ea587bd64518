"""ROS 1 and ROS 2 bags. A bag is an episode, and a topic is a stream of the alignment."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import yaml

from ...support.errors import DatasetError, listed, option, unknown
from ...support.lazy import lazy_property
from ..containers import bags
from ..containers.bags import Topic, read_messages
from ..containers.ros_messages import (
    CAMERA_TYPES,
    STAMP_BYTES,
    BagTrack,
    UnknownEncodingError,
    decode,
    leading_stamps,
)
from ..files import File, FileTree, content_version, natural_order, reading
from ..schema.scan import Scan, instruction_names
from ..schema.streams import RATE_OF, Stream, align_streams, message_rate
from .reader import Damage, Part, Reader, damage_from
from .ros_columns import TopicColumns, topic_label

_METADATA = "metadata.yaml"
_ROS1_SPLIT = re.compile(r"(.*)\d{4}(?:-\d\d){5}_(\d+)\.bag(?:\.active)?", re.IGNORECASE)  # as rosbag names them
_BATCH_BYTES = 1 << 20
_BAGS_ASKED = 20
_START_NS = 200_000_000  # within which each of a topic's publishers has usually sent its joints
_MOST_SPLIT_NS = 2_000_000_000  # between the files of a split bag
_CAMERA_WORDS = re.compile(r"image(_raw|_rect|_color)*|images|compressed(Depth)?|color|rgb|observations?")


class TopicSummary(NamedTuple):
    name: str
    type: str
    messages: int
    hz: float | None
    numbers: int | None  # in its first message; None for a camera, and where it cannot be read


class NoActionError(DatasetError):
    """Sound bags, for which nobody has said which topic is the action."""

    def __init__(self, message: str, reader: "Rosbag | None" = None) -> None:
        super().__init__(message)
        self.reader = reader


class Rosbag(Reader):
    name = "rosbag"
    has_streams = True
    is_last_resort = True

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        return [""] if tree.with_suffix(*bags.SUFFIXES) else []

    @classmethod
    def claims(cls, folder: str, file: str) -> bool:
        return file.lower().endswith(bags.SUFFIXES)

    def parts(self) -> list[Part]:
        if not self._keys["action"] and self._first_topics:
            raise NoActionError(
                f"{self.tree.root}: name the action's topic, or several to join, with {option('action_key')}; "
                f"'gymreel inspect' suggests some. Topics: {listed(self._first_topics)}",
                self,
            )
        return self._bags

    def basis(self, part: Part) -> str:
        first, joints = self._first_bag
        rate = (
            [content_version(self.tree.fingerprint(name)) for name in first.files]
            if first and not self.options.fps
            else None
        )
        return repr((self._keys, joints, rate))

    def where(self, part: Part, episode_id: str) -> str:
        return self.tree.path(part.name).removesuffix("/.")

    def scan(self, part: Part) -> Iterator[Scan | Damage]:
        try:
            with reading(self.where(part, part.name)):
                first = None if self.options.fps else self._first_scan
                if first and first.id == part.ids[0]:
                    yield first
                else:
                    scan = self._scan(part, first.fps if first else self.options.fps)
                    scan.assumed += [note for note in first.assumed if note.startswith(RATE_OF)] if first else []
                    yield scan
        except DatasetError as error:
            yield damage_from(part.ids[0], error)

    def _scan(self, part: Part, fps: float | None) -> Scan:
        files, keys = self._files(part), self._keys
        contents = _Contents([key for role in keys.values() for key in role], self.options.topics.get("cameras"))
        for number, file in enumerate(files):
            with reading(file):
                contents.read(number, file)
        if not keys["action"]:  # no bag has a topic, or `parts` would have asked for the action
            raise ValueError("the bag has no messages")
        numbers = {key: contents.numbers(key) for role in keys.values() for key in role}
        latched = {_key(name) for name in self.options.topics.get("latched", ())}
        streams, names = {}, {}
        for key, found in numbers.items():
            names[key] = found.names_in_order(self._first_bag[1].get(key, []))
            streams[key] = found.streams(names[key], not latched.isdisjoint([key, found.topic.name]), contents.end)
        cameras, left_out = contents.cameras(files)
        action, state, sensors, labels = ([s for key in role for s in streams[key]] for role in keys.values())
        scan = align_streams(part.ids[0], action, state, [*sensors, *cameras], labels, fps)

        def in_order(values: Any, role: str) -> tuple[np.ndarray, list[str]]:
            prefixes = _prefixes({key: names[key] for key in keys[role]})
            stored = [prefixes[key] + name for key in keys[role] for s in streams[key] for name in s.columns or ()]
            order = [prefixes[key] + name for key in keys[role] for name in names[key]]
            if len(joints := self.options.joints) == len(order):  # the profile's names replace these, place by place
                others = iter([name for name in order if name not in joints])
                order = [name if name in order else next(others) for name in joints]
            return values[:, [stored.index(name) for name in order]], order

        scan.actions, scan.action_names = in_order(scan.actions, "action")
        if state:
            scan.observations["state"], scan.state_names = in_order(scan.observations["state"], "state")
        if not (self.keys.action or self.options.topics.get("action")):
            scan.assumed.append(f"the topic {keys['action'][0]} is the action, as its name says")
        scan.left_out, scan.instruction = left_out, contents.instruction
        return scan

    def topics(self) -> tuple[str, list[TopicSummary]]:
        """The id of the first sound bag, and its topics."""
        for part in self._bags[:_BAGS_ASKED]:
            with suppress(DatasetError), reading(part.name):
                if summaries := _summaries(self._files(part)):
                    return part.ids[0], summaries
        return "", []

    @lazy_property
    def _bags(self) -> list[Part]:
        """A ROS 2 bag is a folder, and the files of a split ROS 1 bag count on from one another."""
        groups: dict[str, list[str]] = defaultdict(list)
        name, last = "", None
        is_bag_folder = cache(self._is_bag_folder)
        for file in self.tree.with_suffix(*bags.SUFFIXES):
            if file.endswith(".orig.bag") and file.removesuffix("orig.bag") + "bag" in self.tree:
                continue  # the backup that `rosbag reindex` and `rosbag compress` leave
            folder, slash, base = file.rpartition("/")
            split = _ROS1_SPLIT.fullmatch(file)
            is_unfinished = re.fullmatch(rf"{re.escape(folder.rpartition('/')[2])}_\d+\.db3(\.zstd)?", base)
            if ".bag" not in base.lower()[-11:] and (is_unfinished or is_bag_folder(folder + slash)):
                name = folder or "."
            elif not (split and last and last[0] == split[1] and last[1] < int(split[2])):
                name = file
            last = split and (split[1], int(split[2]))
            groups[name].append(file)
        parts = []
        for name, files in groups.items():
            logs = [f"{file}-wal" for file in files if f"{file}-wal" in self.tree]
            metadata = [] if name in files else [f"{name}/{_METADATA}".removeprefix("./")]
            parts.append(Part(name, (self.tree.name if name == "." else name,), (*files, *logs, *metadata)))
        return parts

    def _is_bag_folder(self, folder: str) -> bool:
        """Beside loose bags, a metadata.yaml may be the lab's own."""
        if folder + _METADATA not in self.tree:
            return False
        file = self.tree.file(folder + _METADATA)
        return not file.size or b"rosbag2" in file.read_ranges([(0, 4096)])[0].replace(b"\0", b"")

    def _files(self, part: Part) -> list[File]:
        """A bag's files, if the recorder finished them and none is missing."""
        *files, last = map(self.tree.file, part.files)
        if any(file.path.endswith("-wal") and file.size for file in (*files, last)):
            raise ValueError("the recording was aborted, and its last messages lie in a -wal file beside the database")
        stored = [file for file in (*files, last) if self.claims("", file.path)]
        if not last.path.endswith(_METADATA):
            return stored
        if not last.size:
            raise ValueError(f"the recording was aborted: it has no {_METADATA}. `ros2 bag reindex` may mend it")
        content = yaml.load(last.read(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        names = [path.rpartition("/")[2] for path in content["rosbag2_bagfile_information"]["relative_file_paths"]]
        present = {file.path.rpartition("/")[2]: file for file in stored}
        if all(name in present for name in names) and names:
            return [present[name] for name in names]
        if len(present) < len(names):
            raise ValueError(f"it lacks {listed(name for name in names if name not in present)}")
        return stored  # they were renamed or unpacked

    @lazy_property
    def _first_topics(self) -> list[str]:
        """The topics of the first sound bag."""
        names: dict[str, None] = {}

        def note(topic: Topic) -> int:
            names[topic.name] = None
            return 1

        for part in self._bags[:_BAGS_ASKED]:
            with suppress(DatasetError), reading(part.name):
                next(
                    (_ for _ in read_messages(self._files(part)[0], note) if {"/action", "/state"} <= set(names)), None
                )
                if names:
                    return sorted(names)
            names.clear()
        return []

    @lazy_property
    def _keys(self) -> dict[str, list[str]]:
        """The topics of each role, each perhaps with a field. Only its very name makes a topic the action unasked."""
        named = {**self.options.topics, **{role: keys for role, keys in self.keys._asdict().items() if keys}}
        if "action" not in named:
            usual = {"action": ("/action", "/actions"), "state": ("/state", "/observation/state")}
            named = {role: [n for n in names if n in self._first_topics][:1] for role, names in usual.items()} | named
        return {role: list(map(_key, named.get(role, ()))) for role in ("action", "state", "sensors", "labels")}

    @lazy_property
    def _first_bag(self) -> tuple[Part | None, dict[str, list[str]]]:
        """The first sound bag, and the joints with which each topic starts there. They set one order for all bags."""
        keys = [key for role in self._keys.values() for key in role]
        for part in self._bags[:_BAGS_ASKED]:
            with suppress(DatasetError), reading(part.name):
                contents = _Contents(keys, cameras=())
                contents.read(0, self._files(part)[0], only_start=True)
                found = {key: contents.numbers(key).columns for key in keys}
                order = dict.fromkeys(name for names in found.values() for name in names)  # the action's comes first
                return part, {key: [name for name in order if name in names] for key, names in found.items()}
        return None, {}

    @lazy_property
    def _first_scan(self) -> Scan | None:
        """Measured rates differ a little from bag to bag, so the first one's is taken for all."""
        with suppress(DatasetError), reading(self.tree.root):
            return self._scan(first, None) if (first := self._first_bag[0]) else None
        return None


def _key(name: str) -> str:
    return "/" + name.strip().strip("/")


def _prefixes(names: dict[str, list[str]]) -> dict[str, str]:
    """Where topics have the same names, as two arms may, each gets the words that tell its topic from the others."""
    counts = Counter(name for each in names.values() for name in each)
    words = {key: re.findall(r"[^\W_]+", key) for key, each in names.items() if any(counts[name] > 1 for name in each)}
    own = {key: [w for w in each if not all(w in other for other in words.values())] for key, each in words.items()}
    short = {key: "_".join(each) for key, each in own.items()}
    if len(set(short.values()) - {""}) < len(short):
        short = {key: topic_label(key) for key in short}
    return {key: f"{short[key]}." if key in short else "" for key in names}


class _Contents:
    """One pass over a bag: the numbers of the chosen topics, and the times and places of the cameras' messages."""

    def __init__(self, keys: Sequence[str], cameras: Sequence[str] | None) -> None:
        self._keys, self._cameras = list(dict.fromkeys(keys)), None if cameras is None else list(map(_key, cameras))
        self._topics: dict[str, Topic] = {}
        self._numbers: dict[str, TopicColumns] = {}
        self._frames: dict[str, tuple[array, list[bytes]]] = defaultdict(lambda: (array("q"), []))
        self.instruction, self.end = "", 0  # when the last message was received

    def read(self, number: int, file: File, only_start: bool = False) -> None:
        batches: dict[str, tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))
        needed, until = {key.partition(".")[0] for key in self._keys}, math.inf
        previous_end = self.end if ".bag" in file.path.lower()[-11:] else 0  # only their names join ROS 1's files
        for topic, received, data, place in read_messages(file, self._wanted):
            self.end = max(self.end, received)
            if previous_end and not topic.is_latched:
                if (pause := received - previous_end) > _MOST_SPLIT_NS:
                    raise ValueError(
                        f"it is named like the next file of a split bag, but begins {pause / 1e9:,.0f} s later. "
                        "A file is missing; or, if it is another episode, rename it"
                    )
                previous_end = 0
            if topic.type in CAMERA_TYPES:
                rows, heads = self._frames[topic.name]
                rows.extend((received, number, *place))
                heads.append(data)
                continue
            times, messages = batches[topic.name]
            times.append(received)
            messages.append(data)
            if only_start:
                needed.discard(topic.name)
                until = math.inf if needed else min(until, received + _START_NS)
                if received > until:
                    break
            if len(messages) * len(data) > _BATCH_BYTES:
                self._decode(topic, *batches.pop(topic.name))
        for name, batch in batches.items():
            self._decode(self._topics[name], *batch)

    def _wanted(self, topic: Topic) -> int:
        known = self._topics.setdefault(topic.name, topic)
        if topic.type in CAMERA_TYPES:
            size = STAMP_BYTES if self._cameras is None or topic.name in self._cameras else bags.SKIP
        else:
            is_chosen = any(key.partition(".")[0] == topic.name for key in self._keys)
            size = bags.WHOLE if is_chosen or _is_instruction(topic) else bags.SKIP
        if size and known.type != topic.type:
            raise ValueError(f"{topic.name} has two types, {known.type} and {topic.type}")
        return size

    def _decode(self, topic: Topic, received: list[int], messages: list[bytes]) -> None:
        try:
            fields = decode(topic, messages)
            if _is_instruction(topic):
                self.instruction = self.instruction or next(filter(None, fields["data"]), b"").decode(errors="replace")
            for key in self._keys:
                if key.partition(".")[0] == topic.name:
                    self._numbers.setdefault(key, TopicColumns(key, topic)).add(fields, np.array(received))
        except ValueError as error:
            raise ValueError(f"{topic.name}: {error}") from error

    def numbers(self, key: str) -> TopicColumns:
        name = key.partition(".")[0]
        if key not in self._numbers or not self._numbers[key].columns:
            raise self._absent(name, "numbers")
        return self._numbers[key]

    def cameras(self, files: Sequence[File]) -> tuple[list[Stream], list[str]]:
        """The cameras, and the topics that are left out."""
        topics, streams, why = self._cameras or sorted(self._frames, key=natural_order), [], dict[str, str]()
        short = {
            t: "_".join(w for w in t.split("/") if w and not _CAMERA_WORDS.fullmatch(w)) or "image" for t in topics
        }
        for name in topics:
            if name not in self._frames:
                raise self._absent(name, "images")
            topic, rows = self._topics[name], np.array(self._frames[name][0]).reshape(-1, 7)
            try:
                track = BagTrack.of(topic, files, rows[:, 1:])
            except ValueError as error:
                if self._cameras or not isinstance(error, UnknownEncodingError):
                    raise ValueError(f"{name}: {error}. A robot profile's `cameras` can leave it out") from error
                why[name] = f" ({error})"
                continue
            label = short[name] if list(short.values()).count(short[name]) == 1 else name[1:].replace("/", "_")
            stamps = leading_stamps(topic, self._frames[name][1])
            streams.append(Stream(label, track, stamps, rows[:, 0], is_latched=topic.is_latched))
        used = {*topics, *(key.partition(".")[0] for key in self._keys)} - why.keys()
        others = [name for name, topic in self._topics.items() if name not in used and not _is_instruction(topic)]
        return streams, [name + why.get(name, "") for name in sorted(others)]

    def _absent(self, name: str, content: str) -> ValueError:
        if name in self._topics:
            return ValueError(f"the topic {name} ({self._topics[name].type}) has no messages with {content}")
        return ValueError(unknown("topic", name, sorted(self._topics)) if self._topics else "the bag has no messages")


def _is_instruction(topic: Topic) -> bool:
    return topic.type == "std_msgs/msg/String" and bool(instruction_names([topic.name]))


def _summaries(files: Sequence[File]) -> list[TopicSummary]:
    topics: dict[str, Topic] = {}
    times: dict[str, array] = defaultdict(lambda: array("q"))
    widths: dict[str, int | None] = {}

    def wanted(topic: Topic) -> int:
        topics[topic.name] = topic
        return 1

    for file in files:
        for topic, received, _, place in read_messages(file, wanted):
            times[topic.name].append(received)
            if topic.name not in widths:
                widths[topic.name] = None
                with suppress(Exception):  # a type may be unknown, or its definition faulty
                    if topic.type not in CAMERA_TYPES:
                        numbers = TopicColumns(topic.name, topic)
                        numbers.add(decode(topic, list(bags.messages_at(file, [place]))), np.zeros(1, np.int64))
                        widths[topic.name] = len(numbers.columns)
    return [
        TopicSummary(name, topics[name].type, len(times[name]), message_rate(np.sort(times[name])), widths.get(name))
        for name in sorted(topics, key=natural_order)
    ]
