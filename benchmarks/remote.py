"""Shuffled batches from a remote LeRobot set, beside lerobot's StreamingLeRobotDataset.

A server on loopback stands in for the hub and for S3, and answers each request 30 ms late. It shares the cores.
Each run has a process of its own and empty caches. Opening is timed, and imports are not.
"""

import hashlib
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.parse import parse_qsl, unquote, urlsplit

from .harness import RESULTS, Comparison, in_new_process, report
from .training import BATCH_SIZE, FPS, HORIZON, SIZE

DELAY = 0.03
COMMIT, DAY = "c0ffee" + "0" * 34, "2025-01-01T00:00:00.000Z"
SETS = RESULTS / "data"

_sent = multiprocessing.Value("q", 0)


@cache
def files_of(name: str) -> dict[str, int]:
    paths = sorted(path for path in (SETS / name).rglob("*") if path.is_file())
    return {path.relative_to(SETS / name).as_posix(): path.stat().st_size for path in paths}


def etag(file: str) -> str:
    return hashlib.sha1(file.encode()).hexdigest()


class StandIn(BaseHTTPRequestHandler):
    """Serves each set as lab/NAME on the hub, and as s3://lab/NAME."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self) -> None:
        time.sleep(DELAY)
        url = urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if match := re.fullmatch(r"/datasets/lab/(\w+)/resolve/[^/]+/(.+)|/lab/(\w+)/(.+)", path):
            self.send_file(*filter(None, match.groups()))
        elif match := re.fullmatch(r"/api/datasets/lab/(\w+)/?([\w-]*)/?[^/]*/?(.*)", path):
            self.send(200, json.dumps(self.hub_answer(*match.groups(), query, form)).encode())
        elif path == "/lab":
            self.send(200, self.listing(query["prefix"].strip("/"), int(query.get("continuation-token", 0))).encode())
        else:
            self.send(404, b"")

    do_GET = do_HEAD = do_POST = answer

    def hub_answer(self, name: str, kind: str, folder: str, query: dict[str, str], form: str) -> Any:
        files = files_of(name)
        entries = [{"type": "file", "path": file, "size": size, "oid": etag(file)} for file, size in files.items()]
        folders = {parent.as_posix() for file in files for parent in Path(file).parents[:-1]}
        entries += [{"type": "directory", "path": each, "size": 0, "oid": etag(each)} for each in sorted(folders)]
        if kind == "refs":
            return {"branches": [], "converts": [], "tags": [{"name": "v3.0", "ref": "v3.0", "targetCommit": COMMIT}]}
        if kind == "paths-info":
            return [entry for entry in entries if ("paths", entry["path"]) in parse_qsl(form)]
        if kind == "tree":
            below = re.escape(folder) + "/?" + (".+" if query.get("recursive", "").lower() == "true" else "[^/]+")
            return [entry for entry in entries if re.fullmatch(below, entry["path"])]
        return {"id": f"lab/{name}", "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}

    def listing(self, name: str, start: int) -> str:
        files = list(files_of(name).items())
        row = "<Contents><Key>{}/{}</Key><Size>{}</Size><ETag>{}</ETag><LastModified>{}</LastModified></Contents>"
        rows = [row.format(name, file, size, etag(file), DAY) for file, size in files[start : start + 1000]]
        more = f"<NextContinuationToken>{start + 1000}</NextContinuationToken>" if files[start + 1000 :] else ""
        return f"<ListBucketResult>{''.join(rows)}{more}</ListBucketResult>"

    def send_file(self, name: str, file: str) -> None:
        if (size := files_of(name).get(file)) is None:
            self.send(404, b"", {"X-Error-Code": "EntryNotFound"})
            return
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(span[1]), min(int(span[2] or size) + 1, size)) if span else (0, size)
        headers = {"ETag": etag(file), "X-Repo-Commit": COMMIT, "Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"}
        headers |= {"Content-Range": f"bytes {start}-{stop - 1}/{size}"} if span else {}
        self.send(206 if span else 200, b"", headers | {"Content-Length": stop - start})
        if self.command == "GET":
            with _sent.get_lock():
                _sent.value += stop - start
            with (SETS / name / file).open("rb") as source:
                self.connection.sendfile(source, start, stop - start)

    def send(self, status: int, body: bytes, headers: dict[str, Any] | None = None) -> None:
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_: Any) -> None:
        """A client has gone, as each does after its first batch."""


@contextmanager
def standing_in() -> Iterator[None]:
    """Run the server, and point every client at it."""
    with Server(("127.0.0.1", 0), StandIn) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {name: text for name, text in os.environ.items() if not name.startswith(("AWS_", "HF_"))}
        settings |= {"HF_ENDPOINT": address, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        settings |= {"AWS_ENDPOINT": address, "AWS_REGION": "us-east-1", "NO_PROXY": "*"}
        settings |= {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up"}
        try:
            with patch.dict(os.environ, settings, clear=True):
                yield
        finally:
            process.kill()


def timed(batch_sizes: Callable[[], Iterable[int]], most_samples: float) -> tuple[float, float]:
    """Samples a second, and the seconds until the first batch."""
    start, first, samples = time.perf_counter(), 0.0, 0
    for size in batch_sizes():
        first, samples = first or time.perf_counter() - start, samples + size
        seconds = time.perf_counter() - start
        if samples >= most_samples:
            break
    return samples / seconds, first


def ours(path: str, most_samples: float) -> tuple[float, float]:
    import gymreel

    client = {"s3:": "obstore.store", "hf:": "huggingface_hub.hf_api"}.get(path[:3], "gymreel")
    for module in (client, "cv2", "pyarrow.parquet", "gymreel.frames.video_reader", "gymreel.samples.loader.loader"):
        import_module(module)

    def batch_sizes() -> Iterable[int]:
        dataset = gymreel.open_dataset(path, stream=True)
        io = gymreel.fit_io(dataset, image_size=SIZE, horizon=HORIZON)
        return (len(batch.step) for batch in gymreel.batches(dataset, io, BATCH_SIZE))

    return timed(batch_sizes, most_samples)


def lerobot(hub_id: str, most_samples: float, workers: int) -> tuple[float, float]:
    import torch
    from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset
    from torchcodec.decoders import VideoDecoder
    from torchvision.transforms import v2

    VideoDecoder(next((SETS / "lerobot_av1").rglob("*.mp4")))  # without FFmpeg's libraries, lerobot would use PyAV
    offsets = {"action": [step / FPS for step in range(HORIZON)]}
    options = {"delta_timestamps": offsets, "image_transforms": v2.Resize(SIZE), "return_uint8": True}

    def batch_sizes() -> Iterable[int]:
        dataset = StreamingLeRobotDataset(hub_id, video_backend="torchcodec", **options)
        return (len(batch["action"]) for batch in torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=workers))

    return timed(batch_sizes, most_samples)


class Run(NamedTuple):
    speed: float
    first_batch: float  # seconds
    fetched: float  # as a share of the set


def run(contender: Callable[..., Any], where: str, folder: Path, most_samples: float = 1e9, *more: int) -> Run:
    """`where` is what stands before the set's name in its path."""
    call = f"{contender.__name__}{(where + folder.name, most_samples, *more)!r}"
    _sent.value = 0
    caches = ("XDG_CACHE_HOME", "HF_HOME", "HF_LEROBOT_HOME")
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, dict.fromkeys(caches, empty)):
        printed = in_new_process(f"from benchmarks.remote import *; print(json.dumps({call}))")
    return Run(*json.loads(printed.splitlines()[-1]), _sent.value / sum(files_of(folder.name).values()))


