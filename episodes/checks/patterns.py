"""One finding for what most episodes share, and the order of findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ...support.errors import listed
from ...support.tables import figure
from .findings import Finding
from .kinds import KINDS, VERDICTS

_MOST = 2 / 3


def is_shared(count: int, episodes: int) -> bool:
    """Whether so many episodes make a pattern of the recording."""
    return count == episodes > 1 or count >= max(3, _MOST * episodes)


def in_episodes(count: int, episodes: int) -> str:
    return "in every episode" if count == episodes else f"in {count:,} of {episodes:,} episodes"


def merged(findings: Iterable[Finding], episodes: int) -> list[Finding]:
    """`findings`, with one in place of all those that share a pattern."""
    groups: dict[tuple[str, str | None], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.kind, finding.pattern].append(finding)
    result = []
    for (_, pattern), cases in groups.items():
        count = len({case.episode for case in cases})
        is_one = pattern and is_shared(count, episodes)
        result += [_as_one(cases, in_episodes(count, episodes))] if is_one else cases
    return result


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Damage first, then the other kinds by harm, and last whatever needs no action."""
    order = {kind: position for position, kind in enumerate(KINDS)}

    def harm(finding: Finding) -> tuple[bool, int, int, int]:
        return finding.verdict == "keep", order[finding.kind], VERDICTS.index(finding.verdict), -len(finding.cases)

    return sorted(findings, key=harm)


def _as_one(cases: Sequence[Finding], where: str) -> Finding:
    first = cases[0]
    message = f"{where}, {first.pattern}"
    if amounts := sorted(case.amount for case in cases if case.amount is not None):
        span = " to ".join(dict.fromkeys(figure(amount, 3) for amount in (amounts[0], amounts[-1])))
        message += f" {span} {first.unit}".rstrip()
    joints = tuple(joint for joint, _ in Counter(joint for case in cases for joint in case.joints).most_common())
    return Finding(
        first.kind,
        f"{message}: {listed(joints)}" if joints else message,
        joints=joints,
        camera=first.camera,
        column=first.column,
        amount=amounts[len(amounts) // 2] if amounts else None,
        unit=first.unit,
        cases=tuple(cases),
    )
