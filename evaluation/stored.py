"""Opening saved results."""

import json
from pathlib import Path

from ..support.errors import ConfigError
from ..support.files import PathLike
from . import report, result
from .plain import VERSION

_KINDS: dict[str, type[result.Result | report.OpenLoopReport]] = {
    result.FORMAT: result.Result,
    report.FORMAT: report.OpenLoopReport,
}


def load_result(path: PathLike) -> result.Result | report.OpenLoopReport:
    """Open a .json file that `save` wrote, of either kind of evaluation."""
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
        kind, version = _KINDS[document["format"]], document["version"]
        if version <= VERSION:
            return kind.from_dict(document)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} is not a result that save() wrote as JSON ({error!r})") from error
    raise ConfigError(f"{path} has format version {version}, and this gymreel reads up to {VERSION}; upgrade gymreel")
