import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from click.testing import CliRunner

from gymreel import ConfigError, DatasetError, evaluate, evaluate_open_loop, open_dataset
from gymreel.cli import main
from gymreel.envs.replay.demo import write_demo
from gymreel.episodes import export_lerobot
from gymreel.episodes.checks import check_dataset
from gymreel.evaluation import LazyPolicy
from gymreel.support import executors
from helpers import scored_envs
from helpers.scored_envs import Countdown, balance, noop
from helpers.written_sets import contents


@pytest.fixture(scope="module")
def ray():
    """Ray, set up to stay on loopback and to contact no other host."""
    # Not tmp_path: Ray's sockets need short paths.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file Ray asks cloud metadata addresses where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # nor a report that they are off
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only, on Linux too
        assert "ray" not in sys.modules, "Ray reads these settings when it is first imported"
        yield pytest.importorskip("ray")


@pytest.fixture(scope="class")
def cluster(ray):
    ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
    cloudpickle.register_pickle_by_value(scored_envs)  # the workers cannot import the tests
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    ray.shutdown()


def test_ray_is_never_started_unasked(ray):
    with pytest.raises(ConfigError, match=r"ray\.init"):
        evaluate(noop, Countdown, executor="ray")


@pytest.mark.parametrize("address", ["", "local"])
def test_a_command_refuses_to_run_without_a_cluster(ray, monkeypatch, address):
    monkeypatch.setattr(ray, "init", None)
    monkeypatch.setenv("RAY_ADDRESS", address)
    result = CliRunner().invoke(main, ["check", ".", "--executor", "ray"])
    assert result.exit_code == 2
    assert "RAY_ADDRESS" in result.stderr


def test_a_command_connects_to_the_named_cluster(ray, monkeypatch):
    def unreachable(address, **options):
        raise ConnectionError(f"nothing answers at {address}")

    monkeypatch.setattr(ray, "init", unreachable)
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert "nothing answers at 127.0.0.1:1" in CliRunner().invoke(main, ["check", ".", "--executor", "ray"]).stderr


def in_workers(monkeypatch, before):
    """Have workers call `before` ahead of each piece of a recording."""
    calls = executors._Calls
    monkeypatch.setattr(executors, "_Calls", lambda function: calls(lambda item: before() or function(item)))


def kill_one_worker(monkeypatch, mark):
    def kill():
        with suppress(FileExistsError):
            mark.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)

    in_workers(monkeypatch, kill)


def killed_once(policy, folder, after):
    """A policy that notes each build in `folder`. The first worker to make `after` calls is killed."""

    def build():
        with (folder / "builds").open("a") as file:
            file.write(f"{os.getpid()}\n")

        def act(batch):
            calls[0] += 1
            if calls[0] == after:
                try:
                    (folder / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return policy(batch)
                os.kill(os.getpid(), signal.SIGKILL)
            return policy(batch)

        return act

    calls = np.zeros(1, int)  # an array that the policy writes to must arrive writable
    return LazyPolicy(build)


@pytest.mark.usefixtures("cluster")
class TestOnACluster:
    def test_a_killed_worker_changes_no_result(self, tmp_path, caplog):
        policy = killed_once(balance, tmp_path, after=100)
        result = evaluate(policy, "CartPole-v1", 40, num_envs=3, executor="ray", output=tmp_path / "run.jsonl")
        assert "worker died" in caplog.text
        assert result.to_dict() == evaluate(balance, "CartPole-v1", 40).to_dict()
        builders = (tmp_path / "builds").read_text().split()
        assert 2 <= len(builders) == len(set(builders)) <= 3
        assert str(os.getpid()) not in builders
        assert len((tmp_path / "run.jsonl").read_text().splitlines()) == 41

    def test_open_loop_with_a_killed_worker_and_more_workers_than_room(self, tmp_path, caplog):
        def halved(batch):
            return batch["state"] / 2

        ds = open_dataset(write_demo(tmp_path / "demo", episodes=7, steps=10))
        policy = killed_once(halved, tmp_path, after=15)
        report = evaluate_open_loop(policy, ds, batch_size=1, executor="ray", workers=3)
        assert "worker died" in caplog.text
        assert report.to_dict() == evaluate_open_loop(halved, ds).to_dict()

    def test_a_conversion_with_a_killed_worker_has_the_local_bytes(self, tmp_path, monkeypatch, caplog):
        source = write_demo(tmp_path / "demo", episodes=4, steps=10)
        kill_one_worker(monkeypatch, tmp_path / "killed")
        monkeypatch.setenv("RAY_ADDRESS", "auto")
        with monkeypatch.context() as patch:
            patch.setattr("gymreel.episodes.export.lerobot.encoding.FrameEncoder", None)  # only workers can encode
            patch.setattr("gymreel.episodes.index.scanning.Packer", None)  # or scan
            line = ["convert", str(source), "--to", "lerobot", "-o", str(tmp_path / "ray/set"), "--executor", "ray"]
            assert (result := CliRunner().invoke(main, line)).exit_code == 0, result.output
        assert "worker died" in caplog.text
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        assert contents(tmp_path / "ray/set") == contents(export_lerobot(open_dataset(source), tmp_path / "local/set"))

    def test_damage_is_found_as_it_is_locally(self, tmp_path, monkeypatch, caplog):
        source = write_demo(tmp_path / "demo", episodes=4, steps=10)
        files = sorted(source.rglob("*.tfrecord"))
        for file in files[1], files[3]:
            file.write_bytes(file.read_bytes()[:-9])
        with pytest.raises(DatasetError, match=files[1].name):
            open_dataset(source, executor="ray")
        dataset = open_dataset(source, on_error="skip")
        kill_one_worker(monkeypatch, tmp_path / "killed")
        assert check_dataset(dataset, executor="ray").to_dict() == check_dataset(dataset).to_dict()
        assert "worker died" in caplog.text

    def test_a_node_without_the_files_is_no_damage(self, tmp_path, monkeypatch, caplog):
        def fail():
            raise DatasetError("no such file")

        in_workers(monkeypatch, fail)
        assert len(open_dataset(write_demo(tmp_path / "demo", episodes=2, steps=3), executor="ray")) == 2
        assert caplog.text.count("cannot read") == 1

    def test_workers_read_a_bucket_with_the_callers_options(self, bucket, tmp_path, caplog):
        url, options = bucket.upload(source := write_demo(tmp_path / "demo", episodes=2, steps=10)), bucket.options
        remote, local = open_dataset(url, storage_options=options, executor="ray"), open_dataset(source)
        assert check_dataset(remote, executor="ray").frames == check_dataset(local).frames

        def halved(batch):
            return batch["state"] / 2

        scores = evaluate_open_loop(halved, remote, executor="ray", workers=1), evaluate_open_loop(halved, local)
        assert scores[0].mae == scores[1].mae
        assert "cannot read" not in caplog.text

    def test_a_policys_error_reaches_the_caller(self):
        with pytest.raises(ZeroDivisionError):
            evaluate(lambda batch: 1 / 0, Countdown, 2, executor="ray", workers=1)

    def test_workers_that_always_die_end_the_run(self):
        with pytest.raises(RuntimeError, match="died in a row"):
            evaluate(lambda batch: os._exit(1), Countdown, 1, executor="ray")
