"""Opening saved results."""

import json
from pathlib import Path

from ..support.errors import ConfigError
from ..support.files import PathLike
from . import report, result
from .plain import VERSION


def load_result(path: PathLike) -> result.Result | report.OpenLoopReport:
    """Open a .json file that `save` wrote, of either kind of evaluation."""
    readers = {result.FORMAT: result.Result.from_dict, report.FORMAT: report.OpenLoopReport.from_dict}
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
        read, version = readers[document["format"]], document["version"]
        if version <= VERSION:
            return read(document)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} is not a result that save() wrote as JSON ({error!r})") from error
    raise ConfigError(f"{path} has format version {version}, and this gymreel reads up to {VERSION}; upgrade gymreel")
