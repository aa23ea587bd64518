"""Every kind of tokenizer, fitted to the same episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..actions import KINDS, fit_tokenizer
from ..episodes import Dataset
from ..support.terminal import progress

MOST_STEPS = 15_000
_RELATIVE_KINDS = ("uniform", "quantile", "fitted")
OWN_VOCABULARY = ("openvla", "fast")


@dataclass(frozen=True)
class KindComparison:
    """`kinds` is sorted by error, as a share of a joint's range. `unavailable` says why a kind is not among them."""

    episodes: int
    steps: int
    kinds: list[dict[str, Any]]
    unavailable: dict[str, str]

    @property
    def rows(self) -> list[list[Any]]:
        heading = ["kind", "vocabulary", "tokens a step", "RMS error", "worst error"]
        errors = ([f"{kind[key]:.3%}" for key in ("error", "worst_error")] for kind in self.kinds)
        return [
            heading,
            *(
                [kind["name"], kind["vocab_size"], kind["tokens_per_step"], *shares]
                for kind, shares in zip(self.kinds, errors, strict=True)
            ),
        ]


def spread_sample(dataset: Dataset) -> Dataset:
    """Episodes from all over the dataset, with about `MOST_STEPS` steps in all."""
    count = int(np.clip(MOST_STEPS / dataset.lengths.mean(), 1, len(dataset)))
    return dataset.select(np.linspace(0, len(dataset) - 1, count).astype(int).tolist())


def compare_kinds(dataset: Dataset, vocab_size: int | None = None, horizon: int | None = None) -> KindComparison:
    """`vocab_size` is for the kinds that bin each joint, and `horizon` for those that depend on a chunk's length."""
    sample = spread_sample(dataset)
    has_paired_state = any(column is not None for column in sample.position_columns())
    trials: list[tuple[str, str, dict[str, Any]]] = [
        (kind, kind, {"horizon": horizon} if kind == "fast" and horizon else {}) for kind in KINDS
    ]
    trials += [
        (f"{kind}, relative", kind, {"relative": True, "horizon": horizon})
        for kind in _RELATIVE_KINDS
        if has_paired_state
    ]
    kinds: list[dict[str, Any]] = []
    unavailable = {}
    for name, kind, options in progress(trials, "Comparing", "kind"):
        try:
            tokenizer = fit_tokenizer(kind, sample, None if kind in OWN_VOCABULARY else vocab_size, **options)
            audit = tokenizer.audit(sample)
        except (ValueError, ModuleNotFoundError) as error:
            unavailable[name] = str(error)
            continue
        kinds.append(
            {
                "name": name,
                "vocab_size": tokenizer.vocab_size,
                "tokens_per_step": audit.tokens_per_step,
                "error": audit.pooled_error,
                "worst_error": float((audit.max_error / np.where(audit.range > 0, audit.range, 1)).max()),
            }
        )
    kinds.sort(key=lambda kind: kind["error"])
    return KindComparison(len(sample), int(sample.lengths.sum()), kinds, unavailable)
