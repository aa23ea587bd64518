"""Where a tokenizer comes from: fitted by its kind's name, saved by gymreel, or published with a model."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ..support.arguments import as_path, one_of, whole_number
from ..support.errors import ConfigError, listed, unknown
from ..support.files import PathLike
from ..support.json_files import loading, read_json
from .binned import UniformTokenizer
from .codebook import FittedTokenizer, QuantileTokenizer
from .fast import FAST_CONFIG, FASTTokenizer, read_fast_folder
from .layout import space_from_json
from .published import OPENVLA_STATISTICS, OpenVLATokenizer, RT1Tokenizer, openvla_statistics
from .samples import Samples
from .tokenizer import TOKENIZER_FILE, Tokenizer

CLASSES: dict[str, type[Tokenizer]] = {
    cls.kind: cls
    for cls in (UniformTokenizer, QuantileTokenizer, FittedTokenizer, RT1Tokenizer, OpenVLATokenizer, FASTTokenizer)
}
KINDS = tuple(CLASSES)


def options_of(kind: str) -> list[str]:
    """The names of the options that a kind is fitted with."""
    return [*inspect.signature(CLASSES[one_of("tokenizer", kind, KINDS)].fit).parameters][1:]


def fit_tokenizer(
    kind: str,
    data: Any,
    vocab_size: int | None = None,
    *,
    state: Any = None,
    space: spaces.Space | None = None,
    names: Sequence[str] | None = None,
    **options: Any,
) -> Tokenizer:
    """Fit a tokenizer of one of the `KINDS`.

    Args:
        data: A dataset, an (N, A) array, a list of such episodes, a dict of arrays, or just an action space.
        vocab_size: By default 256, or 32000 for `openvla` and 1024 for `fast`.
        state: With `relative=True` and arrays, the state at each action.
        space: The action space, where it should not be the narrowest that holds the data.
        names: The joints' names. A dataset brings its own.
        options: The kind's own, such as `relative=True`, and `horizon=` for the chunks that they will code.
    """
    known = options_of(kind)
    if "relative" not in known and isinstance(options.get("relative"), bool | np.bool_) and not options["relative"]:
        del options["relative"]
    for option in options:
        if option not in known:
            raise ConfigError(unknown(f"option of the {kind} tokenizer", option, [*known, "space", "names"]))
    if vocab_size is not None:
        options["vocab_size"] = vocab_size
    return CLASSES[kind].fit(data if isinstance(data, Samples) else Samples(data, state, space, names), **options)


def load_tokenizer(path: PathLike, **options: Any) -> Tokenizer:
    """Open a file that `Tokenizer.save` wrote, an OpenVLA checkpoint or its statistics, or a FAST tokenizer's folder.

    Args:
        options: For OpenVLA, `unnorm_key=` to choose a dataset. For FAST, `horizon=` and either `action_dim=`,
            `space=`, or `q01=` and `q99=`. Both also take their constructor's keywords.
    """
    path = as_path("path", path)
    with loading(path):
        return _load(path, options)


def requested(tokenizer: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """A `tokenizer=` argument as its source (a kind, a path or an object) and its options. A dict holds both."""
    if not isinstance(tokenizer, Mapping):
        return tokenizer, options
    options = {**options, **tokenizer}
    return options.pop("kind", "uniform"), options


def is_kind(source: Any) -> bool:
    """Whether a tokenizer's source asks for one to be fitted."""
    return isinstance(source, str) and source in KINDS


def as_tokenizer(tokenizer: Tokenizer | PathLike, data: Any, **options: Any) -> Tokenizer:
    """The tokenizer that an argument stands for: itself, the one at a path, or one of a kind fitted to `data`."""
    if isinstance(tokenizer, Tokenizer):
        if options:
            raise ConfigError(f"a ready tokenizer takes no options, but got {listed(options)}")
        return tokenizer
    if is_kind(tokenizer):
        return fit_tokenizer(str(tokenizer), data, **options)
    is_path = isinstance(tokenizer, str) and (not tokenizer.isidentifier() or Path(tokenizer).exists())
    if is_path or isinstance(tokenizer, os.PathLike):
        return load_tokenizer(tokenizer, **options)
    raise ConfigError(f"{unknown('tokenizer', tokenizer, KINDS)}, or the path of a saved one")


def _load(path: Path, options: dict[str, Any]) -> Tokenizer:
    if path.is_dir():
        if (path / FAST_CONFIG).exists() and "min_token" in read_json(path / FAST_CONFIG):
            return _published_fast(path, **options)
        files = [path / name for name in (OPENVLA_STATISTICS, "config.json") if (path / name).exists()]
        if not files:
            raise ConfigError(f"the folder has neither FAST's {FAST_CONFIG} nor OpenVLA's {OPENVLA_STATISTICS}")
        path = files[0]
    fields = read_json(path)
    if TOKENIZER_FILE.matches(fields):
        if options:
            raise ConfigError(f"a saved tokenizer is complete and takes no options, but got {listed(options)}")
        return tokenizer_from_dict(fields)
    statistics = openvla_statistics(fields, options.pop("unnorm_key", None))
    if statistics is None:
        raise ConfigError("this is neither a saved tokenizer nor OpenVLA's statistics; for FAST, give the folder")
    return OpenVLATokenizer.from_statistics(statistics, **options)


def tokenizer_from_dict(fields: dict[str, Any]) -> Tokenizer:
    """The tokenizer whose `to_dict` gave `fields`."""
    arguments = TOKENIZER_FILE.content(fields)
    cls: Any = CLASSES[one_of("kind", arguments.pop("kind"), KINDS)]
    tokenizer = cls(space_from_json(arguments.pop("space")), **arguments)
    # A default in place of a lost entry would give the tokens another meaning.
    for key in tokenizer.to_dict().keys() - fields.keys():
        raise KeyError(key)
    return tokenizer


def _published_fast(
    folder: Path,
    horizon: int | None = None,
    action_dim: int | None = None,
    space: spaces.Space | None = None,
    **options: Any,
) -> FASTTokenizer:
    vocabulary, config = read_fast_folder(folder)
    horizon = config.get("time_horizon") if horizon is None else horizon
    q01 = options.get("q01")
    if action_dim is None:
        action_dim = config.get("action_dim") if q01 is None else np.size(q01)
    if horizon is None or (space is None and action_dim is None):
        raise ConfigError(
            "this FAST tokenizer does not say how large a chunk is; open it with "
            "load_tokenizer(folder, horizon=..., action_dim=...) or fit_tokenizer('fast', dataset, pretrained=folder)"
        )
    if space is None:
        space = spaces.Box(-np.inf, np.inf, (whole_number("action_dim", action_dim, 1, 10_000),))
    return FASTTokenizer(space, horizon, **vocabulary, **options)
