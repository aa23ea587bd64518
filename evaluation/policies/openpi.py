"""A server that speaks openpi's websocket protocol, as a policy."""

import logging
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ...support.errors import ConfigError, require, unknown
from .outputs import wrong_output
from .policy import ChunkPolicy, PerObservation, Policy, entries_of, is_image, rows_of


def is_address(policy: Any) -> bool:
    return isinstance(policy, str) and policy.startswith(("ws://", "wss://"))


class OpenPIPolicy(ChunkPolicy):
    """Sends each observation to a policy server, through `openpi-client`. It connects at first use.

    Args:
        address: Such as "ws://localhost:8000".
        keys: The server's names, each with the observation's entry: {"observation/image": "top"}. A dot nests, on
            either side: {"images.cam_high": "pixels.top"}. By default the observation is sent as it is.
        prompt: The task in words; by default the observation's instruction, if it has one.
        channel_first: Send images as (3, H, W), as openpi's ALOHA policies take them.
        api_key: For a server that asks for one.
    """

    def __init__(
        self,
        address: str,
        keys: Mapping[str, str] | None = None,
        prompt: str | None = None,
        channel_first: bool = False,
        api_key: str | None = None,
    ) -> None:
        if not is_address(address):
            raise ConfigError(f'address must start with ws:// or wss://, as "ws://localhost:8000", not {address!r}')
        self.address, self.keys, self.prompt, self.channel_first = address, keys, prompt, channel_first
        self._api_key = api_key
        self._client: Any = None

    def chunks(self) -> Policy:
        return PerObservation(self.infer, stateless=True)

    def steps(self, execute: int | None) -> Policy:
        return PerObservation(partial(_Broker, self, execute))

    def infer(self, observation: Any) -> Any:
        """The server's chunk for one observation: an array (horizon, A), or a dict of such for named groups."""
        request = self._request(observation)
        reply = self._connected().infer(request)
        groups = {name: part for name, part in entries_of(reply).items() if name.startswith(("action.", "actions."))}
        if groups:
            return {name.removeprefix("actions."): np.atleast_2d(part) for name, part in groups.items()}
        if not isinstance(reply, Mapping) or "actions" not in reply:
            raise wrong_output(reply, f'a dict with the entry "actions" from {self.address}')
        return np.atleast_2d(reply["actions"])

    def close(self) -> None:
        """Close the connection. The next use opens another."""
        if self._client is not None:
            self._client = None
            self._disconnect()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client": None, "_disconnect": None}

    def _request(self, observation: Any) -> dict[str, Any]:
        entries = entries_of(observation)
        instruction = entries.pop("instruction", None) if self.keys is None else entries.get("instruction")
        prompt = self.prompt or instruction
        request: dict[str, Any] = {"prompt": str(prompt)} if prompt else {}
        if self.keys is None:
            given = observation if isinstance(observation, Mapping) else entries
            return request | self._laid_out({key: part for key, part in given.items() if key != "instruction"})
        for name, entry in self.keys.items():
            if entry not in entries:
                raise ConfigError(f"keys[{name!r}]: {unknown('observation entry', entry, entries)}")
            *parents, leaf = name.split(".")
            place = request
            for parent in parents:
                place = place.setdefault(parent, {})
            place[leaf] = self._laid_out(entries[entry])
        return request

    def _laid_out(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._laid_out(part) for key, part in value.items()}
        return np.moveaxis(value, -1, -3) if self.channel_first and is_image(value) else value

    def _connected(self) -> Any:
        if self._client is None:
            client_class = require("openpi_client.websocket_client_policy", "openpi").WebsocketClientPolicy
            with ExitStack() as cleanup:
                # The client logs to the root logger, which would configure the user's logging if it had no handler.
                logging.root.addHandler(handler := logging.NullHandler())
                cleanup.callback(logging.root.removeHandler, handler)
                try:
                    self._client = client_class(self.address, api_key=self._api_key)
                except OSError as error:
                    raise ConnectionError(f"no policy server answers at {self.address}: {error}") from error
            self._disconnect = weakref.finalize(self, self._client._ws.close)  # the client has no close of its own
        return self._client


class _Broker:
    """One episode's actions, a step at a time."""

    def __init__(self, server: OpenPIPolicy, execute: int | None) -> None:
        self._server, self._execute = server, execute
        self._waiting: deque[Any] = deque()

    def __call__(self, observation: Any) -> Any:
        if not self._waiting:
            chunk = self._server.infer(observation)
            actions = rows_of(chunk)
            if len(actions) < (self._execute or 1):
                raise wrong_output(chunk, f"a chunk of at least {self._execute or 1} actions")
            self._waiting.extend(actions[: self._execute])
        return self._waiting.popleft()
