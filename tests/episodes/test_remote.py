"""Recordings in a bucket and on a web server, against a real S3 server on loopback."""

import base64
import json
import multiprocessing
import pickle
import random
import shlex
import shutil
import signal
import threading
import time
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from queue import SimpleQueue
from urllib.parse import unquote

import av
import gymnasium
import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import gymreel
from gymreel.cli import main
from gymreel.episodes import check_dataset
from gymreel.episodes.containers import memory
from gymreel.episodes.containers.video import VideoTrack
from gymreel.episodes.remote import downloads
from gymreel.episodes.remote.urls import remote_file
from helpers import recordings as r
from helpers.buckets import KEY, SECRET, TOKEN, epoch, send_epoch, send_epoch_while_threads_free_h5py_objects, serving
from helpers.every_format import BUILDERS


def built(name, tmp_path):
    (root := tmp_path / "set").mkdir()
    BUILDERS[name](root)
    return root


def noise(steps, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (steps, 96, 128, 3), np.uint8)


def noisy_agilex(root, compression=None, episodes=3):
    for number in range(episodes):
        actions = r.numbers(30, 14, seed=number)
        r.write_agilex(
            root / f"episode_{number}.tfrecord", actions, actions, {"top": noise(30, number)}, "go", compression
        )
    return root


