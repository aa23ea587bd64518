"""The report on a recording, with or without a policy's open-loop scores."""

from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...actions import Tokenizer, fit_tokenizer
from ...episodes import Dataset
from ...episodes.checks import KINDS, CheckResult, check_dataset
from ...evaluation import Errors, OpenLoopReport
from ...evaluation.open_loop.report import CAVEAT
from ..comparison import compare_kinds, spread_sample
from ..suggestions import clean_command, replay_command
from ..summary import duration, facts, range_tables
from .page import MOST_ROWS, write_page
from .player import describe_scenes
from .scenes import Scenes, shown_findings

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
