"""Opening saved results."""

from ..support.arguments import as_path
from ..support.errors import ConfigError
from ..support.files import PathLike
from ..support.json_files import loading, read_json
from .closed_loop.result import RESULT_FILE, Result
from .closed_loop.suite import SUITE_FILE, SuiteResult
from .open_loop.mixture import MIXTURE_REPORT_FILE, MixtureReport
from .open_loop.report import REPORT_FILE, OpenLoopReport


def load_result(path: PathLike) -> Result | OpenLoopReport | MixtureReport | SuiteResult:
    """Open a .json file that `save` wrote, of any kind of evaluation."""
    path = as_path("path", path)
    with loading(path):
        document = read_json(path)
        if RESULT_FILE.matches(document):
            return Result.from_dict(RESULT_FILE.content(document))
        if REPORT_FILE.matches(document):
            return OpenLoopReport.from_dict(REPORT_FILE.content(document))
        if MIXTURE_REPORT_FILE.matches(document):
            return MixtureReport.from_dict(MIXTURE_REPORT_FILE.content(document))
        if SUITE_FILE.matches(document):
            return SuiteResult.from_dict(SUITE_FILE.content(document))
        raise ConfigError("not a result that save() wrote as JSON")
