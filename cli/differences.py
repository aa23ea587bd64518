"""Two saved results, compared."""

from collections.abc import Mapping

from ..evaluation import Difference, MixtureReport, OpenLoopReport, Result, load_result
from ..evaluation.results import describe_interval
from ..support.errors import ConfigError
from ..support.terminal import counted, table

# Each figure's label, the format of its numbers, and the sign of a better one.
_FIGURES = {
    "return": ("return", "+.5g", 1),
    "success_rate": ("success rate", "+.1%", 1),
    "any_success_rate": ("success at any step", "+.1%", 1),
    "mae": ("MAE", "+.5g", -1),
}


def differences(first: str, second: str, allow_other_task: bool) -> dict[str, Difference]:
    """The first result minus the second, for each figure that both have."""
    ours, theirs = load_result(first), load_result(second)
    if isinstance(ours, OpenLoopReport) and isinstance(theirs, OpenLoopReport):
        return {"mae": ours.compare(theirs)}
    if isinstance(ours, MixtureReport) and isinstance(theirs, MixtureReport):
        return {f"mae, source {number}": difference for number, difference in enumerate(ours.compare(theirs))}
    if not (isinstance(ours, Result) and isinstance(theirs, Result)):
        raise ConfigError(f"{first} and {second} must both be closed-loop results, or both open-loop reports")
    both = ours.compare(theirs, allow_other_task)
    returns = Difference(both.mean, both.interval, both.higher, both.equal, both.lower)
    found = {"return": returns, "success_rate": both.success, "any_success_rate": both.any_success}
    return {name: difference for name, difference in found.items() if difference is not None}


def verdicts(found: Mapping[str, Difference], first: str, second: str) -> list[str]:
    """A table of the differences, and what they show."""
    rows: list[tuple[object, ...]] = [("", "difference", "", "higher", "equal", "lower", "better")]
    for name, part in found.items():
        figure, comma, source = name.partition(",")
        label, spec, sign = _FIGURES[figure]
        low, high = sorted(sign * end for end in part.interval)
        better = first if low > 0 else second if high < 0 else "not clear"
        interval = describe_interval(part.interval, spec)
        rows.append(
            (label + comma + source, format(part.mean, spec), interval, part.higher, part.equal, part.lower, better)
        )
    counts = [part.pairs for part in found.values()]  # a mixture's sources each have their own episodes
    pairs = counted(sum(counts) if comma else counts[0], "paired episode")
    return [table(rows, numbers=(1, 3, 4, 5)), f"Over {pairs}. One is called better if the interval leaves out zero."]
