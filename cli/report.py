"""The HTML report on a recording, an open-loop evaluation or a closed-loop one: one file that works offline."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ..actions import Tokenizer, fit_tokenizer
from ..episodes import Dataset
from ..episodes.checks import KINDS, CheckResult, Finding, check_dataset
from ..episodes.checks.findings import VERDICTS, episode_name
from ..evaluation import Errors, OpenLoopReport, Result
from ..evaluation.open_loop.report import CAVEAT
from ..support.files import atomic_path
from ..support.json_files import plain
from ..support.terminal import counted, figure
from .clips import VIDEO_BYTES, described_scenes, inlined
from .comparison import compare_kinds, spread_sample
from .player import Scene, Scenes
from .suggestions import clean_command, replay_command
from .summary import duration, facts, range_tables

MOST_ROWS = 5000
_MOST_FINDINGS, _MOST_BARS = 40, 48


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gymreel.cli"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "counted": counted, "episode_name": episode_name, "breakable": _breakable}
    environment.globals |= {"version": version("gymreel"), "most_rows": MOST_ROWS, "kinds": KINDS, "verdicts": VERDICTS}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, **context: Any) -> bytes:
    return (
        _templates().get_template(template).render(**context).encode(errors="replace")
    )  # file names need not be Unicode


def finding_rows(findings: Sequence[tuple[Finding, int | None]]) -> str:
    """One episode's findings as HTML, each with the number of its scene."""
    parts: Any = _templates().get_template("parts.html").module
    return str(parts.finding_rows(findings, by_kind=True)) if findings else ""


def write_page(path: Path, template: str, plots: dict[str, Any], **context: Any) -> None:
    """`plots` goes to the page's script, and `context` to the template."""
    page = render(template, plots=plain(plots), plotly=Markup(get_plotlyjs()), **context)
    with atomic_path(path) as draft:
        draft.write_bytes(page)


def _breakable(name: object) -> Markup:
    """A name that a narrow column wraps between its parts."""
    return Markup("<wbr>").join(re.split(r"(?<=[_./])(?=\D)", str(name)))


def write_recording_report(
    path: Path,
    dataset: Dataset,
    summary: dict[str, Any],
    played: int | None,
    quick: bool,
    scores: OpenLoopReport | None = None,
    tokenizer: Tokenizer | None = None,
) -> None:
    """`played` is the position of the episode to open on; by default that of the worst moment or finding."""
    checked = check_dataset(dataset, cameras=[] if quick else None)
    scenes = Scenes(dataset, scores.traces if scores else None)
    events: list[Scene] = []

    def numbered(scene: Scene | None) -> int | None:
        """The number by which the page links to a scene."""
        if scene is None:
            return None
        events.append(scene)
        return len(events) - 1

    moments = [(moment, numbered(scenes.of_moment(moment))) for moment in scores.worst_moments] if scores else []
    findings = {
        kind: [(finding, numbered(scenes.of_finding(finding))) for finding in shown]
        for kind, shown in _shown_findings(checked).items()
    }
    worst_first = sorted(checked.verdicts, key=lambda name: VERDICTS.index(checked.verdicts[name]))
    order = [
        scenes.positions[name]
        for name in (scores.worst_episodes if scores else worst_first)
        if name in scenes.positions
    ]
    if played is not None:
        order.insert(0, played)
    elif events:
        order.insert(0, events[0].position)
    described = described_scenes(scenes, events, list(dict.fromkeys(order))[:MOST_ROWS])
    whole = {scene["episode"]: number for number, scene in enumerate(described) if number >= len(events)}
    player = {"scenes": described, "opening": 0 if played is None else len(events), "whole": whole}

    errors: dict[str, Errors] = {"policy": scores, **{n: e for n, e in scores.baselines.items() if e}} if scores else {}
    tokens, token_plots = _tokens(dataset, tokenizer)
    write_page(
        path,
        "recording.html",
        {"player": player, "tokens": token_plots, "scores": scores and _score_plots(scores, errors)},
        title=dataset.path.name,
        summary=summary,
        duration=summary["seconds"] and duration(summary["seconds"]),
        facts=facts(summary),
        ranges=range_tables(summary),
        checked=checked,
        by_verdict={name: [e for e in worst_first if checked.verdicts[e] == name] for name in VERDICTS},
        command=clean_command(checked, dataset.split_name if len(dataset.splits) > 1 else None),
        findings=findings,
        episodes=_episode_rows(scenes, checked, worst_first[:MOST_ROWS], described),
        tokens=tokens,
        scores=scores,
        moments=moments,
        errors=errors,
        caveat=CAVEAT,
    )


