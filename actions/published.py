"""Reading the files that come with other people's models."""

from pathlib import Path
from typing import Any

from ..support.errors import ConfigError, listed, unknown
from ..support.files import PathLike
from ..support.json_files import read_json

FAST_CONFIG = "processor_config.json"
OPENVLA_STATISTICS = "dataset_statistics.json"


def read_fast_folder(path: PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of FASTTokenizer that make up the vocabulary, and the whole config. None of its code is run."""
    folder = Path(path).expanduser()
    config = read_json(folder / FAST_CONFIG)
    nested = folder / "bpe_tokenizer" / "tokenizer.json"
    bpe = read_json(nested if nested.exists() else folder / "tokenizer.json")
    return {"bpe": bpe, **{key: config.get(key) for key in ("scale", "min_token", "vocab_size")}}, config


def openvla_statistics(fields: dict[str, Any], unnorm_key: str | None) -> dict[str, Any] | None:
    """One dataset's action statistics from a checkpoint's dataset_statistics.json or config.json, if it is either."""
    if _has_statistics(fields):
        return fields["action"]
    datasets = {name: entry for name, entry in fields.get("norm_stats", fields).items() if _has_statistics(entry)}
    if not datasets:
        return None
    if unnorm_key is None and len(datasets) > 1:
        raise ConfigError(f"it has statistics of several datasets; choose one with unnorm_key=: {listed(datasets)}")
    if unnorm_key is not None and unnorm_key not in datasets:
        raise ConfigError(unknown("unnorm_key", unnorm_key, datasets))
    return datasets[unnorm_key or next(iter(datasets))]["action"]


def _has_statistics(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("action"), dict)
