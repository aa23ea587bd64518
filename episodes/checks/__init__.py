"""Finding damage and suspicious data in a recording."""

from .findings import CheckResult, Finding
from .survey import check_dataset, check_recording

__all__ = ["CheckResult", "Finding", "check_dataset", "check_recording"]
