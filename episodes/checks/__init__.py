"""Finding damage and suspicious data in a recording."""

from .findings import KINDS, CheckResult, Finding, Kind, Verdict
from .survey import check_dataset, check_recording

__all__ = ["KINDS", "CheckResult", "Finding", "Kind", "Verdict", "check_dataset", "check_recording"]
