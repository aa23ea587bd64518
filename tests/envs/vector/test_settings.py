import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gymreel.envs.vector import make_vec, worker
from gymreel.support import process
from helpers.vector_envs import Walk

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="pins with sched_setaffinity")

THREADS = """
import json, os, sys
import cv2, threadpoolctl
from gymreel.envs.vector import make_vec
from helpers.vector_envs import Walk

def settings(env=None):
    blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return [os.environ.get("OMP_NUM_THREADS"), sorted(blas), cv2.getNumThreads()]

before, environment = settings(), dict(os.environ)
with make_vec(Walk, 64, workers=int(sys.argv[1]) or len(os.sched_getaffinity(0)), start_method="fork") as envs:
    print(json.dumps([before, envs.apply(settings, [0])[0]]))
assert (settings(), dict(os.environ)) == (before, environment)
"""


def threads_here_and_in_a_worker(workers, **variables):
    others = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    command = [sys.executable, "-c", THREADS, str(workers)]
    return json.loads(subprocess.check_output(command, env=others | variables, cwd=Path(__file__).parents[2]))


@on_linux
@pytest.mark.parametrize(("workers", "count"), [(1, "1"), (0, "2")])
def test_the_users_thread_counts_stand(workers, count):
    here, there = threads_here_and_in_a_worker(workers, OMP_NUM_THREADS=count, OPENCV_FOR_THREADS_NUM=count)
    assert there == here
    assert (there[0], there[2]) == (count, int(count))


@on_linux
def test_without_a_setting_libraries_that_are_already_loaded_keep_to_the_workers_share():
    assert threads_here_and_in_a_worker(0)[1] == ["1", [1], 1]


@on_linux
def test_pinning_can_be_chosen(monkeypatch):
    def cores_of_each(workers, **keywords):
        with make_vec(Walk, workers, workers, **keywords) as envs:
            return list(envs.apply(lambda env: os.sched_getaffinity(0)))

    mine = os.sched_getaffinity(0)
    count, one_each = len(mine), [{core} for core in sorted(mine)]
    monkeypatch.setattr(worker, "usable_cores", lambda: count)
    assert cores_of_each(count) == one_each
    assert cores_of_each(count, pin_cores=False) == [mine] * count
    assert cores_of_each(count + 1) == [mine] * (count + 1)
    assert cores_of_each(count + 1, pin_cores=True) == [*one_each, one_each[0]]
    assert os.sched_getaffinity(0) == mine


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "5000 100000"}, 1),
        ("2:cpu,cpuacct:/docker/a1\n0::/", {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpuset:/\n1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        (None, {}, None),
    ],
)
def test_container_quotas(tmp_path, membership, files, quota):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": membership + "\n"} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert process.cpu_quota(tmp_path) == quota


def test_a_quota_of_one_core_means_no_workers(monkeypatch):
    monkeypatch.setattr(process, "cpu_quota", lambda: 1)
    with make_vec(Walk, 8) as envs:
        assert envs.workers == 0