def race(folder: Path, rounds: int, rival_workers: Iterable[int], most_samples: float = 1e9) -> dict[str, Run]:
    """The medians of contenders that take turns. The rival counts with its best number of workers."""
    places = {"local": f"{SETS}/", "S3": "s3://lab/", "hub": "hf://lab/"}
    calls = {name: (ours, where, folder, most_samples) for name, where in places.items()}
    calls |= {f"lerobot, {count} workers": (lerobot, "lab/", folder, most_samples, count) for count in rival_workers}
    turns = [{name: run(*call) for name, call in calls.items()} for _ in range(rounds)]
    runs = {name: Run(*map(statistics.median, zip(*(turn[name] for turn in turns), strict=True))) for name in calls}
    for name, (speed, first_batch, fetched) in runs.items():
        whole = f", {speed:,.0f} samples/s, fetched {fetched:.2f}× the set" if most_samples > BATCH_SIZE else ""
        print(f"{folder.name}, {name}: first batch after {first_batch:.2f} s{whole}", flush=True)
    return runs | {"lerobot": max(runs[name] for name in runs if name not in places)}


def main() -> None:
    from gymreel.support.process import usable_cores

    from .recordings import lerobot_av1, lerobot_av1_1000, lerobot_av1_tenfold, made

    small, tenfold, thousand = map(made, (lerobot_av1, lerobot_av1_tenfold, lerobot_av1_1000))
    with standing_in():
        races = {"one cold epoch": race(small, 2, {usable_cores(), 4})}
        races["ten times the size"] = race(tenfold, 1, [usable_cores()])
        race(thousand, 1, [usable_cores()], BATCH_SIZE)
    print("Targets: the first batch in 2 s, and in 10 s for 1,000 episodes; at most 1.3× the set is fetched.\n")
    rows = []
    for work, runs in races.items():
        hub, s3, local, rival = (runs[name].speed for name in ("hub", "S3", "local", "lerobot"))
        rows.append(Comparison(f"Batches from the hub, {work}", "lerobot streaming", hub, rival, 2, "samples/s"))
        rows.append(Comparison(f"Batches from S3, {work}", "gymreel on local files", s3, local, 0.8, "samples/s"))
    report("remote", rows)


if __name__ == "__main__":
    main()
