"""Reading a set on the hub where it lies: the real client, against stand-ins for the hub and for its storage."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

import pytest

from helpers.buckets import serving
from helpers.every_format import BUILDERS

pytest.importorskip("huggingface_hub")
COMMIT, TOKEN, SIGNATURE = "c0ffee" + "0" * 34, "hf_madeUpToken", "made-up-signature"

SCRIPT = """
import pickle, sys, gymreel
from helpers.buckets import epoch

ds = gymreel.open_dataset("lab/toy", stream=True, storage_options={"token": sys.argv[1], "max_retries": 3})
print(ds.path, epoch(pickle.loads(pickle.dumps(ds))) == epoch(gymreel.open_dataset("served")))
try:
    gymreel.open_dataset("lab/toy", stream=True, storage_options={"token": "hf_wrongToken"})
except gymreel.DatasetError as error:
    print(error)
"""


@pytest.mark.parametrize("name", ["lerobot-v3", "rlds"])
def test_a_private_set_streams_from_signed_addresses_that_expire(name, tmp_path):
    (root := tmp_path / "served").mkdir()
    BUILDERS[name](root)
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}
    signed, tokens_in_storage = [], set()

    class Handler(BaseHTTPRequestHandler):
        def send(self, status, body=b"", **headers):
            self.send_response(status)
            for key, value in (headers | {"Content_Length": len(body)}).items():
                self.send_header(key.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

    class Storage(Handler):
        def do_GET(self):
            tokens_in_storage.add(self.headers["Authorization"])
            if self.path not in signed:
                return self.send(403)
            signed.remove(self.path)  # each address works once
            content = files[unquote(urlsplit(self.path).path)[1:]]
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            return self.send(206, content[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(content)}")

    class Hub(Handler):
        def do_GET(self):
            path = urlsplit(self.path).path
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.send(401)
            if file := path.partition(f"/resolve/{COMMIT}")[2]:
                signed.append(address := f"{file}?{SIGNATURE}={os.urandom(4).hex()}")
                return self.send(302, Location=storage + address)
            if f"/tree/{COMMIT}" in path:
                entries = [{"type": "file", "path": n, "size": len(files[n]), "oid": n} for n in files]
                return self.send(200, json.dumps(entries).encode())
            if path.endswith("/revision/main"):
                return self.send(200, json.dumps({"id": "lab/toy", "sha": COMMIT}).encode())
            return self.send(404, X_Error_Code="RevisionNotFound")

    with serving(Storage) as storage, serving(Hub) as hub:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        environment |= {"NO_PROXY": "*", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", SCRIPT, TOKEN]
        result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert result.stdout.startswith(f"hf://lab/toy@{COMMIT} True\nlab/toy: access was refused"), result.stderr
    assert not any(secret in result.stdout + result.stderr for secret in ("Token", SIGNATURE))
    assert tokens_in_storage == {None}
    assert not list((tmp_path / "home").rglob("*.mp4"))
