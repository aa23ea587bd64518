import logging
import pickle

import numpy as np
import pytest

from gymreel import ConfigError, evaluate, evaluate_open_loop, fit_io, open_dataset
from gymreel.envs.replay.demo import write_demo
from gymreel.evaluation import OpenPIPolicy
from helpers.labelled_recordings import oracle, write_labelled
from helpers.policy_server import serving

LENGTHS = (3, 12, 1, 7)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("recording"), LENGTHS)


@pytest.fixture
def server(ds):
    def infer(request):
        return {"actions": oracle(ds, {"state": request["state"][None]}, 4)[0], "server_timing": {"infer_ms": 1.0}}

    with serving(infer) as served:
        yield served


def test_open_loop_scores_whole_chunks_and_sends_each_step_once(ds, server):
    address, requests = server
    report = evaluate_open_loop(address, ds, batch_size=3)
    assert (report.mae, report.horizon, len(requests)) == (0, 4, sum(LENGTHS))


@pytest.mark.parametrize(("execute", "asked"), [(None, 1 + 3 + 1 + 2), (2, 2 + 6 + 1 + 4)])
def test_closed_loop_plays_each_rows_chunk(ds, server, execute, asked):
    address, requests = server
    result = evaluate(OpenPIPolicy(address), "gymreel/Replay-v0", num_envs=3, execute=execute, dataset=ds)
    assert (result.mean, result.lengths.tolist(), len(requests)) == (0, list(LENGTHS), asked)


def test_an_io_takes_the_chunks_whole(ds, server):
    io = fit_io(ds, horizon=4, normalize=None)
    result = evaluate(server[0], "gymreel/Replay-v0", io=io, dataset=ds)
    assert (result.mean, result.lengths.tolist()) == (0, [1, 3, 1, 2])


def test_the_request_has_the_servers_names_and_layout(tmp_path):
    ds = open_dataset(write_demo(tmp_path, episodes=1, steps=2))
    camera, frame = ds.cameras[0], ds[0].frames(ds.cameras[0])[0]
    with serving(lambda request: {"actions": np.zeros((2, 14))}) as (address, requests):
        evaluate_open_loop(address, ds)
        keys = {"state": "state", "images.cam": camera}
        evaluate_open_loop(OpenPIPolicy(address, keys, prompt="wave", channel_first=True), ds)
        with pytest.raises(ConfigError, match="did you mean 'state'"):
            evaluate_open_loop(OpenPIPolicy(address, {"state": "stat"}), ds)
    plain, named = requests[0], requests[2]
    assert (set(plain), plain["prompt"]) == ({*ds.observation_space(), "prompt"}, ds[0].instruction)
    assert (set(named), named["prompt"]) == ({"state", "images", "prompt"}, "wave")
    np.testing.assert_array_equal(plain[camera], frame)
    np.testing.assert_array_equal(named["images"]["cam"], frame.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"act": np.zeros(3)}, r"\{'act': shape \(3,\) of float64\}; expected a dict with the entry \"actions\""),
        ({"actions": np.zeros((4, 7))}, r"shape \(4, 7\).*expected shape \(4, 14\)"),
        ("Traceback: out of memory", "out of memory"),
    ],
)
def test_a_wrong_reply_is_shown(ds, reply, message):
    with serving(lambda request: reply) as (address, _), pytest.raises((ValueError, RuntimeError), match=message):
        evaluate(address, "gymreel/Replay-v0", dataset=ds)


def test_a_server_that_has_gone_is_named(ds):
    with serving(lambda request: {}) as (address, _):
        pass
    with pytest.raises(ConnectionError, match=address):
        evaluate_open_loop(address, ds)


def test_a_used_policy_pickles_and_leaves_logging_alone(ds, server, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    policy = OpenPIPolicy(server[0])
    assert evaluate_open_loop(policy, ds).mae == evaluate_open_loop(pickle.loads(pickle.dumps(policy)), ds).mae == 0
    policy.close()
    assert logging.root.handlers == []
