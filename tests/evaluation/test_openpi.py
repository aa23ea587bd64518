import asyncio
import logging
import pickle
import threading
import time
from contextlib import closing
from functools import partial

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


def test_a_late_answer_times_out_and_never_passes_for_the_next():
    may_answer = threading.Event()

    def infer(request):
        may_answer.wait(20 * (request["state"][0] == 0))
        return {"actions": request["state"]}

    with serving(infer) as (address, _):
        policy = OpenPIPolicy(address, timeout=0.2)
        with pytest.raises(TimeoutError, match="timeout="):
            policy.infer({"state": np.zeros(2)})
        may_answer.set()
        policy.timeout = None
        assert policy.infer({"state": np.ones(2)}).tolist() == [[1, 1]]
        policy.close()


def test_it_waits_for_a_server_that_answers_no_pings_while_it_compiles(monkeypatch):
    packing = pytest.importorskip("openpi_client.msgpack_numpy")
    from websockets.asyncio.server import serve
    from websockets.sync import client

    async def answer(connection):
        await connection.send(packing.packb({}))
        await connection.recv()
        time.sleep(0.5)  # the model runs inside the event loop
        await connection.send(packing.packb({"actions": np.ones((4, 2))}))
        await connection.wait_closed()

    def ask(port):
        with closing(OpenPIPolicy(f"ws://127.0.0.1:{port}")) as policy:
            return policy.infer({"state": np.zeros(2)})

    async def session():
        async with serve(answer, "127.0.0.1", 0) as server:
            return await asyncio.to_thread(ask, server.sockets[0].getsockname()[1])

    monkeypatch.setattr(client, "connect", partial(client.connect, ping_interval=0.05, ping_timeout=0.05))
    assert asyncio.run(session()).shape == (4, 2)
