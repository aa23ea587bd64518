"""Numbers and tables as text. Text from a recording cannot steer the terminal."""

import re
import shutil
import sys
from collections.abc import Container, Iterable, Sequence
from typing import TypeVar

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def figure(value: object, digits: int = 4) -> str:
    """A number as people read it, or any other value as it is."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value + 0:.{digits}g}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Iterable[Sequence[object]], numbers: Container[int] = (), digits: int = 4) -> str:
    """Rows as aligned text. The columns at the positions in `numbers` are set flush right."""
    cells = [[printable(figure(cell, digits)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [str.rjust if position in numbers else str.ljust for position in range(len(widths))]
    lines = (
        "  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True)) for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, unit: str, total: int | None = None) -> Iterable[Item]:
    """Iterate over `items` with a bar on stderr."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    # tqdm draws nothing on a terminal that reports no size, as some in containers do.
    columns, rows = shutil.get_terminal_size()
    return tqdm(items, description, total, leave=False, unit=unit, ncols=columns or 80, nrows=rows or 24)
