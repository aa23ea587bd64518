import multiprocessing
import time
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError, ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from gymnasium.wrappers.vector import DictInfoToList

from gymreel import ConfigError
from gymreel.envs.vector import WorkerError, make_vec
from helpers.vector_envs import Scripted, Troubled, Walk

anywhere = pytest.mark.parametrize("workers", [0, 2])
ENVS, STEPS = 5, 25


class Gated(Walk):
    """A step waits until its gate, a file, is there."""

    def __init__(self, gate):
        super().__init__(length=1000)
        self.gate = gate

    def step(self, action):
        while not self.gate.exists():
            time.sleep(0.002)
        return super().step(action)


def rows(step):
    """Each row of a step, with an info dict of its own."""
    *columns, info = step
    splitter = DictInfoToList(SyncVectorEnv([Walk] * len(columns[1])))
    return list(zip(*columns, splitter._convert_info_to_list(info), strict=True))


def ended(step):
    return step[2] | step[3]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("workers", [0, 2, 5])
def test_each_envs_trajectory_is_that_under_gymnasiums_step(mode, workers):
    random = np.random.default_rng(workers)
    actions = random.integers(0, 3, (STEPS, ENVS))
    reference = SyncVectorEnv([lambda: TransformObservation(Walk(), np.copy, None)] * ENVS, autoreset_mode=mode)
    reference.reset(seed=3)
    expected = []
    for batch in actions:
        expected.append(rows(step := reference.step(batch)))
        if mode is AutoresetMode.DISABLED and ended(step).any():
            reference.reset(options={"reset_mask": ended(step)})

    taken = np.zeros(ENVS, int)
    with make_vec(Walk, ENVS, workers, mode) as envs:
        envs.reset(seed=3)
        envs.send(actions[0])
        while left := (taken < STEPS).sum():
            count = random.integers(1, left + 1)
            step = envs.recv(count)
            ids = step[4]["env_id"]
            assert len(ids) == count
            for *columns, info in rows(step):
                index = info.pop("env_id")
                assert data_equivalence((*columns, info), expected[taken[index]][index], exact=True)
            taken[ids] += 1
            if mode is AutoresetMode.DISABLED:
                envs.reset(mask=np.isin(range(ENVS), ids[ended(step)]))
            ids = random.permutation(ids[taken[ids] < STEPS])
            envs.send(actions[taken[ids], ids], ids)


@pytest.mark.parametrize("workers", [2, 4])
def test_quick_envs_come_first_and_a_timeout_gives_those_that_are_ready(workers, tmp_path):
    functions = [partial(Walk, 9), partial(Gated, tmp_path / "open")] * 2
    with make_vec(functions, workers=workers) as envs:
        envs.reset(seed=0)
        envs.send([0, 1, 2, 1])
        _, rewards, *_, info = envs.recv(2)
        assert (info["env_id"].tolist(), rewards.tolist()) == ([0, 2], [0.5, 2.5])
        observations, rewards, terminated, _, info = envs.recv(timeout=0.02)
        assert (observations.shape, rewards.shape, terminated.dtype, info["env_id"].size) == ((0, 3), (0,), bool, 0)
        (tmp_path / "open").touch()
        assert envs.recv(4, timeout=60)[4]["env_id"].tolist() == [1, 3]


def test_without_workers_a_timeout_ends_the_work_between_two_envs():
    with make_vec(partial(Walk, pause=0.002), 3, workers=0) as envs:
        envs.reset()
        envs.send([0, 0, 0], [2, 0, 1])
        assert [envs.recv(timeout=0)[4]["env_id"].tolist() for _ in range(3)] == [[2], [0], [1]]


@anywhere
def test_a_reset_can_be_received_like_a_step_and_leaves_busy_envs_alone(workers):
    with make_vec(partial(Walk, 9), 4, workers) as envs:
        first = envs.reset(seed=1)[0]
        envs.reset_async(seed=1)
        observations, rewards, *_, info = envs.recv(3)
        assert observations.tolist() == first[info["env_id"]].tolist()
        assert not rewards.any()
        envs.recv()
        envs.send([1], [3])
        assert envs.reset(seed=1, mask=[True, False, False, False])[0].tolist() == [*first[:3].tolist(), [0, 0, 0]]
        assert envs.recv()[0][0, [0, 2]].tolist() == [1, 1]


@anywhere
def test_structured_actions_and_text_observations(workers):
    space = spaces.Dict(text=spaces.Text(4), count=spaces.Discrete(9))
    moves = spaces.Dict(arm=spaces.Box(-1, 1, (2,)), grip=spaces.Discrete(5))
    functions = [partial(Scripted, space, {"text": "ab"[:n], "count": n}, None, moves) for n in range(3)]
    with make_vec(functions, workers=workers) as envs:
        envs.reset()
        envs.send({"arm": np.zeros((2, 2), np.float32), "grip": np.array([4, 3])}, [2, 1])
        observations = envs.recv()[0]
        assert (observations["text"], observations["count"].tolist()) == (("a", "ab"), [1, 2])
        assert envs.apply(lambda env: env.action["grip"], [1, 2]) == (3, 4)


