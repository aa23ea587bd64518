import multiprocessing
import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import gymreel
from gymreel import ConfigError, make_vec
from gymreel.envs.vector import make
from gymreel.wrappers import RecordVideo
from helpers.vector_envs import Robot, Walk


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(make, "usable_cores", lambda: 4)


def walk_in(space):
    env = Walk()
    env.observation_space = space
    return env


def walk_up_to(high):
    return walk_in(gymnasium.spaces.Box(0, high, (3,), np.float64))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "mode", ["different", (gymnasium.spaces.Box(0, 50, (4, 3), np.float64), walk_up_to(50).observation_space)]
)
def test_observation_spaces_may_differ_in_their_bounds_as_in_gymnasium(workers, mode):
    functions = [partial(walk_up_to, high) for high in (9, 9, 20, 9)]
    theirs = SyncVectorEnv(functions, observation_mode=mode)
    with make_vec(functions, workers=workers, observation_mode=mode) as ours:
        assert ours.observation_space == theirs.observation_space
        assert ours.single_observation_space == theirs.single_observation_space
        np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
        np.testing.assert_array_equal(ours.step(np.ones(4, int))[0], theirs.step(np.ones(4, int))[0])


def default_workers(config, num_envs=8, **overrides):
    with make_vec(config, num_envs, **overrides) as envs:
        return envs.workers


@pytest.mark.usefixtures("four_cores")
class TestDefaultWorkers:
    def test_envs_known_to_be_quick_stay_in_this_process(self):
        assert default_workers("CartPole-v1") == default_workers("FrozenLake-v1", start_method="spawn") == 0
        assert default_workers("gymreel/Replay-v0", cameras=[]) == 0

    def test_other_envs_get_a_worker_for_each_core_or_env(self):
        assert [default_workers(Walk, count) for count in (1, 3, 8)] == [0, 3, 4]
        assert default_workers("CartPole-v1", 100) == 4

    def test_a_quick_env_from_a_function_is_built_once_and_moves_here(self, tmp_path):
        def pole():
            with (tmp_path / "log").open("a") as log:
                log.write("built ")
            env = gymnasium.make("CartPole-v1")
            env.unwrapped.gravity = 3.0
            return env

        with make_vec(pole, 3) as envs:
            assert [env.unwrapped.gravity for env in envs.envs] == [3.0] * 3
            assert (tmp_path / "log").read_text() == "built " * 3
            assert data_equivalence(envs.reset(seed=2), SyncVectorEnv([pole] * 3).reset(seed=2), exact=True)

    def test_an_unknown_wrapper_or_a_recorder_may_be_slow(self, tmp_path):
        class Mine(gymnasium.Wrapper):
            pass

        assert default_workers(lambda: Mine(gymnasium.make("CartPole-v1"))) == 4
        assert (
            default_workers(lambda: RecordVideo(gymnasium.make("CartPole-v1", render_mode="rgb_array"), tmp_path)) == 4
        )
        assert not list(tmp_path.iterdir())

    @pytest.mark.parametrize("start_method", ["fork", "spawn"])
    def test_a_robot_is_built_once_and_gets_only_the_callers_actions(self, tmp_path, start_method):
        with make_vec(partial(Robot, tmp_path / "log"), 2, start_method=start_method) as envs:
            envs.reset()
            envs.step([2, 2])
        assert sorted((tmp_path / "log").read_text().split()) == sorted(["built", "reset", "2", "closed"] * 2)

    def test_a_robot_is_not_built_again_when_another_fails_to_start(self, tmp_path):
        with pytest.raises(ZeroDivisionError):
            make_vec([partial(Robot, tmp_path / "log"), lambda: 1 / 0])
        assert (tmp_path / "log").read_text().split() == ["built", "closed"]

    def test_an_env_that_cannot_be_forked_stays_in_this_process(self):
        def like_cuda():
            if multiprocessing.parent_process() is not mine:
                raise RuntimeError("cannot start again in a fork")
            return Walk(pause=0.005)

        mine = multiprocessing.parent_process()
        assert default_workers(like_cuda, start_method="fork") == 0

    def test_a_daemon_process_can_have_none(self, monkeypatch):
        monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
        assert default_workers(partial(Walk, pause=0.005)) == 0


