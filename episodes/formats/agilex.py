"""AgileX and ALOHA recordings as RDT converts them: a TFRecord an episode, an Example a step."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from ...support.errors import DatasetError
from ..files import File, FileTree, reading
from .columns import action_columns, joined, sensor_name, sort_columns, state_columns
from .ends import add_reward_and_end
from .instructions import add_instruction_columns, add_rdt_instructions, rdt_instruction_file
from .reader import COLOUR_ORDER, ColumnKeys, FilePerEpisode, Part, Scan
from .step_records import StepRecords

_END = "terminate_episode"
_FILES_ASKED = 20


class AgileX(FilePerEpisode):
    """RDT converts two robots' recordings with the same keys: AgileX's keep their JPEGs, and ALOHA's are raw frames."""

    name = "agilex"
    scans_in_workers = True
    suffixes = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        # The profile's divisors are for the usual columns, whether or not the user named them.
        super().__init__(tree, ColumnKeys(_unless(keys.action, "action"), _unless(keys.state, "qpos")))
        self._named = keys
        first = _first_step(map(tree.file, islice(tree.with_suffix(*self.suffixes), _FILES_ASKED)))
        self._is_aloha = first is not None and first.has_raw_frames
        self.usual_robot, self.usual_fps = ("aloha", 50) if self._is_aloha else ("agilex", 25)
        if self._is_aloha:
            self.assumed = [f"{COLOUR_ORDER}the raw frames are RGB"]
        if first is not None:
            with reading(first.file):
                action_columns(first.numbers, keys.action)
                state_columns(first.numbers, keys.state)

    def basis(self, part: Part) -> str:
        return repr((self._is_aloha, self._named))

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(rdt_instruction_file(name))]

    def scan_file(self, name: str, path: str) -> Scan:
        steps = StepRecords(self.tree.file(name))
        if steps.has_raw_frames != self._is_aloha and steps.cameras:
            raise ValueError("it is of another robot than the first file: only one has raw frames. Open them apart")
        values = {key: np.array(rows) for key, rows in steps.numbers.items()}
        if _END in values:
            values[_END] = values[_END].reshape(steps.count).astype(bool)
            if not values[_END][-1]:  # a file cut between two records has no other sign of it
                raise ValueError(f"the file is cut off: its last record, {steps.count - 1}, does not set {_END}")
            if values[_END][:-1].any():
                raise ValueError(f"record {values[_END].argmax()} sets {_END}, but {steps.count} records are there")
        action = action_columns(values, self._named.action)
        sensors, labels = sort_columns(values, action, state_columns(values, self._named.state))
        scan = Scan(name, joined(values, action), sensors, steps.cameras, labels, terminated=_END in values)
        scan.arrays = steps.arrays
        add_reward_and_end(scan)
        add_instruction_columns(scan, steps.texts)
        return add_rdt_instructions(scan, self.tree.file(self.companions(name)[0]))


def _unless(named: tuple[str, ...], usual: str) -> tuple[str, ...]:
    return () if [sensor_name(name.lstrip("/")) for name in named] == [usual] else named


def _first_step(files: Iterable[File]) -> StepRecords | None:
    """The first record of the first file that has one. The scans of the others will say what is wrong with them."""
    for file in files:
        try:
            with reading(file):
                return StepRecords(file, most=1)
        except DatasetError:
            continue
    return None
