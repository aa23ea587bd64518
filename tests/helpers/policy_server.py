"""A server on loopback that speaks openpi's protocol."""

import threading
from contextlib import contextmanager

import pytest


@contextmanager
def serving(infer):
    """Yields the address, and the list that gets each request."""
    packing = pytest.importorskip("openpi_client.msgpack_numpy")
    from websockets.sync.server import serve

    def answer(connection):
        connection.send(packing.packb({}))
        for message in connection:
            requests.append(packing.unpackb(message))
            reply = infer(requests[-1])
            connection.send(reply if isinstance(reply, str) else packing.packb(reply))

    requests = []
    with serve(answer, "127.0.0.1", 0, compression=None, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", requests