def test_large_actions_and_infos_do_not_block_each_other():
    large = np.zeros(300_000, np.float32)
    with make_vec(partial(Scripted, info={"large": large}, action_space=spaces.Box(0, 1, large.shape)), 4, 1) as envs:
        envs.reset()
        for index in range(4):
            envs.send([large], [index])
        assert envs.recv()[4]["large"].shape == (4, *large.shape)


@anywhere
def test_an_envs_error_is_raised_once_and_the_other_steps_are_kept(workers):
    with make_vec(Troubled, 4, workers) as envs:
        envs.reset()
        envs.send([Troubled.RAISE, 0, 0, 0])
        with pytest.raises(ZeroDivisionError):
            envs.recv()
        assert envs.recv()[4]["env_id"].tolist() == [1, 2, 3]
        envs.step_async([Troubled.RAISE, 0, Troubled.RAISE, 0])
        with pytest.raises(ZeroDivisionError):
            envs.step_wait()
        assert not envs.reset()[0][:, 0].any()


class Unreadable:
    """It can be pickled, but unpickling it fails."""

    def __reduce__(self):
        return int, ("no number",)


class WithUnreadableInfo(Walk):
    def step(self, action):
        return *super().step(action)[:4], {"note": Unreadable()}


def test_a_reply_that_cannot_be_unpickled_leaves_no_env_pending():
    with make_vec([WithUnreadableInfo, Walk], workers=2) as envs:
        envs.reset(seed=0)
        envs.send(envs.action_space.sample())
        with pytest.raises(ValueError, match="no number"):
            envs.recv()
        assert envs.recv(timeout=30)[4]["env_id"].tolist() == [1]
        envs.reset(seed=0)


def test_a_death_is_reported_by_recv():
    with make_vec(Troubled, 2, workers=2) as envs:
        envs.reset()
        envs.send([0, Troubled.EXIT])
        for _ in range(2):
            with pytest.raises(WorkerError, match="exit code 7"):
                envs.recv()


@anywhere
def test_misuse_is_refused_and_starts_nothing(workers):
    with make_vec(partial(Walk, 1), 3, workers, "Disabled") as envs:
        envs.reset()
        with pytest.raises(NoAsyncCallError):
            envs.recv()
        for ids in ([0, 0], [0, 3], [-1, 0], [0]):
            with pytest.raises(ValueError, match=r"env_ids must be different|one action for each"):
                envs.send([0, 0], ids)
        with pytest.raises(TypeError, match="list of env indices"):
            envs.send([0, 0], [True, False])
        envs.send([0], [1])
        for misuse in (partial(envs.send, [0, 0], [0, 1]), partial(envs.step, [0] * 3), envs.reset, envs.render):
            with pytest.raises(AlreadyPendingCallError, match="env 1 has a step pending"):
                misuse()
        for keywords in ({"count": 2}, {"count": 0}, {"timeout": -1}):
            with pytest.raises(ConfigError):
                envs.recv(**keywords)
        assert envs.recv()[4]["env_id"].tolist() == [1]
        with pytest.raises(ResetNeeded, match="env 1 has ended"):
            envs.send([0], [1])
        envs.send([0], [0])
    with pytest.raises(ClosedEnvironmentError):
        envs.recv()


@anywhere
def test_gymnasiums_split_calls_give_what_the_whole_ones_give(workers):
    with make_vec(Walk, 3, workers) as split, make_vec(Walk, 3, workers=0) as whole:
        split.reset_async(seed=4)
        with pytest.raises(NoAsyncCallError):
            split.step_wait()
        assert data_equivalence(split.reset_wait(), whole.reset(seed=4), exact=True)
        for _ in range(9):
            split.step_async([0, 1, 2])
            assert data_equivalence(split.step_wait(), whole.step([0, 1, 2]), exact=True)
        split.call_async("scaled", 2, by=3)
        assert split.call_wait() == (6, 6, 6)


def test_a_wait_that_timed_out_can_be_repeated(tmp_path):
    envs = make_vec([Walk, partial(Gated, tmp_path / "open")], workers=2)
    envs.reset()
    envs.step_async([1, 2])
    with pytest.raises(multiprocessing.TimeoutError):
        envs.step_wait(timeout=0.02)
    (tmp_path / "open").touch()
    assert envs.step_wait(timeout=60)[1].tolist() == [1.5, 2.5]
    envs.step_async([1, 2])
    with pytest.warns(UserWarning, match="before step_wait"):
        envs.close(terminate=True)
    assert envs.closed
