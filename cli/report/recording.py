"""The report on a recording, with or without a policy's open-loop scores."""

from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...actions import Tokenizer, fit_tokenizer
from ...episodes import Dataset
from ...episodes.checks import KINDS, CheckResult, check_dataset
from ...evaluation import OpenLoopReport
from ...evaluation.open_loop.report import CAVEAT
from ..comparison import compare_kinds, spread_sample
from ..summary import duration, facts, range_tables
from .page import MOST_ROWS, write_page
from .player import player


def write_recording_report(
    path: Path,
    dataset: Dataset,
    summary: dict[str, Any],
    played: int,
    quick: bool,
    scores: OpenLoopReport | None = None,
    tokenizer: Tokenizer | None = None,
) -> None:
    """`played` is the position of the episode to play, of which `scores` must have a trace."""
    checked = check_dataset(dataset, cameras=[] if quick else None)
    shown, played_plots = player(dataset.select([played]), scores.traces[played] if scores else None)
    tokens, token_plots = _tokens(dataset, tokenizer)
    marks = [
        (f.step, f.last_step or f.step) for f in checked.findings if f.episode == shown["id"] and f.step is not None
    ]
    errors = {"policy": scores, **{name: e for name, e in scores.baselines.items() if e}} if scores else {}
    score_plots = scores and {
        "best": scores.best_baseline,
        "joints": list(scores.per_joint),
        "per_joint": {name: list(entry.per_joint.values()) for name, entry in errors.items()},
        "per_horizon": {name: entry.per_horizon for name, entry in errors.items()},
    }
    write_page(
        path,
        "recording.html",
        {"player": {**played_plots, "marks": marks[:20]}, "tokens": token_plots, "scores": score_plots},
        title=dataset.path.name,
        summary=summary,
        duration=summary["seconds"] and duration(summary["seconds"]),
        facts=facts(summary),
        ranges=range_tables(summary),
        checked=checked,
        titles={name: kind.title for name, kind in KINDS.items()},
        frames_unchecked=quick and bool(dataset.cameras),
        episodes=_episode_rows(dataset, checked),
        player=shown,
        tokens=tokens,
        scores=scores,
        errors=errors,
        caveat=CAVEAT,
    )


def _episode_rows(dataset: Dataset, checked: CheckResult) -> list[dict[str, Any]]:
    kinds = defaultdict(list)
    for finding in checked.findings:
        kinds[finding.episode].append(finding.kind)
    return [
        {
            "id": episode.id,
            "steps": len(episode),
            "seconds": round(len(episode) / dataset.fps, 2) if dataset.fps else None,
            "task": episode.instruction,
            "findings": kinds[episode.id],
        }
        for episode in islice(dataset, MOST_ROWS)
    ]


def _tokens(dataset: Dataset, tokenizer: Tokenizer | None) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    """What the policy's tokenizer costs, or else the default one, beside the other kinds."""
    if dataset.action_layout.is_discrete:
        return None, None
    shown = tokenizer or fit_tokenizer("uniform", dataset)
    audit = shown.audit(spread_sample(dataset))
    ranges = np.where(audit.range > 0, audit.range, 1)
    context = {"audit": audit, "vocab_size": shown.vocab_size, "comparison": compare_kinds(dataset)}
    return context, {"joints": audit.names, "RMS": audit.rms_error / ranges, "worst": audit.max_error / ranges}