def test_an_id_registered_by_the_caller_is_known_to_spawned_workers(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Walk-v0", Walk, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with make_vec({"env_id": "Walk-v0"}, 2, workers=1, start_method="spawn", length=7) as envs:
        assert envs.reset()[1]["length"].tolist() == [7, 7]


def test_an_atari_preset_gives_what_single_envs_give():
    pytest.importorskip("ale_py")
    single = partial(gymreel.make, "atari_dqn", env_id="ALE/Breakout-v5")
    with make_vec("atari_dqn", 3, workers=2, env_id="ALE/Breakout-v5") as envs:
        reference = SyncVectorEnv([single] * 3)
        assert np.array_equal(envs.reset(seed=1)[0], reference.reset(seed=1)[0])
        lives_lost = 0
        for actions in np.random.default_rng(0).integers(0, 4, (200, 3)):
            ours, theirs = envs.step(actions), reference.step(actions)
            assert data_equivalence(ours[:4], theirs[:4], exact=True)
            assert ours[4].keys() == theirs[4].keys()
            lives_lost += ours[2].sum()
    assert lives_lost > 10


@pytest.mark.parametrize("spelling", [AutoresetMode.SAME_STEP, "SameStep", "same_step", "SAME_STEP", "same-step"])
def test_spellings_of_a_mode(spelling):
    assert make_vec(Walk, autoreset_mode=spelling).metadata["autoreset_mode"] is AutoresetMode.SAME_STEP


def test_the_spec_builds_the_vector_env_again():
    with make_vec("Pendulum-v1", 3, workers=2, autoreset_mode="SameStep", g=2.0) as envs:
        assert envs.spec.id == "Pendulum-v1"
        again = gymnasium.make_vec(envs.spec)
        assert again.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
        assert again.get_attr("g") == (2.0,) * 3
        again.close()


def test_a_spec_that_cannot_be_pickled_does_not_stop_the_workers():
    def locked():
        env = Walk()
        env.spec = gymnasium.envs.registration.EnvSpec("Walk-v0", kwargs={"lock": threading.Lock()})
        return env

    with make_vec(locked, 2, workers=2, start_method="fork") as envs:
        assert envs.reset()[0].shape == (2, 3)


ONE_ENV = Walk()


@pytest.mark.parametrize(
    ("config", "keywords", "message"),
    [
        (Walk, {"num_envs": 0}, "num_envs must be a whole number"),
        (Walk, {"num_envs": 1e9}, "num_envs must be a whole number from 1 to 65536"),
        (Walk, {"workers": -1}, "workers must be a whole number"),
        (Walk, {"autoreset_mode": "NextStp"}, "did you mean 'NextStep'"),
        (Walk, {"start_method": "spwan"}, "did you mean 'spawn'"),
        (Walk, {"env_id": "CartPole-v1"}, "takes no keywords.*env_id"),
        ([Walk, Walk], {"num_envs": 3}, "one env function for each of the 3"),
        ([Walk, partial(gymnasium.make, "CartPole-v1")], {"workers": 0}, "differ in observation_space"),
        ([Walk, partial(gymnasium.make, "CartPole-v1")], {"workers": 2}, "differ in observation_space"),
        ([Walk, partial(walk_up_to, 9)], {}, 'give observation_mode="different"'),
        ([Walk, partial(gymnasium.make, "CartPole-v1")], {"observation_mode": "different"}, "differ in observation"),
        ([Walk, partial(walk_in, gymnasium.Space())], {}, "differ in observation_space"),
        ([partial(walk_in, gymnasium.Space()), Walk], {}, "differ in observation_space"),
        (Walk, {"observation_mode": (Walk.action_space,) * 2}, "differ in observation_space"),
        (Walk, {"observation_mode": "diferent"}, "did you mean 'different'"),
        (ONE_ENV, {}, "ready-made"),
        (lambda: ONE_ENV, {"num_envs": 2, "workers": 0}, "same env was given twice"),
        (lambda: None, {}, "needs Gymnasium envs, not None"),
        ("CartPole-v1", {"api": "gym"}, "api= is for single envs"),
        ("CartPole-v1", {"workers": 1, "render_mod": "x"}, "did you mean 'render_mode'"),
    ],
)
def test_bad_arguments(config, keywords, message):
    with pytest.raises(ConfigError, match=message):
        make_vec(config, **keywords)


@pytest.mark.parametrize("config", ["atari_dqn", "mujoco_ppo", "Hopper-v5"])
def test_the_spec_of_a_preset_builds_envs_with_the_same_observations(config):
    pytest.importorskip("ale_py" if config == "atari_dqn" else "mujoco")
    envs = make_vec(config, 2, workers=0)
    assert np.array_equal(gymnasium.make_vec(envs.spec).reset(seed=0)[0], envs.reset(seed=0)[0])
