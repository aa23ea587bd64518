"""`gymreel cache`."""

import time

import click

from ...support.terminal import counted, printable, table
from .. import options
from ..program import remark, say, say_json


@click.command(short_help="Show or clear the indexes of recordings.")
@click.option("--clear", is_flag=True, help="Remove the indexes. A recording is scanned again when it is next opened.")
@options.as_json
def cache(clear: bool, as_json: bool) -> None:
    """Show the index of each recording that was opened, with its size, or clear them all.

    \b
    Examples:
      gymreel cache
      gymreel cache --clear
    """
    from ...episodes.index import stores
    from ...episodes.remote.byte_cache import byte_cache_file
    from ...support.files import cache_folder

    indexes, limit = stores.cached_indexes(), stores.cache_limit()
    seek_points = sum(stores.cached_seek_points().values())
    fetched = byte_cache_file().stat().st_size if byte_cache_file().exists() else 0
    if clear:
        stores.remove_seek_points()
        byte_cache_file().unlink(missing_ok=True)
        found, indexes = indexes, list(filter(stores.remove_index, indexes))
        if len(indexes) < len(found):
            remark(f"{len(found) - len(indexes)} could not be removed: being written, or read-only.")
    size, folder = sum(index.size for index in indexes) + seek_points + fetched, str(cache_folder())
    if as_json:
        listed = [
            {"recording": index.recording and str(index.recording), "bytes": index.size, "last_used": index.last_used}
            for index in indexes
        ]
        say_json({"folder": folder, "bytes": size, "limit": limit, "removed" if clear else "indexes": listed})
    elif clear:
        say(printable(f"Removed the indexes of {counted(len(indexes), 'recording')} ({_size(size)}) from {folder}"))
    else:
        rows = [(_size(index.size), _day(index.last_used), index.recording or "(outdated)") for index in indexes]
        total = f"{counted(len(indexes), 'recording')}, {_size(size)} of at most {_size(limit)}, in {folder}"
        rows += [(_size(seek_points), "", "(seek points of gzip files and remote videos)")] if seek_points else []
        rows += [(_size(fetched), "", "(bytes of remote recordings)")] if fetched else []
        say(table([("size", "last used", "recording"), *rows], numbers=[0]) if rows else "", printable(total))


def _size(size: int) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
