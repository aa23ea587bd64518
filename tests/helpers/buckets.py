"""An S3 server on loopback, behind a proxy that logs requests and adds delay and faults."""

import gc
import http.client
import logging
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import h5py
import numpy as np
import pytest

import gymreel

KEY, SECRET, TOKEN = "MADEUPKEYID12345", "made-up-secret-0123456789", "made-up-session-token"


def epoch(ds, **options):
    made = gymreel.batches(ds, gymreel.fit_io(ds, history=2), 4, **options)
    return [
        [np.asarray(each).tobytes() for each in (*batch.observation.values(), batch.action, batch.episode, batch.step)]
        for batch in made
    ]


def send_epoch(pipe, ds):
    pipe.send(epoch(ds))


def send_epoch_while_threads_free_h5py_objects(pipe, url):
    """As the collector may, at any call on any thread. Each then stops while another thread is inside h5py."""
    threading.setprofile(lambda _, event, __: event == "call" and h5py.h5s.create(h5py.h5s.SCALAR))
    pipe.send(epoch(gymreel.open_dataset(url), threads=4))


class Request(NamedTuple):
    method: str
    path: str
    size: int


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):  # a client that has given up
        pass


@contextmanager
def serving(handler):
    """The address of a server with this request handler."""
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None, "disable_nagle_algorithm": True})
    with _Server(("127.0.0.1", 0), quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # These threads share the reader's process. One that collected an h5py object would wait for the read it serves.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            if was_collecting:
                gc.enable()
            server.shutdown()


@contextmanager
def s3_server():
    """The port of moto's S3."""
    pytest.importorskip("obstore")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


class Bucket:
    """A new bucket. `fault(method, path)` may give "cut", "stall", or a status to answer with."""

    def __init__(self, port, name):
        self._port, self.name, self.url = port, name, f"s3://{name}"
        self.requests, self.fault, self.delay = [], lambda method, path: None, 0
        self.session_token = None  # any other has expired
        self.send("PUT", f"/{name}")

    def send(self, method, path, body=b"", headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        public = {"x-amz-acl": "public-read", "Content-Type": "application/octet-stream"}
        signed = {"Authorization": f"AWS4-HMAC-SHA256 Credential={KEY}/20270101/us-east-1/s3/aws4_request"}
        connection.request(method, path, body, headers or public | signed)
        answer = connection.getresponse()
        content = answer.read()
        connection.close()
        return answer, content

    def put(self, key, content):
        from urllib.parse import quote

        assert self.send("PUT", quote(f"/{self.name}/{key}"), content)[0].status == 200

    def upload(self, folder, prefix="set"):
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"{self.url}/{prefix}"

    def fetched(self, part=""):
        """The bytes given of the objects with `part` in their name."""
        return sum(each.size for each in self.requests if part in each.path and "?" not in each.path)

    @contextmanager
    def proxied(self):
        bucket = self

        class Proxy(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def relay(self):
                fault = bucket.fault(self.command, self.path)
                if bucket.session_token not in (None, self.headers["x-amz-security-token"]):
                    fault = 400
                time.sleep(1 if fault == "stall" else bucket.delay)
                if isinstance(fault, int):  # as S3 does, it repeats what it was sent
                    code = {400: "ExpiredToken", 403: "InvalidAccessKeyId"}.get(fault, "SlowDown")
                    body = f"<Error><Code>{code}</Code><Sent>{self.headers}</Sent></Error>".encode()
                    status, headers = fault, [("Content-Length", len(body))]
                else:
                    answer, body = bucket.send(self.command, self.path, headers=dict(self.headers))
                    status, headers = answer.status, answer.getheaders()
                    bucket.requests.append(Request(self.command, self.path, len(body)))
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() != "connection":
                        self.send_header(name, value)
                self.end_headers()
                self.close_connection = fault == "cut"
                with suppress(OSError):
                    self.wfile.write(
                        b"" if self.command == "HEAD" else body[: len(body) // 2 if fault == "cut" else None]
                    )

            do_GET = do_HEAD = relay

        with serving(Proxy) as self.endpoint:
            self.options = {"endpoint": self.endpoint, "region": "us-east-1", "access_key_id": KEY}
            self.options |= {"secret_access_key": SECRET, "session_token": TOKEN}
            self.environment = {f"AWS_{name.upper()}": value for name, value in self.options.items()}
            yield self
