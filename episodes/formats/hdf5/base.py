"""What all HDF5 readers share: finding their files, and telling an unclear layout from damage."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ....support.errors import DatasetError
from ...containers import hdf5
from ...files import File, FileTree
from ..columns import UnclearColumnsError
from ..reader import ColumnKeys, Reader

_FILES_SAMPLED = 20
_SOUND_FILES_ASKED = 4


class Hdf5Reader(Reader):
    """A format of HDF5 files."""

    def __init__(self, tree: FileTree, keys: ColumnKeys) -> None:
        super().__init__(tree, keys)
        unclear = []
        for name in _sampled(tree):
            with suppress(DatasetError), hdf5.open_hdf5(tree.file(name)) as file:  # its scan will report damage
                try:
                    self.check_layout(name, file)
                    return
                except UnclearColumnsError as error:
                    unclear.append(f"{tree.path(name)}: {error}")
        if unclear:
            raise DatasetError(unclear[0])

    @classmethod
    def find(cls, tree: FileTree) -> list[str]:
        answers = zip(cls._answers(tree), range(_SOUND_FILES_ASKED), strict=False)
        return [""] if any(answer for answer, _ in answers) else []

    @classmethod
    def claims(cls, folder: str, file: str) -> bool:
        return file.lower().endswith(hdf5.SUFFIXES)

    @classmethod
    def recognises(cls, source: File, file: Any) -> bool:
        """Whether `file`, the opened `source`, has this format's layout."""
        raise NotImplementedError

    def check_layout(self, name: str, file: Any) -> None:
        """Raise an UnclearColumnsError if the action or the state cannot be told in an open file."""
        raise NotImplementedError

    @classmethod
    def _answers(cls, tree: FileTree) -> Iterator[bool]:
        for name in _sampled(tree):
            answer = None
            with suppress(DatasetError), hdf5.open_hdf5(source := tree.file(name)) as file:
                answer = cls.recognises(source, file) if len(file) else None
            if answer is not None:
                yield answer


def require_data(columns: Mapping[str, Any]) -> None:
    if not columns:
        raise ValueError("it holds no data: the recording was cut off")


def _sampled(tree: FileTree) -> list[str]:
    """Files from all over a recording, since any one of them may be damaged."""
    files = sorted(name for name in tree.files if Hdf5Reader.claims("", name))
    return files[:: 1 + len(files) // _FILES_SAMPLED]
