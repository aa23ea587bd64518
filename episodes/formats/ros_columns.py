"""A ROS topic's messages as named columns: joints by their names, and a trajectory's points by their times."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ...actions.quantities import is_gripper_name
from ...support.errors import listed, unknown
from ..containers.bags import Topic
from ..containers.ros_messages import COUNT
from ..files import natural_order
from ..schema.roles import MAX_SENSOR_VALUES
from ..schema.streams import Stream

_NAME_LISTS = ("name", "names", "joint_names", "joint_name", "dof_names")
# Of these, the first that is filled is meant.
_JOINT_FIELDS = ("position", "positions", "velocity", "velocities", "effort", "efforts")
_BOOKKEEPING = re.compile(r"(^|\.)(header|layout|stamp|time_from_start)\.|covariance$")
_IDENTITIES = ("child_frame_id", "joint_name", "name")  # as in /tf, where frames take turns


def topic_label(key: str) -> str:
    return key.strip("/").replace("/", ".")


class TopicColumns:
    """The named columns of one key, gathered batch by batch. A message need not hold every joint."""

    def __init__(self, key: str, topic: Topic) -> None:
        self.key, self.topic, self._field = key, topic, key.partition(".")[2]
        self.columns: dict[str, list[tuple[int, np.ndarray, np.ndarray]]] = {}  # first row, values, which are there
        self._received, self._stamps, self._waits = list[np.ndarray](), list[np.ndarray](), list[np.ndarray]()
        self._rows, self._has_names, self._joint_lists = 0, False, list[str]()
        self._identities: dict[str, set[str]] = defaultdict(set)

    def add(self, fields: dict[str, np.ndarray], received: np.ndarray) -> None:
        stamps = _time(fields, "header.stamp", _time(fields, "stamp", np.zeros(len(received), np.int64)))
        waits = np.zeros(len(received), np.int64)
        if "joint_names" in fields and "points" + COUNT in fields:
            fields, messages, waits = _trajectory_points(fields)
            received, stamps = received[messages], stamps[messages]
        for name, values, is_there in self._named_columns(fields):
            if is_there.any():
                self.columns.setdefault(name, []).append((self._rows, values.copy(), is_there))
        if len(self.columns) > MAX_SENSOR_VALUES:
            raise ValueError(f"its messages hold more than {MAX_SENSOR_VALUES} numbers; name one of their fields")
        self._received.append(received)
        self._stamps.append(stamps)
        self._waits.append(waits)
        self._rows += len(received)

    def _named_columns(self, fields: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        numeric = [path for path, values in fields.items() if values.dtype.kind == "f"]
        paths = [path for path in numeric if not self._field or f"{path}.".startswith(f"{self._field}.")]
        if not paths and numeric and self._field + COUNT not in fields:
            raise ValueError(unknown("field", self._field, numeric))
        paths = [path for path in paths if not _BOOKKEEPING.search(path.removeprefix(self._field))]
        self._joint_lists = self._joint_lists or _joint_lists(fields, paths)
        if self._joint_lists:  # modes and gains are not wanted beside them
            paths = [path for path in paths if path in self._joint_lists or is_gripper_name(path.rpartition(".")[2])]
        for path in paths:
            values, names, name = fields[path], _names_for(fields, path), self._name(self._identified(fields, path))
            if values.ndim == 1:
                yield name, values, np.ones(len(values), bool)
            elif path in self._joint_lists and names and (fields[names] != b"").any():
                self._has_names = True
                folder, dot, last = path.rpartition(".")
                prefix = folder + dot if len({_folder(each) for each in self._joint_lists}) > 1 else ""
                is_alone = sum(_folder(each) == _folder(path) for each in self._joint_lists) == 1
                suffix = "" if is_alone and last not in _JOINT_FIELDS[2:] else f".{last}"
                counts = fields[path + COUNT]
                for joint, column, is_there in _by_joint(fields[names], fields[names + COUNT], values, counts):
                    yield prefix + joint + suffix, column, is_there
            else:
                for number in range(min(values.shape[1], MAX_SENSOR_VALUES + 1)):
                    yield f"{name}_{number}", values[:, number], fields[path + COUNT] > number

    def _identified(self, fields: dict[str, np.ndarray], path: str) -> str:
        """The path with an item's name for its place in a list, which must then be the same in every message."""
        item = re.match(r"(.*?\.(\d+)\.)?", path)
        assert item
        texts = [fields[key] for name in _IDENTITIES if (key := item[0] + name) in fields and fields[key].ndim == 1]
        if item[2] and not texts and (names := _names_for(fields, path)) and not names.startswith(item[0]):
            texts = list(fields[names].T[int(item[2]) :])
        if not texts or texts[0].dtype.kind != "S":
            return path
        seen = self._identities[item[0]]
        seen |= {text.decode(errors="replace") for text in set(texts[0].tolist()) if text}
        if len(seen) > 1:
            raise ValueError(f"its messages are about different things: {listed(sorted(seen))}")
        if not (seen and item[2]):
            return path
        self._has_names = True
        return f"{min(seen)}.{path.removeprefix(item[0])}"

    def _name(self, path: str) -> str:
        """A name from which the schema tells what the number is."""
        if path == "data":
            return topic_label(self.topic.name)
        path = re.sub(r"^(pose\.|twist\.|transform\.|wrench\.)+", "", path)
        is_twist = re.search(r"\b(linear|angular)\.[xyz]$", path) and "accel" not in (self.topic.type + path).lower()
        return f"twist.{path}" if is_twist else path

    def names_in_order(self, usual: Sequence[str]) -> list[str]:
        """Joints in the `usual` order, and after them any others in the order of their names."""
        others = sorted(self.columns.keys() - set(usual), key=natural_order)
        if others and (lacking := [name for name in usual if name not in self.columns]):
            raise ValueError(f"{self.key} has {listed(others)} where the first bag has {listed(lacking)}")
        return [*(name for name in usual if name in self.columns), *others] if self._has_names else list(self.columns)

    def streams(self, names: Sequence[str], is_latched: bool, end: int) -> list[Stream]:
        """One stream, or one for each set of joints that come together, as from several publishers."""
        received, stamps, waits = map(np.concatenate, (self._received, self._stamps, self._waits))
        groups: dict[bytes, dict[str, np.ndarray]] = defaultdict(dict)
        for name in names:
            values, is_there = np.empty(self._rows, self.columns[name][0][1].dtype), np.zeros(self._rows, bool)
            for first, some, there in self.columns.pop(name):
                values[first : first + len(some)], is_there[first : first + len(some)] = some, there
            groups[is_there.tobytes()][name] = values
        if len(groups) > 1 and not self._has_names:
            raise ValueError(f"the messages of {self.key} differ in how many numbers they hold")
        streams, is_latched = [], is_latched or self.topic.is_latched
        for mask, columns in groups.items():
            rows = np.flatnonzero(np.frombuffer(mask, bool))
            if waits.any():  # a trajectory ends when the next one arrives, or with the recording
                arrivals = np.append(np.unique(received[rows]), end + 1)
                rows = rows[(received + waits)[rows] < arrivals[arrivals.searchsorted(received[rows], side="right")]]
            name = topic_label(self.key) + (f".{next(iter(columns))}" if len(groups) > 1 else "")
            values = np.stack(list(columns.values()), axis=1)[rows]
            times = np.where(stamps, stamps + waits, 0)[rows], (received + waits)[rows]
            streams.append(Stream(name, values, *times, list(columns), is_latched or bool(waits[rows].any())))
        return streams


