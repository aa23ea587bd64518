"""Opening a saved `PolicyIO`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..actions.chunks import MAX_HORIZON
from ..actions.layout import ActionLayout
from ..actions.loading import tokenizer_from_dict
from ..actions.positions import Offsets
from ..episodes.windows import MAX_HISTORY
from ..frames.resize import RESIZE_MODES, as_size
from ..support.arguments import one_of, whole_number
from ..support.errors import ConfigError
from ..support.files import PathLike
from ..support.json_files import loading, read_json
from .coding import ActionCoding
from .mixture_io import MIXTURE_IO_FILE, MixtureIO, mixture_io_from_dict
from .normalizer import Normalizer
from .policy_io import IO_FILE, PolicyIO, Signal


def load_io(path: PathLike) -> Any:
    """The `PolicyIO` or `MixtureIO` whose `save` wrote this file."""
    with loading(path):
        document = read_json(path)
        return (
            mixture_io_from_dict(document, io_from_dict)
            if MIXTURE_IO_FILE.matches(document)
            else io_from_dict(document)
        )


def as_any_io(io: PolicyIO | MixtureIO | PathLike) -> PolicyIO | MixtureIO:
    """What an `io=` argument stands for: itself, or the one at a path."""
    if isinstance(io, PolicyIO | MixtureIO):
        return io
    if not isinstance(io, str | os.PathLike):
        raise ConfigError(f"io must be what fit_io returned, or its saved file, not {io!r:.200}")
    return load_io(io)


def as_io(io: PolicyIO | MixtureIO | PathLike) -> PolicyIO:
    """`as_any_io`, where it must be of one robot."""
    if isinstance(found := as_any_io(io), MixtureIO):
        raise ConfigError(f"the io is for a mixture of {len(found.sources)} robots: choose one with `io.source(n)`")
    return found


def io_from_dict(document: Mapping[str, Any]) -> PolicyIO:
    """The io whose `to_dict` gave `document`."""
    fields = IO_FILE.content(document)
    return PolicyIO(
        camera_signals=_signals(fields["cameras"]),
        sensor_signals=_signals(fields["sensors"]),
        image_size=as_size("image_size", fields["image_size"]),
        resize=one_of("resize", fields["resize"], RESIZE_MODES),
        history=None if fields["history"] is None else whole_number("history", fields["history"], 1, MAX_HISTORY),
        normalize=fields["normalize"],
        coding=_coding(fields),
        classes=fields["classes"] and range(*fields["classes"]),
        action_names=fields["action_names"],
        state_names=fields["state_names"],
        instruction=fields["instruction"],
    )


def _signals(entries: Mapping[str, Any]) -> dict[str, Signal]:
    signals = {}
    for name, entry in entries.items():
        shape, normalizer = tuple(map(int, entry["shape"])), entry["normalizer"]
        signals[name] = Signal(
            shape, np.dtype(entry["dtype"]).name, normalizer and Normalizer.from_dict(normalizer, shape)
        )
    return signals


def _coding(fields: Mapping[str, Any]) -> ActionCoding:
    layout = ActionLayout.recorded(tuple((name, tuple(shape), dtype) for name, shape, dtype in fields["action_parts"]))
    return ActionCoding(
        layout,
        None if fields["horizon"] is None else whole_number("horizon", fields["horizon"], 1, MAX_HORIZON),
        fields["tokenizer"] and tokenizer_from_dict(fields["tokenizer"]),
        fields["offsets"] and Offsets(layout, **fields["offsets"]),
        fields["action_normalizer"] and Normalizer.from_dict(fields["action_normalizer"], (layout.width,)),
        fields["action_groups"],
    )
