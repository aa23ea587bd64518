"""One .npz file per episode, with a row per step in each array."""

import re
import zipfile
from dataclasses import replace

from ...support.errors import DatasetError, listed
from ..containers.npz import NpzColumn
from ..files import FileTree, reading
from ..schema.roles import ColumnKeys, UnclearColumnsError, is_sensor
from ..schema.scan import Scan
from ..schema.table import Table
from .reader import FilePerEpisode

_FLAT_STATE = re.compile(r"obs(ervations?)?_(state|qpos|proprio)")  # a keyword of `savez` can hold no dot


class Npz(FilePerEpisode):
    name = "npz"
    suffixes = (".npz",)
    is_last_resort = True

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        first = tree.with_suffix(*self.suffixes)[0]
        try:
            with reading(tree.path(first)):
                self.scan_file(first, tree.path(first))
        except DatasetError as error:  # damage is left for the scan to report
            if isinstance(error.__cause__, UnclearColumnsError):
                raise

    def scan_file(self, name: str, path: str) -> Scan:
        file = self.tree.file(name).checked()
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            arrays = [NpzColumn(file, archive, each[:-4]) for each in archive.namelist() if each.endswith(".npy")]
            pickled = [column.name for column in arrays if column.dtype.hasobject]
            columns = {column.name: column for column in arrays if column.dtype.kind not in "OV"}
            try:
                flat = () if any(map(is_sensor, columns)) else tuple(filter(_FLAT_STATE.fullmatch, columns))[:1]
                table = Table(columns, self.keys._replace(state=self.keys.state or flat))
            except UnclearColumnsError as error:
                hint = f". Pickled, and so never read: {listed(pickled)}" if pickled else ""
                raise UnclearColumnsError(f"{error}{hint}") from None
            # The replay buffers of DrQ and Dreamer store each action beside the observation that it led to.
            is_buffer = bool({"discount", "is_first"} & columns.keys()) and table.steps > 1
            is_buffer = is_buffer and not any(columns[key].read()[0].any() for key in table.action)
            for key, (shape, dtype) in list(table.arrays.items()):
                if is_buffer and dtype == "uint8" and len(shape) == 3 and shape[0] in (6, 9, 12):  # stacked frames
                    del table.arrays[key]
                    table.cameras[key], table.names[key] = ((*shape[1:], 3), dtype), key.replace("observation", "image")
            scan = table.scan_rows(name)
        scan.left_out += [column.name for column in arrays if column.name not in columns]
        return _without_first_action(scan) if is_buffer and not scan.has_final_observation else scan


def _without_first_action(scan: Scan) -> Scan:
    return replace(
        scan,
        actions=scan.actions[1:],  # type: ignore[index]
        rewards=None if scan.rewards is None else scan.rewards[1:],
        labels={name: values[1:] for name, values in scan.labels.items()},
        terminated=scan.terminated or ("discount" in scan.labels and not scan.labels["discount"][-1].any()),
        has_final_observation=True,
        assumed=[*scan.assumed, "as in DrQ and Dreamer, row 0 has no action, and each later action led to its row"],
    )
