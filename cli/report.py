"""The HTML report on a recording, an open-loop evaluation or a closed-loop one: one file that works offline."""

from collections import Counter, defaultdict
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ..actions import Tokenizer, fit_tokenizer
from ..episodes import Dataset
from ..episodes.checks import KINDS, CheckResult, check_dataset
from ..episodes.checks.findings import episode_name
from ..evaluation import Errors, OpenLoopReport, Result
from ..evaluation.open_loop.report import CAVEAT
from ..support.files import atomic_path
from ..support.json_files import plain
from ..support.terminal import counted, figure
from .comparison import compare_kinds, spread_sample
from .player import VIDEO_BYTES, Scenes, describe_scenes, inlined, shown_findings
from .suggestions import clean_command, replay_command
from .summary import duration, facts, range_tables

MOST_ROWS = 5000


def write_page(path: Path, template: str, plots: dict[str, Any], **context: Any) -> None:
    """`plots` goes to the page's script, and `context` to the template."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gymreel.cli"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "counted": counted, "episode_name": episode_name, "breakable": _breakable}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template(template).render(
        plots=plain(plots), plotly=Markup(get_plotlyjs()), version=version("gymreel"), most_rows=MOST_ROWS, **context
    )
    with atomic_path(path) as draft:
        draft.write_bytes(page.encode(errors="replace"))  # a file's name need not be Unicode


def _breakable(name: object) -> Markup:
    """A name that a narrow column wraps at its underscores."""
    return Markup("_<wbr>").join(str(name).split("_"))


_MOST_BARS = 48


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
    scenes = Scenes(dataset)
    moments = [(moment, scenes.add_moment(moment)) for moment in scores.worst_moments] if scores else []
    findings = {kind: [(f, scenes.add_finding(f)) for f in shown] for kind, shown in shown_findings(checked).items()}
    opens_on_an_event = played is None and bool(scenes.all)
    main = scenes.all[0].position if opens_on_an_event else played or 0
    scenes.add_episodes(main, scores.worst_episodes if scores else dataset.ids)
    player = {
        "scenes": describe_scenes(dataset, scenes.all, scores.traces if scores else {}),
        "opening": 0 if opens_on_an_event else scenes.whole[dataset.ids[main]],
        "whole": scenes.whole,
    }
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
        verdict_counts=Counter(checked.verdicts.values()),
        command=clean_command(checked, dataset.split_name if len(dataset.splits) > 1 else None),
        kinds=KINDS,
        findings=findings,
        episodes=_episode_rows(dataset, checked, scenes),
        tokens=tokens,
        scores=scores,
        moments=moments,
        errors=errors,
        caveat=CAVEAT,
    )


def _episode_rows(dataset: Dataset, checked: CheckResult, scenes: Scenes) -> list[dict[str, Any]]:
    """A row plays its episode's worst moment or finding, or else the whole episode."""
    cases = defaultdict(list)
    for case in checked.cases:
        cases[case.episode].append(case)
    first_scenes = {scene.position: number for number, scene in reversed([*enumerate(scenes.all)])}
    return [
        {
            "id": episode.id,
            "steps": len(episode),
            "task": episode.instruction,
            "verdict": checked.verdicts[episode.id],
            "kinds": list(dict.fromkeys(case.kind.replace("_", " ") for case in cases[episode.id])),
            "words": " ".join(dict.fromkeys((case.pattern or case.message)[:60] for case in cases[episode.id][:20])),
            "scene": first_scenes.get(position),
            "command": replay_command(episode.id),
        }
        for position, episode in enumerate(islice(dataset, MOST_ROWS))
    ]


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
