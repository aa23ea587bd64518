"""A server that speaks openpi's websocket protocol, as a policy."""

import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ...support.arguments import flag, positive_number
from ...support.errors import ConfigError, require, unknown
from .outputs import wrong_output
from .policy import ChunkPolicy, PerObservation, Policy, entries_of, is_image, rows_of


def is_address(policy: Any) -> bool:
    return isinstance(policy, str) and policy.startswith(("ws://", "wss://"))


class OpenPIPolicy(ChunkPolicy):
    """Sends each observation to a policy server of openpi. It connects at first use.

    Args:
        address: Such as "ws://localhost:8000".
        keys: The server's names, each with the observation's entry: {"observation/image": "top"}. A dot nests, on
            either side: {"images.cam_high": "pixels.top"}. By default the observation is sent as it is.
        prompt: The task in words; by default the observation's instruction, if it has one.
        channel_first: Send images as (3, H, W), as openpi's ALOHA policies take them.
        api_key: For a server that asks for one.
        timeout: The most seconds to wait for an answer, or None for no limit. A first answer can take minutes.
    """

    def __init__(
        self,
        address: str,
        keys: Mapping[str, str] | None = None,
        prompt: str | None = None,
        channel_first: bool = False,
        api_key: str | None = None,
        timeout: float | None = 600,
    ) -> None:
        if not is_address(address):
            raise ConfigError(f'address must start with ws:// or wss://, as "ws://localhost:8000", not {address!r}')
        if not isinstance(keys or {}, Mapping):
            raise ConfigError(f"keys must map the server's names to the observation's entries, not {keys!r}")
        self.address, self.keys, self.prompt = address, keys, prompt
        self.channel_first = flag("channel_first", channel_first)
        self.timeout = None if timeout is None else positive_number("timeout", timeout)
        self._api_key = api_key
        self._connection: Any = None

    def chunks(self) -> Policy:
        return PerObservation(self.infer, stateless=True)

    def steps(self, execute: int | None) -> Policy:
        return PerObservation(partial(_Broker, self, execute))

    def infer(self, observation: Any) -> Any:
        """The server's chunk for one observation: an array (horizon, A), or a dict of such for named groups."""
        request = self._request(observation)
        reply = self._exchange(request)
        groups = {name: part for name, part in entries_of(reply).items() if name.startswith(("action.", "actions."))}
        if groups:
            return {name.removeprefix("actions."): np.atleast_2d(part) for name, part in groups.items()}
        if not isinstance(reply, Mapping) or "actions" not in reply:
            raise wrong_output(reply, f'a dict with the entry "actions" from {self.address}')
        return np.atleast_2d(reply["actions"])

    def close(self) -> None:
        """Close the connection. The next use opens another."""
        if self._connection is not None:
            self._connection = None
            self._disconnect()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_connection": None, "_disconnect": None}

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

    def _exchange(self, request: Mapping[str, Any]) -> Any:
        packing = require("openpi_client.msgpack_numpy", "openpi")
        message = packing.packb(request)
        try:
            connection = self._connection or self._connect()
            connection.send(message)
            reply = connection.recv(self.timeout)
        except BaseException as error:
            self.close()  # else a late reply would pass for that of the next request
            if isinstance(error, TimeoutError):
                advice = "give OpenPIPolicy a longer timeout="
                raise TimeoutError(f"{self.address} gave no answer in {self.timeout} s; {advice}") from None
            if isinstance(error, OSError | require("websockets.exceptions", "openpi").WebSocketException):
                raise ConnectionError(f"no policy server answers at {self.address}: {error}") from error
            raise
        if isinstance(reply, str):
            self.close()  # as the server does
            raise RuntimeError(f"the policy server at {self.address} failed:\n{reply}")
        return packing.unpackb(reply)

    def _connect(self) -> Any:
        connect = require("websockets.sync.client", "openpi").connect
        headers = {"Authorization": f"Api-Key {self._api_key}"} if self._api_key else None
        # A server answers no ping while its model runs, and JAX can compile for minutes.
        patience = {"open_timeout": self.timeout, "ping_timeout": None, "close_timeout": 1}
        opened = ExitStack()
        self._connection = opened.enter_context(
            connect(self.address, compression=None, max_size=None, additional_headers=headers, **patience)
        )
        self._disconnect = weakref.finalize(self, opened.close)
        self._connection.recv(self.timeout)  # the server's metadata
        return self._connection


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
