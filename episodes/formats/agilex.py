"""AgileX and ALOHA recordings as RDT converts them: one TFRecord file per episode, and one Example per step."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ...configs.robot import RobotProfile, load_robot
from ...frames.images import is_image
from ...support.errors import DatasetError
from ..containers import tf_example
from ..containers.tfrecord import Record, read_records
from ..containers.tracks import EncodedTrack, RawTrack, Track, image_type
from ..files import File, FileTree, reading
from ..schema.roles import ColumnKeys, Roles, Stored, sensor_name
from ..schema.scan import Scan, listed_texts
from .reader import COLOUR_ORDER, FilePerEpisode, Part

_END = "terminate_episode"
_INSTRUCTION_FILE = "expanded_instruction_gpt-4-turbo.json"
_FILES_ASKED = 20


class AgileX(FilePerEpisode):
    """RDT converts two robots' recordings with the same keys: AgileX's keep their JPEGs, and ALOHA's are raw frames."""

    name = "agilex"
    suffixes = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        self._is_aloha = False
        self._widths: list[dict[str, int]] = [{}, {}]  # of the columns that make the action, and the state
        for file, columns in islice(self._first_records(), 1):
            self._is_aloha = _has_raw_frames(columns)
            with reading(file):
                roles = Roles(columns, keys)  # unclear columns are refused, and not taken for damage
            self._widths = [
                {sensor_name(name): math.prod(columns[name].shape) for name in names}
                for names in (roles.action, roles.state)
            ]
        self.usual_robot, self.usual_fps = ("aloha", 50) if self._is_aloha else ("agilex", 25)
        if self._is_aloha:
            self.assumed = [f"{COLOUR_ORDER}the raw frames are RGB"]

    def basis(self, part: Part) -> str:
        return repr((self._is_aloha, self.keys))

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(rdt_instruction_file(name))]

    def for_chosen_columns(self, robot: RobotProfile, action_names: list[str], state_names: list[str]) -> RobotProfile:
        if not any(self.keys) or robot != load_robot(str(self.usual_robot)):
            return robot
        joints, of_action = _joints_and_divisors(robot, action_names, self._widths[0])
        in_state, of_state = _joints_and_divisors(robot, state_names, self._widths[1])
        if robot.joints[0] not in joints + in_state:
            return robot
        in_state = [] if in_state == joints else in_state
        return replace(robot, joints=joints, state_joints=in_state, action_divisors=of_action, state_divisors=of_state)

    def scan_file(self, name: str, path: str) -> Scan:
        steps, file = None, self.tree.file(name)
        for record in read_records(file):
            with reading(record.where):
                steps = steps or _Steps(file, record, self.keys)
                steps.add(record)
        if steps is None:
            raise ValueError("the file holds no records")
        if steps.roles.cameras and _has_raw_frames(steps.columns) != self._is_aloha:
            raise ValueError("it is of another robot than the first file: only one has raw frames. Open them apart")
        values = {key: np.array(steps.rows[key]) for key in steps.roles.numbers}
        if _END in values:
            values[_END] = ends = values[_END].reshape(len(values[_END])).astype(bool)
            if not ends[-1]:  # a file cut between two records has no other sign of it
                raise ValueError(f"the file is cut off: its last record, {len(ends) - 1}, does not set {_END}")
            if ends[:-1].any():
                raise ValueError(f"record {ends.argmax()} sets {_END}, but {len(ends)} records are there")
        tracks = {key: replace(track, places=np.array(steps.rows[key])) for key, track in steps.tracks.items()}
        texts = {key: steps.rows[key] for key in steps.roles.texts}
        scan = steps.roles.scan(name, values, tracks, texts)
        add_rdt_instructions(scan, self.tree.file(self.companions(name)[0]))
        return scan

    def _first_records(self) -> Iterator[tuple[File, dict[str, Stored]]]:
        """The columns of the files that start soundly. The scans of the others will say what is wrong with them."""
        for file in map(self.tree.file, self.tree.with_suffix(*self.suffixes)[:_FILES_ASKED]):
            try:
                with reading(file):
                    columns = _columns_of(next(read_records(file)))
            except DatasetError:
                continue
            yield file, columns


