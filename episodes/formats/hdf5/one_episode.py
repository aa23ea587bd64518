"""Any HDF5 file that is one episode, with a row a step in each dataset."""

from typing import Any

from ...containers import hdf5
from ...containers.hdf5 import Hdf5Column, hdf5_columns
from ...files import FileTree
from ..columns import action_columns, state_columns
from ..fields import stored_rate
from ..instructions import add_rdt_instructions, rdt_instruction_file
from ..reader import FilePerEpisode, Scan
from ..table import Table, numeric_names
from .base import Hdf5Reader, require_data


class OneEpisodeHdf5(Hdf5Reader, FilePerEpisode):
    """The general reader, and the base of those for such files with known conventions."""

    name = "hdf5"
    scans_in_workers = True
    suffixes = hdf5.SUFFIXES

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        if cls is not OneEpisodeHdf5:
            return super().find(tree)
        return [""] if any(cls.claims("", name) for name in tree.files) else []  # damaged ones too, to say so

    def check_layout(self, name: str, file: Any) -> None:
        self._table_of(name, file)

    def companions(self, name: str) -> list[str]:
        return [self.tree.spelled(rdt_instruction_file(name))]

    def scan_file(self, name: str, path: str) -> Scan:
        with hdf5.open_hdf5(self.tree.file(name)) as file:
            table, attributes = self._table_of(name, file), hdf5.attributes(file)
            scan = table.scan(name, fields=attributes)
            scan.fps = stored_rate(attributes | table.fields)
            self.finish(scan, table)
        return scan

    def table(self, columns: dict[str, Hdf5Column]) -> Table:
        """A file's columns, sorted by this format's conventions."""
        numeric = numeric_names(columns)
        return Table(columns, action_columns(numeric, self.keys.action), state_columns(numeric, self.keys.state))

    def finish(self, scan: Scan, table: Table) -> None:
        """Add what the format's conventions, and the files beside the episode's, say."""
        add_rdt_instructions(scan, self.tree.file(self.companions(scan.id)[0]))

    def _table_of(self, name: str, file: Any) -> Table:
        require_data(columns := hdf5_columns(self.tree.file(name), file))
        for key, column in columns.items():
            if "/images/" in key and column.holds_bytes and not column.first_image:
                raise ValueError(f"{key} holds neither RGB frames nor JPEG or PNG images (its shape is {column.shape})")
        columns.pop("compress_len", None)  # the JPEGs' lengths, as cameras × steps; the images hold them too
        return self.table(columns)
