"""`RecordEpisodes` over vector envs that hold no single envs."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gymreel import open_dataset
from gymreel.wrappers import RecordEpisodes


def play(envs, steps, action):
    envs.reset(seed=0)
    for _ in range(steps):
        envs.step(action)
    envs.close()
    return open_dataset(envs.folder)


CARTPOLES = {
    "Gymnasium": lambda: gymnasium.make_vec("CartPole-v1", 3, "vector_entry_point"),
    "EnvPool": lambda: pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=3),
}


@pytest.mark.filterwarnings("ignore:EnvPool seeds")
@pytest.mark.parametrize("name", CARTPOLES)
def test_native_episodes_follow_the_physics_to_their_end(tmp_path, name):
    dataset = play(RecordEpisodes(CARTPOLES[name](), tmp_path, keep_unfinished=False), 30, np.ones(3, np.int32))
    assert len(dataset) >= 6
    for episode in dataset:
        states = np.array([episode.sensors_at(step)["state"] for step in range(len(episode) + 1)])
        np.testing.assert_allclose(np.diff(states[:, 1]), 0.195, atol=0.01)
        assert (np.abs(states[:, 2]) > np.radians(12)).tolist() == [False] * len(episode) + [True]
        assert (episode.terminated, episode.rewards.tolist(), episode.metadata) == (True, [1] * len(episode), {})


def test_ales_episodes_are_the_same_in_both_modes(tmp_path):
    ale_py, found = pytest.importorskip("ale_py", "0.12"), []
    options = {"max_num_frames_per_episode": 40, "noop_max": 0, "stack_num": 1, "use_fire_reset": False}
    for mode in ("NextStep", "SameStep"):
        envs = ale_py.AtariVectorEnv("pong", 2, autoreset_mode=mode, **options)
        dataset = play(RecordEpisodes(envs, tmp_path / mode, keep_unfinished=False), 23, np.full(2, 2))
        assert dataset.lengths.tolist() == [10] * 4
        found.append([[e.sensors_at(step)["state"] for step in range(11)] for e in dataset])
    np.testing.assert_array_equal(*found)
    assert (found[0][0][0] != found[0][0][10]).any()


class Counters(VectorEnv):
    """Env n counts from 100 n, and ends after n + 2 steps. It resets in that step, and writes into one array."""

    metadata = {"autoreset_mode": "SameStep"}  # noqa: RUF012
    num_envs, single_action_space = 2, spaces.Box(-9, 9, (1,))
    single_observation_space = spaces.Dict(count=spaces.Box(0, 999, (1,)))
    action_space, observation_space = batch_space(single_action_space, 2), batch_space(single_observation_space, 2)

    def __init__(self, as_tensor, tells_final):
        self.as_tensor, self.tells_final, self.counts = as_tensor, tells_final, np.float32([[0], [100]])

    def reset(self, *, seed=None, options=None):
        return {"count": self.as_tensor(self.counts)}, {}

    def step(self, actions):
        self.counts += 1
        ended, info = self.counts[:, 0] == [2, 103], {}
        if self.tells_final and ended.any():
            final_info = {"success": self.as_tensor(np.array([True, False]))}
            info = {"final_observation": {"count": self.as_tensor(self.counts.copy())}, "final_info": final_info}
        self.counts[ended] = np.float32([[0], [100]])[ended]
        return self.reset()[0], *map(self.as_tensor, (np.ones(2), ended, ended & False)), info


@pytest.mark.parametrize("tells_final", [True, False])
@pytest.mark.parametrize("tensors", [False, True])
def test_envs_like_maniskills_and_isaac_labs(tmp_path, tensors, tells_final):
    as_tensor = pytest.importorskip("torch").as_tensor if tensors else np.asarray
    envs = RecordEpisodes(Counters(as_tensor, tells_final), tmp_path, keep_unfinished=False)
    dataset = play(envs, 4, as_tensor(np.float32([[1], [2]])))
    assert [e.observations["count"].ravel().tolist() for e in dataset] == [[0, 1], [100, 101, 102], [0, 1]]
    assert [(e.actions[0, 0], e.has_final_observation) for e in dataset] == [(n, tells_final) for n in (1, 2, 1)]
    if tells_final:
        assert [(e.sensors_at(len(e))["count"], e.metadata["success"]) for e in dataset[:2]] == [
            (2, True),
            (103, False),
        ]
