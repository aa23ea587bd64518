"""Progress bars, shown only on a terminal."""

import shutil
import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, unit: str, total: int | None = None) -> Iterable[Item]:
    """Iterate over `items` with a bar on stderr."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    # tqdm draws nothing on a terminal that reports no size, as some in containers do.
    columns, rows = shutil.get_terminal_size()
    return tqdm(items, description, total, leave=False, unit=unit, ncols=columns or 80, nrows=rows or 24)