def _shown_findings(checked: CheckResult) -> dict[str, list[Finding]]:
    """By kind, as many findings as there is room to film. The kinds take turns, so that each has some."""
    in_turns = chain.from_iterable(zip_longest(*checked.by_kind().values()))
    shown: dict[str, list[Finding]] = {}
    for finding in islice(filter(None, in_turns), _MOST_FINDINGS):
        shown.setdefault(finding.kind, []).append(finding)
    return shown


def cases_by_episode(checked: CheckResult) -> dict[str, list[Finding]]:
    cases = defaultdict(list)
    for case in checked.cases:
        if case.episode is not None:
            cases[case.episode].append(case)
    return dict(cases)


def search_words(cases: Sequence[Finding]) -> str:
    """What a reader may type to find an episode with these findings: all that the page says of them."""
    words = (word for case in cases[:20] for word in (KINDS[case.kind].title, case.kind, case.message[:200]))
    return " ".join(dict.fromkeys(words))


def _episode_rows(
    scenes: Scenes, checked: CheckResult, ids: list[str], described: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A row plays its episode's worst moment or finding, or else the whole episode. A damaged one has a row too."""
    cases = cases_by_episode(checked)
    first_scenes: dict[str, int] = {}
    for number, scene in enumerate(described):
        first_scenes.setdefault(scene["episode"], number)
    rows = []
    for name in ids:
        episode = scenes.dataset[scenes.positions[name]] if name in scenes.positions else None
        rows.append(
            {
                "id": name,
                "steps": None if episode is None else len(episode),
                "task": "" if episode is None else episode.instruction,
                "verdict": checked.verdicts[name],
                "kinds": list(dict.fromkeys(KINDS[case.kind].title for case in cases.get(name, ()))),
                "words": search_words(cases.get(name, ())),
                "scene": first_scenes.get(name),
                "command": None if episode is None else replay_command(name),
            }
        )
    return rows


def _score_plots(scores: OpenLoopReport, errors: dict[str, Errors]) -> dict[str, Any]:
    return {
        "best": scores.best_baseline,
        "joints": list(scores.per_joint)[:_MOST_BARS],
        "per_joint": {name: list(entry.per_joint.values())[:_MOST_BARS] for name, entry in errors.items()},
        "per_horizon": {name: entry.per_horizon for name, entry in errors.items()},
    }


def _tokens(dataset: Dataset, tokenizer: Tokenizer | None) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    """What the policy's tokenizer costs, or else the default one, beside the other kinds."""
    if dataset.action_layout.is_discrete:
        return None, None
    shown = tokenizer or fit_tokenizer("uniform", dataset)
    audit = shown.audit(spread_sample(dataset))
    ranges = np.where(audit.range > 0, audit.range, 1)
    bars = {"joints": audit.names, "RMS": audit.rms_error / ranges, "worst": audit.max_error / ranges}
    context = {"audit": audit, "vocab_size": shown.vocab_size, "comparison": compare_kinds(dataset)}
    return context, {name: values[:_MOST_BARS] for name, values in bars.items()}


def write_closed_loop_report(path: Path, title: str, policy: str, result: Result, why_no_videos: str | None) -> None:
    room, videos = VIDEO_BYTES * 3 // 2, {}  # there are no joint plots to leave room for
    for label, video in sorted(result.videos.items(), key=lambda entry: entry[1].path.stat().st_size):
        room -= video.path.stat().st_size
        videos[label] = inlined(video.path) if room >= 0 else None
    plots = {"returns": result.returns, "lengths": result.lengths}
    context = {"title": title, "policy": policy, "result": result, "videos": videos, "why_no_videos": why_no_videos}
    write_page(path, "closed_loop.html", plots, **context)