def size_of(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def forget(tmp_path=None):
    """As in a new process; with a folder, as on another machine."""
    for cache in (downloads.shared.recent, downloads.of_h5py.recent, memory.chunks, memory.tables):
        cache.clear()
    if tmp_path:
        shutil.rmtree(tmp_path / "cache")


@pytest.mark.parametrize("name", BUILDERS)
def test_every_format_gives_the_batches_of_a_local_copy(name, bucket, tmp_path):
    root = built(name, tmp_path)
    local = gymreel.open_dataset(root, robot="raw")
    remote = gymreel.open_dataset(url := bucket.upload(root), robot="raw")
    assert (remote.ids, remote.format, remote.path, remote.path.name) == (local.ids, local.format, url, "set")
    forget()
    assert epoch(remote) == epoch(local)
    copy, camera = pickle.loads(pickle.dumps(remote)), local.cameras[0]
    np.testing.assert_array_equal(copy[2].frames(camera)[:], local[2].frames(camera)[:])
    assert {each.method for each in bucket.requests} <= {"GET", "HEAD"}


def write_video(path, codec, options, movflags="", rotation=0, frames=40):
    with av.open(str(path), "w", options={"movflags": movflags} if movflags else {}) as video:
        stream = video.add_stream(codec, 30, options=options)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 128, 96, "yuv420p"
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2
        if rotation:
            stream.set_display_rotation(rotation)
        still = noise(1)[0]
        for number in range(frames):
            image = np.roll(still, number, axis=1) // 2 + noise(1, number)[0] // 4
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        video.mux(stream.encode())


VIDEOS = {
    "av1": ("v.mp4", "libsvtav1", {"g": "2", "preset": "12"}, "faststart"),
    "b-frames": ("v.mp4", "libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}),
    "freeing gop": ("v.mp4", "libx264", {"x264-params": "keyint=10:bframes=2:b-adapt=0:open-gop=1:scenecut=0"}),
    "open gop": ("v.mp4", "libx264", {"x264-params": "keyint=8:bframes=3:b-adapt=0:open-gop=1:scenecut=0"}),
    "hevc": ("v.mp4", "libx265", {"x265-params": "keyint=10:log-level=none", "preset": "ultrafast"}),
    "mpeg4": ("v.mp4", "mpeg4", {"g": "5", "b": "3M"}),
    "rotated": ("v.mp4", "libx264", {"g": "5"}, "", 90),
    "fragmented": ("v.mp4", "libx264", {"g": "5"}, "frag_keyframe+empty_moov"),
    "matroska": ("v.mkv", "libx264", {"g": "5"}),
}


@pytest.mark.parametrize("kind", VIDEOS)
def test_any_video_gives_the_frames_of_a_local_copy(kind, bucket, tmp_path):
    if kind == "rotated" and not hasattr(av.VideoStream, "set_display_rotation"):
        pytest.skip("this PyAV cannot write a rotation")
    name, *how = VIDEOS[kind]
    write_video(path := tmp_path / name, *how, frames=80)
    bucket.put(name, path.read_bytes())
    local, remote = VideoTrack.whole(path), VideoTrack.whole(remote_file(f"{bucket.url}/{name}", {}))
    assert (remote.shape, remote.places.tolist()) == (local.shape, local.places.tolist())
    if kind not in ("fragmented", "matroska"):
        assert bucket.fetched() < 0.25 * path.stat().st_size
    for steps in [range(80), [79], *(random.Random(seed).sample(range(80), 5) for seed in range(4))]:
        np.testing.assert_array_equal(remote.read(steps), local.read(steps))


def noisy(name, root):
    actions = r.numbers(120, 14)
    if name == "hdf5":
        r.write_aloha(root / "episode_0.hdf5", actions, actions, {"top": noise(120)})
    elif name == "zarr":
        zarr = pytest.importorskip("zarr")
        arrays = {
            "data/action": actions,
            "data/state": actions,
            "data/img": noise(120),
            "meta/episode_ends": np.array([60, 120]),
        }
        for key, values in arrays.items():
            zarr.open(
                str(root / "a.zarr" / key),
                mode="w",
                shape=values.shape,
                dtype=values.dtype,
                chunks=(8, *values.shape[1:]),
            )[:] = values
    else:
        pytest.importorskip("pyarrow")
        r.write_aloha(root.parent / "source/episode_0.hdf5", actions, actions, {"top": noise(120)})
        gymreel.episodes.export_lerobot(gymreel.open_dataset(root.parent / "source"), root, codec="h264")
    return root


@pytest.mark.parametrize("name", ["lerobot", "zarr", "hdf5"])
def test_opening_fetches_no_frames_and_an_epoch_each_once(name, bucket, tmp_path):
    url = bucket.upload(root := noisy(name, tmp_path / "set"))
    ds = gymreel.open_dataset(url)
    assert bucket.fetched() < 0.1 * size_of(root)
    made = epoch(ds, cache=tmp_path / "frames")
    assert 0.9 * size_of(root) < bucket.fetched() < 1.1 * size_of(root)
    assert len(bucket.requests) < 60
    forget()
    bucket.requests.clear()
    assert epoch(ds, cache=tmp_path / "frames") == made
    assert not bucket.requests


def test_any_ranges_give_their_bytes_with_a_disk_cache_that_keeps_its_bound(bucket, tmp_path):
    chance = random.Random(0)
    bucket.put("f", content := chance.randbytes(5_000_000))
    for options in ({}, {"cache_gb": 0.0025, "cache_folder": tmp_path / "bytes"}):
        file = remote_file(f"{bucket.url}/f", options)
        for _ in range(12):
            ranges = [
                (chance.randrange(5_000_100), chance.choice([0, 10, 5000, 900_000])) for _ in range(chance.randrange(6))
            ]
            wanted = [content[offset : offset + size] for offset, size in ranges]
            assert file.read_ranges(ranges) == wanted
            chance.choice([forget, tuple])()
            with file.open(ranges[::2]) as stream:
                assert [stream.seek(offset) * b"" + stream.read(size) for offset, size in ranges] == wanted
    assert 1e6 < size_of(tmp_path / "bytes") <= 2.5e6


def test_the_disk_cache_serves_later_runs_but_never_old_or_spoiled_bytes(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("GYMREEL_REMOTE_CACHE_GB", "0.01")
    for content in (b"a" * 200_000, b"b" * 200_000):
        bucket.put("f", content)
        bucket.requests.clear()
        assert [remote_file(f"{bucket.url}/f", {}).read() for _ in range(2)] == [content] * 2
        assert bucket.fetched() == len(content)
    stored = tmp_path / "cache/gymreel/fetched-bytes"
    stored.write_bytes(stored.read_bytes().replace(b"bbbb", b"bbbc"))
    assert remote_file(f"{bucket.url}/f", {}).read() == content


@pytest.mark.parametrize("fault", [503, 429, 500, 400, 403, "cut", "stall"])
def test_a_passing_fault_is_retried(fault, bucket, tmp_path):
    url, seen = bucket.upload(root := noisy_agilex(tmp_path / "set", episodes=1)), set()
    bucket.fault = lambda method, path: None if path in seen else seen.add(path) or fault
    ds = gymreel.open_dataset(url, storage_options={"timeout": 0.7} if fault == "stall" else None)
    forget()
    seen.clear()
    assert epoch(ds) == epoch(gymreel.open_dataset(root))
    assert seen


@pytest.mark.parametrize(("name", "fault"), [("agilex", 503), ("aloha", "cut"), ("lerobot-v3", 403), ("zarr", 400)])
def test_a_lasting_fault_names_the_object_and_is_never_damage(name, fault, bucket, tmp_path):
    name = next(each for each in BUILDERS if each.replace("_", "-").replace(" ", "-").startswith(name))
    url = bucket.upload(root := built(name, tmp_path))
    victim = max(
        (
            path
            for path in root.rglob("*")
            if (path.is_file() and "action" in str(path)) or path.suffix in (".mp4", ".hdf5", ".tfrecord")
        ),
        key=str,
    )
    key = victim.relative_to(root).as_posix()
    bucket.fault = lambda method, path: fault if path.endswith(key) else None
    with pytest.raises(gymreel.DatasetError, match=f"^{url}/{key}: .* 2 times") as raised:
        gymreel.open_dataset(url, on_error="skip", storage_options={"max_retries": 1})
    assert not any(secret in str(raised.getrepr(style="native")) for secret in (KEY, SECRET, TOKEN))
    bucket.fault = lambda method, path: None
    ds = gymreel.open_dataset(url, on_error="skip")
    assert (len(ds), ds.skipped) == (3, [])


def test_a_fault_in_training_or_checking_is_an_error_and_the_next_try_works(bucket, tmp_path):
    ds = gymreel.open_dataset(bucket.upload(noisy_agilex(tmp_path / "set")), storage_options={"max_retries": 0})
    made = epoch(ds)
    forget()
    bucket.fault = lambda method, path: 503 if "episode_1" in path else None
    for work in (epoch, check_dataset):
        with pytest.raises(gymreel.DatasetError, match=r"episode_1.tfrecord: reading it failed.*503.*SlowDown"):
            work(ds)
    bucket.fault = lambda method, path: None
    assert epoch(ds) == made


def test_a_changed_object_is_never_mixed_with_its_old_version(bucket, tmp_path):
    actions = r.numbers(9, 14)
    for seed in range(2):
        r.write_aloha(tmp_path / f"{seed}.hdf5", actions + seed, actions, {"top": noise(9, seed)})
    bucket.put("episode_0.hdf5", (tmp_path / "0.hdf5").read_bytes())
    ds = gymreel.open_dataset(url := f"{bucket.url}/episode_0.hdf5")
    bucket.put("episode_0.hdf5", (tmp_path / "1.hdf5").read_bytes())
    with pytest.raises(gymreel.DatasetError, match=f"{url}: the file was changed"):
        ds[0].frames("top")[5]
    np.testing.assert_array_equal(gymreel.open_dataset(url)[0].frames("top")[5], noise(9, 1)[5])


def test_an_object_that_has_become_shorter_counts_as_changed_at_once(bucket):
    bucket.put("f", bytes(100))
    file = remote_file(f"{bucket.url}/f", {})
    bucket.put("f", bytes(10))
    bucket.requests.clear()
    with pytest.raises(gymreel.DatasetError, match="/f: the file was changed"):
        file.read_ranges([(50, 10)])
    assert len(bucket.requests) == 1


def test_a_listing_of_more_than_1000_keys_is_whole_and_ignores_neighbours_and_folder_marks(bucket, tmp_path):
    for key in [*(f"set/a/{number}.txt" for number in range(1005)), "set/", "set/a/", "set2/episode_9.hdf5"]:
        bucket.put(key, b"")
    (noisy_agilex(root := tmp_path / "set") / "episode_2.tfrecord").rename(root / "é #%20+[2].tfrecord")
    ds = gymreel.open_dataset(bucket.upload(root) + "/")
    assert (ds.ids, len(ds.readers[0].tree.files)) == (gymreel.open_dataset(root).ids, 1008)


START_METHODS = [each for each in ("fork", "spawn") if each in multiprocessing.get_all_start_methods()]


def from_worker(method, send, argument):
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    (worker := context.Process(target=send, args=(theirs, argument), daemon=True)).start()
    try:
        assert ours.poll(60)
        return ours.recv()
    finally:
        worker.kill()
        worker.join()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", START_METHODS)
def test_a_dataset_works_in_a_worker(method, bucket, tmp_path):
    ds = gymreel.open_dataset(bucket.upload(noisy_agilex(tmp_path / "set")), storage_options=bucket.options)
    made = epoch(ds)
    forget()
    assert from_worker(method, send_epoch, ds) == made == epoch(ds)


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_saved_index_spares_other_machines_the_scan_until_it_is_stale(compression, bucket, tmp_path, caplog):
    url = bucket.upload(root := noisy_agilex(tmp_path / "set", compression))
    assert "3 episodes" in run("index", url, "-o", "set.index")
    with zipfile.ZipFile("set.index") as archive:
        assert json.loads(archive.read("index.json")).items() >= {"format": "gymreel.index", "version": 1}.items()
        assert not any(secret.encode() in archive.read(name) for name in archive.namelist() for secret in (KEY, SECRET))
    bucket.put("set.index", (tmp_path / "set.index").read_bytes())
    for index in ("set.index", f"{url}.index"):
        forget(tmp_path)
        bucket.requests.clear()
        ds = gymreel.open_dataset(url, index=index)
        assert bucket.fetched(".tfrecord") == bucket.fetched("episode_0")  # its first record tells the robot
        assert epoch(ds) == epoch(gymreel.open_dataset(root))
        assert bucket.fetched(".tfrecord") <= 1.1 * size_of(root)
    assert not caplog.text

    bucket.put("set/episode_1.tfrecord", (root / "episode_2.tfrecord").read_bytes())
    forget(tmp_path)
    bucket.requests.clear()
    ds = gymreel.open_dataset(url, index="set.index")
    np.testing.assert_array_equal(ds[1].actions, ds[2].actions)
    assert f"is stale: {url}/episode_1.tfrecord is new or has changed" in caplog.text
    assert not bucket.fetched("episode_2")


def test_a_wrong_index_is_refused(bucket, tmp_path):
    url = bucket.upload(root := noisy_agilex(tmp_path / "set", episodes=1))
    run("index", url, "-o", "good.index")
    (tmp_path / "cut.index").write_bytes((tmp_path / "good.index").read_bytes()[:-30])
    with zipfile.ZipFile("new.index", "w") as archive:
        archive.writestr("index.json", json.dumps({"format": "gymreel.index", "version": 2}))
    for path, options, message in [
        (root, {"index": "good.index"}, f"it is the index of {url}"),
        (url, {"index": "good.index", "action_key": "qpos"}, "another action_key"),
        (url, {"index": "cut.index"}, "cut.index: it is cut off"),
        (url, {"index": "new.index"}, "upgrade gymreel"),
        (url, {"index": "none.index"}, "no such index file"),
    ]:
        with pytest.raises(gymreel.ConfigError, match=message):
            gymreel.open_dataset(path, **options)


@pytest.mark.parametrize("name", [name for name in BUILDERS if name.startswith(("lerobot", "rlds"))])
def test_a_web_server_gives_the_sets_whose_metadata_lists_the_files(name, bucket, tmp_path):
    bucket.upload(root := built(name, tmp_path))
    local = gymreel.open_dataset(root)
    folder = local.readers[0].tree.root.removeprefix(root.as_posix())
    assert epoch(gymreel.open_dataset(f"{bucket.endpoint}/{bucket.name}/set{folder}")) == epoch(local)
    assert not [each for each in bucket.requests if "?" in each.path]


def test_a_web_server_gives_one_file_and_no_other_folder(bucket, tmp_path):
    bucket.upload(noisy_agilex(tmp_path / "set", episodes=1))
    assert len(gymreel.open_dataset(f"{bucket.endpoint}/{bucket.name}/set/episode_0.tfrecord")[0]) == 30
    with pytest.raises(gymreel.DatasetError, match="over HTTP, name one file"):
        gymreel.open_dataset(f"{bucket.endpoint}/{bucket.name}/set")


def test_a_web_server_without_ranges_is_refused_at_once(tmp_path):
    noisy_agilex(tmp_path / "set", episodes=1)
    downloaded = []

    class Plain(SimpleHTTPRequestHandler):
        def do_GET(self):
            downloaded.append(self.path)
            super().do_GET()

        def translate_path(self, path):
            return f"{tmp_path}{path}"

    with serving(Plain) as address, pytest.raises(gymreel.DatasetError, match="does not answer range requests"):
        gymreel.open_dataset(f"{address}/set/episode_0.tfrecord")
    assert len(downloaded) == 1


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_ends_the_wait_for_a_silent_server(bucket):
    interrupted, ended_in_time = threading.Event(), SimpleQueue()

    def stay_silent(method, path):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended_in_time.put(interrupted.wait(20))

    bucket.fault = stay_silent
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            gymreel.open_dataset(bucket.url)
    finally:
        signal.signal(signal.SIGINT, usual)
    interrupted.set()
    assert ended_in_time.get()


def test_wrong_urls_and_options_are_named_without_their_secrets(bucket, tmp_path):
    host = bucket.endpoint.removeprefix("http://")
    for url, options, message in [
        (f"{bucket.url}/nothing", {}, "nothing: no such file or folder"),
        ("s3://no-such-bucket/set", {}, "NoSuchBucket"),
        (f"http://me:{SECRET}@{host}/set", {}, "neither credentials nor a query"),
        (f"http://{host}/set?signature={SECRET}", {}, "neither credentials nor a query"),
        (bucket.url, {"secret_acess_key": SECRET}, "secret_acess_key"),
        ("ftp://me:" + SECRET + "@127.0.0.1/set", {}, "cannot read ftp://"),
        (bucket.url, SECRET, "must be a dict"),
        (tmp_path.__class__(bucket.url), {}, "starts with s3://"),
    ]:
        with pytest.raises((gymreel.DatasetError, gymreel.ConfigError), match=message) as raised:
            gymreel.open_dataset(url, storage_options=options)
        assert SECRET not in str(raised.value)


def test_commands_take_a_url_and_never_make_a_path_of_it(bucket, tmp_path):
    pytest.importorskip("pyarrow")
    url = bucket.upload(noisy_agilex(tmp_path / "set", episodes=2))
    assert json.loads(run("inspect", url, "--json", "--report", "report.html", "--quick"))["path"] == url
    run("convert", url, "--to", "lerobot", "-o", "converted")
    run("replay", url, "-o", "film.mp4")
    assert url in run("cache")
    for words in (["convert", url, "--to", "lerobot", "-o", f"{url}2"], ["index", url, "-o", f"{url}.index"]):
        assert "must be a local path" in CliRunner().invoke(main, words).output
    assert {path.name for path in tmp_path.iterdir()} == {"set", "cache", "report.html", "converted", "film.mp4"}
    assert SECRET not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_journal_holds_no_storage_options(bucket, tmp_path):
    url = bucket.upload(noisy_agilex(tmp_path / "set", episodes=1))
    make = partial(gymnasium.make, "gymreel/Replay-v0", dataset=url, storage_options=bucket.options)
    result = gymreel.evaluate(
        lambda seen: np.zeros((1, 14)), make, num_envs=1, episodes=1, output=tmp_path / "journal.jsonl"
    )
    written = (tmp_path / "journal.jsonl").read_text() + repr(result) + repr(make().unwrapped.dataset)
    assert url in written
    assert not any(secret in written for secret in (KEY, SECRET, TOKEN))


def test_the_other_commands_take_a_url_and_suggest_commands_that_work(bucket, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    root = noisy_agilex(tmp_path / "set", episodes=2)
    (root / "episode_2.tfrecord").write_bytes((root / "episode_0.tfrecord").read_bytes()[:-9])
    url, reach = (
        bucket.upload(root),
        ["--storage-option", f"endpoint={bucket.endpoint}", "--storage-option", "timeout=20"],
    )
    monkeypatch.setenv("AWS_ENDPOINT", f"{bucket.endpoint}/wrong")
    verdict = json.loads(CliRunner().invoke(main, ["check", url, "--json", *reach]).stdout)["verdict"]
    printed = [run(*shlex.split(verdict["command"])[1:]), run("clean", url, "--save-edits", "edits.json", *reach)]
    assert len(gymreel.open_dataset("set-clean")) == 2
    printed.append(run(*shlex.split(printed[1].splitlines()[-1])[1:]))
    reach += ["--on-error", "skip"]
    printed.append(run("tokenize", url, "-o", "tokens.json", *reach))
    printed.append(
        run("evaluate", url, "--policy", "random", "--resume", "j.jsonl", "-o", "r.json", "--report", "r.html", *reach)
    )
    env = [
        "--set",
        f"dataset={url}",
        "--set",
        "on_error=skip",
        "--set",
        f"storage_options={json.dumps(bucket.options)}",
    ]
    printed += [run("show", "agilex", *env), run("show", "agilex", "--json", *env)]
    printed.append(
        run(
            "evaluate",
            "agilex",
            "--policy",
            "random",
            "--episodes",
            1,
            "--num-envs",
            1,
            "-o",
            "e.json",
            "--report",
            "e.html",
            *env,
        )
    )
    printed += [path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file()]  # the cache too
    assert not [text[:200] for text in printed if any(secret in text for secret in (KEY, SECRET, TOKEN))]
    for setting in (f"secret_access_key={SECRET}", f"endpoint=http://me:{SECRET}@127.0.0.1:1", SECRET):
        refused = CliRunner().invoke(main, ["inspect", url, "--storage-option", setting])
        assert (refused.exit_code, SECRET in refused.output) == (2, False)


def test_view_serves_a_url(bucket, tmp_path, monkeypatch):
    pages = []

    def look(server):
        client, host = server.app.test_client(), f"http://127.0.0.1:{server.port}"
        pages.extend(client.get(page, base_url=host) for page in ("/", "/episodes"))

    monkeypatch.setattr("werkzeug.serving.BaseWSGIServer.serve_forever", look)
    assert "set-edits.json" in run("view", url := bucket.upload(noisy_agilex(tmp_path / "set")), "--port", 0, "--quick")
    assert [page.status_code for page in pages] == [200, 200]
    assert (url in pages[0].text, "episode_2" in pages[1].text) == (True, True)


def test_views_join_remote_and_local_recordings(bucket, tmp_path):
    url = bucket.upload(root := noisy_agilex(tmp_path / "monday", episodes=2), "monday")
    other = gymreel.open_dataset(noisy_agilex(tmp_path / "tuesday", episodes=1))
    remote, local = (
        gymreel.concat([gymreel.open_dataset(path), other]).rename({"top": "above"}).resample(12.5)[::-1]
        for path in (url, root)
    )
    assert (remote.ids, epoch(remote)) == (local.ids, epoch(local))
    batches = [each.transitions().sample(8, seed=0) for each in (remote, local)]
    np.testing.assert_array_equal(*(batch.observation["above"] for batch in batches))


def test_a_loader_fetches_no_further_ahead_than_its_memory_allows(bucket, tmp_path):
    frames = np.zeros((250, 240, 320, 3), np.uint8)
    r.write_aloha(tmp_path / "0.hdf5", r.numbers(250, 14), None, {"top": frames})
    bucket.put("episode_0.hdf5", (tmp_path / "0.hdf5").read_bytes())
    ds = gymreel.open_dataset(f"{bucket.url}/episode_0.hdf5")
    batches = iter(gymreel.batches(ds, gymreel.fit_io(ds), 2, memory_mb=10))
    next(batches)
    time.sleep(0.5)
    assert bucket.fetched() < 0.7 * frames.nbytes


def test_expired_credentials_are_asked_for_again(bucket, tmp_path, monkeypatch):
    url, keys = bucket.upload(root := noisy_agilex(tmp_path / "set", episodes=1)), tmp_path / "keys.json"
    keys.write_text(json.dumps({"access_key_id": KEY, "secret_access_key": SECRET, "token": "old", "expires_at": None}))
    ds = gymreel.open_dataset(url, storage_options={"credential_provider": lambda: json.loads(keys.read_text())})
    keys.write_text(keys.read_text().replace("old", "new"))
    bucket.session_token = "new"
    forget()
    assert epoch(ds) == epoch(gymreel.open_dataset(root))


def test_google_cloud_storage_is_read_through_its_xml_interface(bucket, tmp_path):
    url = bucket.upload(root := noisy_agilex(tmp_path / "set", episodes=1)).replace("s3:", "gs:")
    account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    account |= {"gcs_base_url": bucket.endpoint, "disable_oauth": True}
    ds = gymreel.open_dataset(url, storage_options={"service_account_key": json.dumps(account), "allow_http": True})
    assert epoch(ds) == epoch(gymreel.open_dataset(root))


def test_azure_is_read_from_a_stand_in(bucket, tmp_path):
    content = (noisy_agilex(root := tmp_path / "set", episodes=1) / "episode_0.tfrecord").read_bytes()
    day = "Wed, 01 Jan 2025 00:00:00 GMT"
    listing = f"""<EnumerationResults><Blobs><Blob><Name>set/episode_0.tfrecord</Name><Properties>
        <Last-Modified>{day}</Last-Modified><Etag>0x1</Etag><Content-Length>{len(content)}</Content-Length>
        <Content-Type>a/b</Content-Type></Properties></Blob></Blobs></EnumerationResults>"""

    class Blobs(BaseHTTPRequestHandler):
        def do_GET(self):
            is_file = unquote(self.path).endswith("/box/set/episode_0.tfrecord")
            first, last = map(int, self.headers.get("Range", "=0-0").partition("=")[2].split("-"))
            body = content[first : last + 1] if is_file else listing.encode()
            self.send_response(206 if is_file else 200)
            headers = {"Content-Range": f"bytes {first}-{last}/{len(content)}", "ETag": '"0x1"', "Last-Modified": day}
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with serving(Blobs) as endpoint:
        options = {"endpoint": endpoint, "account_name": "me", "account_key": base64.b64encode(b"made up").decode()}
        assert epoch(gymreel.open_dataset("az://box/set", storage_options=options)) == epoch(gymreel.open_dataset(root))


def test_a_scan_takes_few_requests_however_many_records_or_arrays_a_file_has(bucket, tmp_path):
    gymreel.open_dataset(bucket.upload(noisy_agilex(tmp_path / "set", episodes=1)))
    assert len(bucket.requests) < 15
    arrays = {f"data/demo_{n}/{key}": r.numbers(20, 7, seed=n) for n in range(200) for key in ("actions", "obs/state")}
    bucket.put("demos.hdf5", r.write_hdf5(tmp_path / "demos.hdf5", arrays).read_bytes())
    bucket.requests.clear()
    assert len(gymreel.open_dataset(f"{bucket.url}/demos.hdf5")) == 200
    assert len(bucket.requests) < 60


def test_wrong_keys_are_not_tried_for_long(bucket):
    bucket.fault = lambda method, path: 403
    with pytest.raises(gymreel.DatasetError, match=r"access was refused 2 times.*InvalidAccessKeyId"):
        gymreel.open_dataset(f"{bucket.url}/set")


def test_a_failure_among_parts_that_are_scanned_at_once_is_forgotten(bucket, tmp_path):
    url = bucket.upload(root := noisy_agilex(tmp_path / "set", episodes=6))
    bucket.fault = lambda method, path: "cut" if "episode_4" in path else None
    with pytest.raises(gymreel.DatasetError, match=r"episode_4.tfrecord: reading it failed"):
        gymreel.open_dataset(url, on_error="skip", storage_options={"max_retries": 0})
    bucket.fault = lambda method, path: None
    assert epoch(gymreel.open_dataset(url)) == epoch(gymreel.open_dataset(root))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", START_METHODS)
def test_h5py_waits_for_no_other_thread_under_its_lock(method, bucket, tmp_path):
    for number in range(3):
        with h5py.File(tmp_path / f"episode_{number}.hdf5", "w") as file:
            file["action"] = file["observations/qpos"] = r.numbers(8, 14, seed=number)
            for camera, compression in (("read by h5py", "lzf"), ("fetched ahead", None)):
                file.create_dataset(f"observations/images/{camera}", data=noise(8, number), compression=compression)
    url, made = bucket.upload(tmp_path), epoch(gymreel.open_dataset(tmp_path))
    remote_file(f"{url}/episode_0.hdf5", {})  # from here on, a forked process needs the helper
    assert from_worker(method, send_epoch_while_threads_free_h5py_objects, url) == made


@pytest.mark.parametrize("name", ["access_key_id", "secret_access_key", "session_token", "region"])
def test_a_setting_with_a_line_break_is_named_and_not_shown(name, bucket, monkeypatch):
    spoilt = f"{bucket.options[name]}\r"
    with pytest.raises(gymreel.ConfigError, match=f"^{bucket.url}: {name} holds a line break [a-z ]+$"):
        gymreel.open_dataset(bucket.url, storage_options=bucket.options | {name: spoilt})
    monkeypatch.setenv(f"AWS_{name.upper()}", spoilt)
    with pytest.raises(gymreel.ConfigError, match=f"AWS_{name.upper()} holds a line break"):
        gymreel.open_dataset(bucket.url)
