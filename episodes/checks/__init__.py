"""Finding damage and suspicious data in a recording."""

from .findings import CheckResult, Finding
from .kinds import KINDS, Kind
from .survey import check_dataset, check_recording

__all__ = ["KINDS", "CheckResult", "Finding", "Kind", "check_dataset", "check_recording"]
