"""The state of one layer of a stack: how a layer gives it, and the error where it cannot."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable


class SnapshotError(RuntimeError):
    """The state of `layer`, an env or a wrapper, cannot be captured or restored."""

    def __init__(self, layer: str, reason: str) -> None:
        super().__init__(layer, reason)
        self.layer, self.reason = layer, reason

    def __str__(self) -> str:
        return f"{self.layer}: {self.reason}"


@runtime_checkable
class Restorable(Protocol):
    """An env or a wrapper that takes part in snapshots. A vector env's two methods also take `env_ids`."""

    def get_snapshot(self) -> Any:
        """This layer's own state, without that of the env beneath, as any picklable value. It needs no copy."""

    def set_snapshot(self, state: Any) -> None:
        """Go back to a private copy of such a state. The layers beneath have gone back already."""


class StateAccess(NamedTuple):
    """The same two methods as functions of a layer, for classes of other libraries."""

    get: Callable[..., Any]
    set: Callable[..., None]


def attributes(*names: str) -> StateAccess:
    """For a layer whose state is these attributes. Some exist only after a reset."""

    def get(layer: Any) -> dict[str, Any]:
        own = layer.__dict__
        return {name: own[name] for name in names if name in own}

    return StateAccess(get, lambda layer, state: layer.__dict__.update(state))


STATELESS = StateAccess(lambda layer: None, lambda layer, state: None)