def _time(fields: dict[str, np.ndarray], path: str, otherwise: np.ndarray) -> np.ndarray:
    if f"{path}.nanosec" not in fields:
        return otherwise
    seconds, nanoseconds = (np.nan_to_num(fields[f"{path}.{unit}"]).astype(np.int64) for unit in ("sec", "nanosec"))
    return seconds * 10**9 + nanoseconds


def _trajectory_points(fields: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """A row for each point, its message, and its wait: a point is the target from when the one before it is due."""
    counts = fields["points" + COUNT]
    messages, points = np.nonzero(np.arange(counts.max()) < counts[:, None])
    rows = {name: fields[name][messages] for name in ("joint_names", "joint_names" + COUNT)}
    waits = np.zeros(len(messages), np.int64)
    for point in range(counts.max()):
        prefix, here = f"points.{point}.", points == point
        waits[points == point + 1] = _time(fields, f"{prefix}time_from_start", 0 * counts)[counts > point + 1]
        for name in (name for name in _JOINT_FIELDS if prefix + name in fields):
            values = fields[prefix + name][counts > point, : rows["joint_names"].shape[1]]
            lengths = rows.setdefault(name + COUNT, np.zeros(len(messages), int))
            lengths[here] = fields[prefix + name + COUNT][counts > point]
            if values.size:
                rows.setdefault(name, np.full(rows["joint_names"].shape, np.nan))[here, : values.shape[1]] = values
    return rows, messages, waits


def _folder(path: str) -> str:
    return path[: path.rfind(".") + 1]


def _names_for(fields: dict[str, np.ndarray], path: str) -> str | None:
    """The nearest list of names: beside this field, or in a message around it."""
    for folder in sorted({_folder(path[:end]) for end in range(len(path))}, reverse=True):
        for name in (folder + name for name in _NAME_LISTS):
            if name in fields and fields[name].ndim == 2 and fields[name].dtype.kind == "S":
                return name
    return None


def _joint_lists(fields: dict[str, np.ndarray], paths: Sequence[str]) -> list[str]:
    """The lists with a value for each joint. Of position, velocity and effort, the first that is filled is meant."""
    folders = defaultdict(list)
    for path in (path for path in paths if fields[path].ndim == 2 and fields[path].size):
        names = _names_for(fields, path)
        if names and not re.search(r"\.\d+\.", path.removeprefix(_folder(names))):
            counts = fields[path + COUNT]
            if path.rpartition(".")[2] in _JOINT_FIELDS or (counts == fields[names + COUNT])[counts > 0].all():
                folders[_folder(path)].append(path)
    found = []
    for folder, lists in folders.items():
        found += [folder + name for name in _JOINT_FIELDS if folder + name in lists][:1] or lists
    return found


def _by_joint(
    names: np.ndarray, named: np.ndarray, values: np.ndarray, counts: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each joint's column, wherever it stands in each message."""
    if ((counts != named) & (counts > 0)).any():
        row = int(((counts != named) & (counts > 0)).argmax())
        raise ValueError(f"a message has {named[row]} names for {counts[row]} values")
    codes, is_named = _codes(names), np.arange(names.shape[1]) < counts[:, None]
    rows, places = np.nonzero(is_named)
    table, is_there = (
        np.empty((codes.max() + 1, len(names)), values.dtype),
        np.zeros((codes.max() + 1, len(names)), bool),
    )
    table[codes[is_named], rows], is_there[codes[is_named], rows] = values[rows, places], True
    if np.count_nonzero(is_there) < len(rows):
        raise ValueError("a message names one joint twice")
    firsts = [int((codes == code).argmax()) for code in range(len(table))]
    for code in np.argsort(firsts):
        yield names.flat[firsts[code]].decode(errors="replace"), table[code], is_there[code]


def _codes(names: np.ndarray) -> np.ndarray:
    """A number from 0 for each distinct name. Their hashes sort many times faster than the texts do."""
    words = names.astype(f"S{names.itemsize + -names.itemsize % 4}").view(np.uint32).reshape(*names.shape, -1)
    hashes = words @ np.random.default_rng(0).integers(2**64, size=words.shape[2], dtype=np.uint64)
    return np.unique(hashes).searchsorted(hashes)