class _Steps:
    """Records gathered into `rows` by key. Of an image or a large tensor, only the place is kept."""

    def __init__(self, file: File, first: Record, keys: ColumnKeys) -> None:
        self.columns = _columns_of(first)
        self.roles = Roles(self.columns, keys)
        self.rows: dict[str, list[Any]] = defaultdict(list)
        self.tracks: dict[str, Track] = {}
        self._forms: dict[str, Any] = {}
        for key, (shape, dtype) in self.roles.tracks.items():
            is_encoded = self.columns[key].kind == "picture"
            self.tracks[key] = (EncodedTrack if is_encoded else RawTrack).inside(
                file,
                shape,
                np.zeros(0),
                dtype=dtype,
                swapped=is_encoded and dtype == "uint8",  # RDT hands RGB to OpenCV's encoder, which expects BGR
                in_compressed_file=first.compressed,
            )

    def add(self, record: Record) -> None:
        features, locator = tf_example.features(record), tf_example.Locator(record)
        if odd := sorted(features.keys() ^ self.columns.keys()):
            raise ValueError(f"it differs from the first record in having or lacking {', '.join(odd)}")
        for key, feature in features.items():
            value = _value(feature)
            form = None if isinstance(value, bytes) else (value.shape, value.dtype)
            if (first := self._forms.setdefault(key, form)) != form:
                raise ValueError(f"{key} has {_described(form)}, but {_described(first)} in the first record")
            if key not in self.tracks:
                self.rows[key].append(value.decode(errors="replace") if isinstance(value, bytes) else value)
            elif isinstance(value, bytes) and not is_image(value):
                raise ValueError(f"{key} is not a JPEG or PNG image, nor numbers")
            else:
                self.rows[key].append(locator.place(value if isinstance(value, bytes) else value.tobytes()))


def rdt_instruction_file(episode_file: str) -> str:
    """Where RDT keeps the instructions for an episode's file."""
    folder, slash, _ = episode_file.rpartition("/")
    return f"{folder}{slash}{_INSTRUCTION_FILE}"


def add_rdt_instructions(scan: Scan, file: File) -> None:
    """Take a scan's instruction and its rewordings from RDT's file, if there is one."""
    if file.exists:
        with reading(file):
            content = file.read_json()
            scan.instruction = (listed_texts(content, "instruction") or [scan.instruction])[0]
            scan.rewordings = [listed_texts(content, f"{kind}_instruction") for kind in ("simplified", "expanded")]


def _columns_of(record: Record) -> dict[str, Stored]:
    columns = {}
    for key, feature in sorted(tf_example.features(record).items()):
        value = _value(feature)
        if isinstance(value, np.ndarray):  # only a serialised tensor can be read in place
            columns[key] = Stored(value.shape, value.dtype, "" if feature.bytes_list.value else "numbers")
        elif is_image(value):
            shape, dtype = image_type(value)
            columns[key] = Stored(shape, np.dtype(dtype), "picture")
        else:
            columns[key] = Stored((), np.dtype(str))
    return columns


def _value(feature: Any) -> np.ndarray | bytes:
    if not feature.HasField("bytes_list"):
        return tf_example.numbers(feature)
    data = next(iter(feature.bytes_list.value), b"")
    return tf_example.tensor_values(data) if data.startswith(b"\x08") else data  # a TensorProto's first tag


def _has_raw_frames(columns: dict[str, Stored]) -> bool:
    return any(dtype == np.uint8 and shape[2:] == (3,) and not kind for shape, dtype, kind in columns.values())


def _described(form: tuple[Any, ...] | None) -> str:
    return f"shape {form[0]} of {form[1]}" if form else "bytes"


def _joints_and_divisors(
    robot: RobotProfile, stored: list[str], widths: dict[str, int]
) -> tuple[list[str], dict[str, float]]:
    """For joined columns. `action` and `qpos` keep their divisors in any role, and the first gets the joints' names."""
    usual = {"action": robot.action_divisors, "qpos": robot.state_divisors}
    names = list(robot.joints if len(stored) == len(robot.joints) else stored)
    divisors, start = dict[str, float](), 0
    for column, width in widths.items():
        if column in usual and width == len(robot.joints):
            if robot.joints[0] not in names:
                names[start : start + width] = robot.joints
            divisors |= {names[start + robot.joints.index(joint)]: by for joint, by in usual[column].items()}
        start += width
    return names, divisors
