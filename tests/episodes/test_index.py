"""The index: what is scanned when, by whom, and what is kept."""

import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from gymreel import DatasetError, open_dataset
from gymreel.cli import main
from gymreel.episodes import FilePerEpisode, ImageFiles, Scan, formats, register_format
from helpers.recordings import number_in, numbered_frames, numbers, png, write_aloha

SLOW_READER = """
import os, time
import numpy as np
from gymreel.episodes import FilePerEpisode, Scan, register_format

@register_format
class Slow(FilePerEpisode):
    name, suffixes, scans_in_workers = "slow", (".csv",), True

    def scan_file(self, name, path):
        with open(os.environ["SCAN_LOG"], "a") as log:
            log.write(f"{name} {os.getpid()}\\n")
        if name == os.environ.get("DIE_AT"):
            os.kill(os.getpid(), 9)
        if os.environ.get("WORKERS_DIE") and os.getpid() != int(os.environ["WORKERS_DIE"]):
            os._exit(1)
        # Until a worker has joined in, this process is slow.
        others = {line.split()[1] for line in open(os.environ["SCAN_LOG"])} - {str(os.getpid())}
        time.sleep(0 if others else float(os.environ.get("PAUSE", 0)))
        if os.getppid() == int(os.environ["PARENT"]):
            print("a library's chatter in a worker", flush=True)
        return Scan(name, np.loadtxt(path, delimiter=","))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def scanned(monkeypatch):
    """Registers a format of CSV files. The list holds the names scanned, and `errors` is raised from first."""
    monkeypatch.setattr(formats, "READERS", list(formats.READERS))

    class Log(list):
        errors = ()

    log = Log()

    @register_format
    class Csv(FilePerEpisode):
        name, suffixes = "csv", (".csv",)

        def scan_file(self, name, path):
            log.append(name)
            if log.errors:
                raise log.errors.pop()
            has_frames = Path(f"{path}.frames").exists()
            cameras = {"top": ImageFiles.numbered(f"{path}.frames/%d.png", range(2))} if has_frames else {}
            return Scan(name, np.loadtxt(path, delimiter=","), cameras=cameras)

    return log


def write_csv(folder, count):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        if not (folder / f"{number}.csv").exists():
            (folder / f"{number}.csv").write_text(f"{number},0\n{number},1\n")
    return folder


def firsts(ds):
    return [int(episode.actions[0, 0]) for episode in ds]


def start(tmp_path, script, **settings):
    """Runs a script without a `__main__` guard, with the slow format and the recording `root`."""
    if not (tmp_path / "slow.py").exists():
        (tmp_path / "slow.py").write_text(SLOW_READER)
    file = tmp_path / f"script{len(list(tmp_path.glob('script*')))}.py"
    opening = f"import os, gymreel, slow\nroot = {str(tmp_path / 'set')!r}\nos.environ['PARENT'] = str(os.getpid())\n"
    file.write_text(opening + textwrap.dedent(script))
    environment = os.environ | {"SCAN_LOG": str(tmp_path / "log")} | settings
    return subprocess.Popen([sys.executable, file], env=environment, stdout=subprocess.PIPE, text=True)


def logged(tmp_path):
    return [line.split() for line in (tmp_path / "log").read_text().splitlines()]


PRINT_FIRSTS = "print([int(episode.actions[0, 0]) for episode in gymreel.open_dataset(root)], flush=True)"


def test_only_new_changed_and_chosen_files_are_scanned(tmp_path, scanned):
    root = write_csv(tmp_path / "set", 3)
    chosen = open_dataset(root, episodes=[1])
    assert (chosen.stats.action.max.tolist(), chosen.bounds()[0].tolist(), scanned) == ([1, 1], [1, 0], ["1.csv"])
    assert (firsts(chosen.whole), sorted(scanned)) == ([0, 1, 2], ["0.csv", "1.csv", "2.csv"])
    scanned.clear()
    (write_csv(root, 4) / "0.csv").write_text("9,0\n9,1\n")
    assert (firsts(open_dataset(root)), scanned) == ([9, 1, 2, 3], ["0.csv", "3.csv"])


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), MemoryError(), PermissionError(13, "denied")])
def test_a_passing_error_is_not_kept(tmp_path, scanned, error):
    root, scanned.errors = write_csv(tmp_path / "set", 2), [error]
    assert open_dataset(root, on_error="skip").ids == ["1.csv"]
    assert (firsts(open_dataset(root)), scanned) == ([0, 1], ["0.csv", "1.csv", "0.csv"])


def test_damage_in_a_files_bytes_is_kept_with_its_step(tmp_path, scanned):
    (write_csv(tmp_path / "set", 2) / "1.csv").write_text("1,0\n1,nan\n")
    for _ in range(2):
        [damage] = pickle.loads(pickle.dumps(open_dataset(tmp_path / "set", on_error="skip").skipped))
        name, reason = damage.id, damage.reason
        assert (name, "NaN" in reason, damage.step, scanned) == ("1.csv", True, 1, ["0.csv", "1.csv"])


def test_an_unwritable_cache_costs_one_scan_a_process(tmp_path, cache, scanned):
    cache.write_text("a file where the folder should be")
    root = write_csv(tmp_path / "set", 3)
    assert [firsts(open_dataset(root)) for _ in range(2)] == [[0, 1, 2]] * 2
    assert len(scanned) == 3


def test_a_full_disk_only_costs_time(tmp_path):
    np.savetxt(write_csv(tmp_path / "set", 2) / "2.csv", np.full((2000, 2), 2), delimiter=",")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))\n"
    assert start(tmp_path, limit + PRINT_FIRSTS).communicate()[0] == "[0, 1, 2]\n"
    assert start(tmp_path, PRINT_FIRSTS).communicate()[0] == "[0, 1, 2]\n"


@pytest.mark.parametrize("seed", range(12))
def test_no_flaw_in_the_cache_changes_a_number(tmp_path, cache, scanned, seed):
    root, random = write_csv(tmp_path / "set", 4), np.random.default_rng(seed)
    open_dataset(root)
    [path] = cache.rglob(("*.bin", "catalogue")[seed % 2])
    content = bytearray(path.read_bytes())
    place = random.integers(len(content))
    content[place] ^= 1 << random.integers(8)
    path.write_bytes(content[:place] if seed % 3 == 0 else content)
    for _ in range(2):
        scanned.clear()
        assert open_dataset(root).action_column.read().tolist() == [[n, t] for n in range(4) for t in range(2)]
    assert not scanned


def test_an_open_dataset_gives_one_version_or_an_error(tmp_path, cache):
    for number in range(2):
        write_aloha(tmp_path / f"set/{number}.hdf5", numbers(3, seed=number))
    ds = open_dataset(tmp_path / "set", episodes=[0])
    pickled = pickle.dumps(ds)
    write_aloha(tmp_path / "set/0.hdf5", numbers(3, seed=9))
    np.testing.assert_array_equal(open_dataset(tmp_path / "set")[0].actions, numbers(3, seed=9))
    shutil.rmtree(cache)
    np.testing.assert_array_equal(ds[0].actions, numbers(3, seed=0))
    for read in (lambda: ds.whole, lambda: pickle.loads(pickled)[0].actions):
        with pytest.raises(DatasetError, match="changed after it was opened"):
            read()


def test_reopening_recovers_from_a_change_to_a_file_of_frames(tmp_path, scanned):
    frames = write_csv(tmp_path / "set", 1) / "0.csv.frames"
    frames.mkdir()
    for number, frame in enumerate(numbered_frames(2)):
        (frames / f"{number}.png").write_bytes(png(frame))
    open_dataset(tmp_path / "set")
    (frames / "notes.txt").touch()
    os.utime(frames, (1, 1))
    assert number_in(open_dataset(tmp_path / "set")[0].frames("top")[1]) == 1


def test_a_large_index_is_mapped_and_outlives_its_file(tmp_path, cache):
    actions = numbers(100_000)
    ds = open_dataset(write_aloha(tmp_path / "0.hdf5", actions))
    copy = pickle.dumps(ds)
    assert len(copy) < 20_000 < 8 << 20 < next(cache.rglob("*.bin")).stat().st_size
    shutil.rmtree(cache)
    for each in (ds, pickle.loads(copy)):
        np.testing.assert_array_equal(each.action_column.read(), actions)
        assert not each[0].actions.flags.writeable


def test_processes_that_open_at_once_scan_each_file_once(tmp_path):
    write_csv(tmp_path / "set", 4)
    processes = [start(tmp_path, PRINT_FIRSTS, PAUSE="0.2") for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == ["[0, 1, 2, 3]\n"] * 3
    assert sorted(name for name, _ in logged(tmp_path)) == [f"{number}.csv" for number in range(4)]


def test_a_scan_that_is_killed_keeps_its_finished_files(tmp_path):
    write_csv(tmp_path / "set", 4)
    killed = start(tmp_path, PRINT_FIRSTS, DIE_AT="2.csv")
    assert (killed.communicate()[0], killed.returncode) == ("", -signal.SIGKILL)
    assert start(tmp_path, PRINT_FIRSTS).communicate()[0] == "[0, 1, 2, 3]\n"
    assert [name for name, _ in logged(tmp_path)] == ["0.csv", "1.csv", "2.csv", "2.csv", "3.csv"]


@pytest.mark.parametrize(
    "host",
    [
        "work()",
        "import threading; thread = threading.Thread(target=work); thread.start(); thread.join()",
        "import multiprocessing as m; p = m.get_context('fork').Process(target=work, daemon=True); p.start(); p.join()",
        "os.environ['WORKERS_DIE'] = str(os.getpid()); work()",
    ],
)
def test_workers_help_from_any_host_and_may_fail(tmp_path, host):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one core has no use for workers")
    write_csv(tmp_path / "set", 100)
    script = f"def work():\n    os.environ['PARENT'] = str(os.getpid())\n    {PRINT_FIRSTS}\n{host}"
    assert start(tmp_path, script, PAUSE="0.3").communicate()[0] == f"{list(range(100))}\n"
    assert len({process for _, process in logged(tmp_path)}) > 1
    assert len(logged(tmp_path)) == 100 or "DIE" in host


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_reads_does_not_hang(tmp_path):
    ds, stop = open_dataset(write_aloha(tmp_path / "0.hdf5", numbers(50))), threading.Event()

    def read():
        return ds[:].stats, ds[0].actions, ds[0].observations

    def keep_reading():
        while not stop.is_set():
            read()

    thread = threading.Thread(target=keep_reading)
    thread.start()
    children = [multiprocessing.get_context("fork").Process(target=read, daemon=True) for _ in range(5)]
    for child in children:
        child.start()
    stop.set()
    for each in (thread, *children):
        each.join(30)
    assert [child.exitcode for child in children] == [0] * 5


def cached(*options):
    return json.loads(CliRunner().invoke(main, ["cache", "--json", *options]).output)


def test_the_index_of_a_moved_recording_goes(tmp_path, scanned):
    root = write_csv(tmp_path / "set", 2)
    for number in range(3):
        open_dataset(root := root.rename(tmp_path / f"moved{number}"))
    assert [index["recording"] for index in cached()["indexes"]] == [str(root)]


def test_a_file_that_keeps_changing_does_not_grow_its_index(tmp_path, scanned):
    root, sizes = write_csv(tmp_path / "set", 2), []
    for number in range(12):
        (root / "0.csv").write_text(f"{number},0\n" * 50)
        assert firsts(open_dataset(root)) == [number, 1]
        sizes.append(cached()["bytes"])
    assert (max(sizes) < 3 * sizes[0], scanned.count("1.csv")) == (True, 1)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, scanned, monkeypatch):
    roots = [write_csv(tmp_path / name, 2) for name in "abc"]
    for root in roots[:2]:
        open_dataset(root)
    for folder in Path(cached()["folder"], "index").iterdir():
        os.utime(folder, (1, 1))
    open_dataset(roots[0])
    monkeypatch.setenv("GYMREEL_CACHE_GB", str(cached()["bytes"] * 1.2e-9))
    open_dataset(roots[2])
    assert {index["recording"] for index in cached()["indexes"]} == {str(roots[0]), str(roots[2])}


def test_the_command_shows_and_clears_the_cache(tmp_path, scanned):
    ds = open_dataset(write_csv(tmp_path / "set", 2))
    assert str(tmp_path / "set") in CliRunner().invoke(main, ["cache"]).output
    assert "Removed the indexes of 1 recording" in CliRunner().invoke(main, ["cache", "--clear"]).output
    assert (cached()["indexes"], firsts(ds)) == ([], [0, 1])
