"""The real huggingface_hub client, against a stand-in for the hub on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import pytest

pytest.importorskip("huggingface_hub")
sets = pytest.importorskip("helpers.lerobot_sets")
COMMIT = "c0ffee" + "0" * 34


@pytest.fixture
def hub(tmp_path):
    """Serves lab/toy at the tag v2.1; `main` is ahead. Gives a function to run a script, and the files downloaded."""
    root, downloaded = sets.write_v2(tmp_path / "served", sets.episodes_of([3, 4, 5])), []
    (root / "meta/stats.json").write_text(json.dumps({"action": {"min": [-2] * 14, "max": [3] * 14}}))
    sets.edit_info(root, lambda info: info["features"].update({sets.WRIST: {"dtype": "video"}}))  # it has no files
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}
    oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            path = unquote(urlparse(self.path).path)
            name = path.partition(f"/resolve/{COMMIT}/")[2]
            if "/lab/toy/tree/" in path:
                body = json.dumps([{"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files])
            else:
                body = json.dumps({"id": "lab/toy", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]})
            body = files.get(name, body.encode())
            revision = path.partition("/revision/")[2]
            body = body.replace(COMMIT.encode(), b"f" * 40) if revision == "main" else body
            is_here = (
                "/lab/toy" in path and revision in ("", "main", "v2.1") and (name in files or "/resolve/" not in path)
            )
            self.send_response(200 if is_here else 404)
            if not is_here and "/lab/toy" in path:
                self.send_header("X-Error-Code", "RevisionNotFound" if revision else "EntryNotFound")
            for header in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": oids.get(name)}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                downloaded.extend([name] if name else [])
                self.wfile.write(body)

        do_GET = do_HEAD = answer

    def run(script, **more):
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        environment = (
            {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | settings | {"NO_PROXY": "*"} | more
        )
        command = [sys.executable, "-c", f"import gymnasium, gymreel\n{script}"]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=100)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield run, downloaded
        server.shutdown()


def test_only_the_episodes_asked_for_are_fetched_and_bounds_are_the_whole_sets(hub):
    run, downloaded = hub
    result = run(
        "env = gymnasium.make('gymreel/Replay-v0', dataset='lab/toy', episodes=[2], cameras=['top'])\n"
        "observation, info = env.reset()\n"
        "print(info['episode_id'], observation['top'].shape, env.action_space.low.max(), env.action_space.high.min())"
    )
    assert result.stdout.strip() == "2 (32, 48, 3) -2.0 3.0", result.stderr
    data = sorted(name.rpartition("/")[2] for name in downloaded if not name.startswith("meta/"))
    assert data == ["episode_000002.mp4", "episode_000002.parquet"]
    assert run("print(gymreel.open_dataset('lab/toy').lengths)").stdout.strip() == "[3 4 5]"
    assert len(set(downloaded)) == len(downloaded)


def test_an_unknown_id_says_that_it_is_neither_here_nor_there(hub):
    assert (
        "DatasetError: lab/other: no such folder here, and the hub"
        in hub[0]("gymreel.open_dataset('lab/other')").stderr
    )


def test_an_id_opens_beside_a_folder_of_its_owners_name_and_offline(hub, tmp_path):
    (tmp_path / "lab").mkdir()
    script = "print(gymreel.open_dataset('lab/toy').path.name)"
    assert hub[0](script).stdout.strip() == hub[0](script, HF_HUB_OFFLINE="1").stdout.strip() == COMMIT


def test_the_scheme_means_the_hub_even_where_the_path_is_on_disk(hub, tmp_path):
    sets.write_v2(tmp_path / "lab/toy", sets.episodes_of([2]))
    result = hub[0]("print([len(gymreel.open_dataset(path)) for path in ('lab/toy', 'hf://lab/toy')])")
    assert result.stdout.strip() == "[1, 3]", result.stderr
