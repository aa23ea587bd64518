"""Reading the files that come with other people's models."""

import json
from pathlib import Path
from typing import Any

from ..support.errors import ConfigError, listed, unknown
from ..support.files import PathLike

FAST_CONFIG = "processor_config.json"
OPENVLA_STATISTICS = "dataset_statistics.json"


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path.name}: {error.strerror}") from error
    if content.startswith(b"version https://git-lfs"):
        raise ConfigError(f"{path.name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path.name} is not valid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise ConfigError(f"{path.name} holds no JSON object")
    return fields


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
