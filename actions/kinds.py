"""The kinds of tokenizer, and fitting one by name."""

import inspect
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from ..support.arguments import one_of
from ..support.errors import ConfigError, unknown
from .binned import UniformTokenizer
from .codebook import FittedTokenizer, QuantileTokenizer
from .fast import FASTTokenizer
from .openvla import OpenVLATokenizer
from .rt1 import RT1Tokenizer
from .samples import Samples
from .tokenizer import Tokenizer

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
    if "relative" not in known and options.get("relative") is False:
        del options["relative"]
    for option in options:
        if option not in known:
            raise ConfigError(unknown(f"option of the {kind} tokenizer", option, [*known, "space", "names"]))
    if vocab_size is not None:
        options["vocab_size"] = vocab_size
    return CLASSES[kind].fit(Samples(data, state, space, names), **options)
