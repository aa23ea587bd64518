from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

from gymreel.envs.vector import make_vec
from helpers.vector_envs import Scripted, Walk

anywhere = pytest.mark.parametrize("workers", [0, 2])


def play(envs, steps=30):
    """Everything that a seeded run returns, not copied, so that a later change would show."""
    results = [envs.reset(seed=3)]
    for actions in np.random.default_rng(0).integers(0, 3, (steps, envs.num_envs)):
        results.append(envs.step(actions))
        ended = results[-1][2] | results[-1][3]
        if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            results.append(envs.reset(options={"reset_mask": ended}))
    envs.close()
    return tuple(results)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("workers", [0, 1, 2, 5])
def test_results_are_those_of_gymnasiums_sync_env(mode, workers):
    careful = [lambda: TransformObservation(Walk(), np.copy, None)] * 5
    expected = play(SyncVectorEnv(careful, autoreset_mode=mode))
    assert data_equivalence(play(make_vec(Walk, 5, workers, mode)), expected, exact=True)


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_lambdas_work_with_every_start_method(start_method):
    length = 3
    envs = make_vec(lambda: Walk(length), 3, workers=2, start_method=start_method)
    assert envs.apply(lambda env: env.fixed_length + length) == (6, 6, 6)
    assert data_equivalence(play(envs), play(make_vec(lambda: Walk(length), 3, workers=0)), exact=True)


@anywhere
def test_next_step_mode_shows_the_last_frame_then_a_step_that_only_resets(workers):
    with make_vec([partial(Walk, 2), partial(Walk, 3)], workers=workers) as envs:
        assert envs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
        envs.reset(seed=0)
        steps = [envs.step([0, 0]) for _ in range(7)]
    assert np.array([step[0][:, 0] for step in steps]).T.tolist() == [[1, 2, 0, 1, 2, 0, 1], [1, 2, 3, 0, 1, 2, 3]]
    assert [step[1][0] for step in steps] == [0.5, 0.5, 0, 0.5, 0.5, 0, 0.5]
    assert [index for index, step in enumerate(steps) if step[2][0]] == [1, 4]
    assert [index for index, step in enumerate(steps) if step[3][1]] == [2, 6]


@anywhere
def test_same_step_mode_keeps_the_last_frame_in_the_info(workers):
    with make_vec([partial(Walk, 2), partial(Walk, 3)], workers=workers, autoreset_mode="SameStep") as envs:
        assert envs.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
        envs.reset(seed=0)
        infos = [envs.step([0, 0])[4] for _ in range(7)]
    finals = [[None if last is None else last[0] for last in info.get("final_obs", [None] * 2)] for info in infos]
    assert finals == [[None, None], [2, None], [None, 3], [2, None], [None, None], [2, 3], [None, None]]


def test_one_seed_gives_each_env_its_own_stream_wherever_it_runs():
    with make_vec(Walk, 4, workers=0) as here, make_vec(Walk, 4, workers=3) as there:
        first = here.reset(seed=10)[0][:, 1]
        assert len(set(first)) == 4
        assert there.reset(seed=np.int64(10))[0][:, 1].tolist() == first.tolist()
        assert there.reset(seed=np.array([13, 12, 11, 10]))[0][:, 1].tolist() == first.tolist()[::-1]
        assert there.np_random_seed == (13, 12, 11, 10)


@anywhere
def test_a_masked_reset_takes_a_seed_and_options_for_each_env(workers):
    with make_vec(Walk, 3, workers, "Disabled") as envs:
        before, info = envs.reset(
            seed=[5, 6, None], options=[{"episode": 8}, {"episode": 9}, None], mask=[True, True, False]
        )
        assert info["episode"].tolist() == [8, 9, 0]
        assert info["_episode"].tolist() == [True, True, False]
        assert not before[2].any()
        options = {"reset_mask": np.array([False, False, True]), "episode": 4}
        after, info = envs.reset(seed=[None, None, 5], options=options)
    assert after.tolist() == before[[0, 1, 0]].tolist()
    assert info["episode"].tolist() == [0, 0, 4]
    assert "reset_mask" in options
    assert "reset_mask" not in info


@anywhere
def test_an_ended_env_must_be_reset_or_left_out_when_autoreset_is_disabled(workers):
    with make_vec([partial(Walk, 3), partial(Walk, 1)], workers=workers, autoreset_mode="Disabled") as envs:
        envs.reset(seed=0)
        envs.step([1, 1])
        with pytest.raises(gymnasium.error.ResetNeeded, match="env 1 has ended"):
            envs.step([1, 1])
        observations, rewards, terminated, truncated, info = envs.step([1, 1], mask=[True, False])
        assert observations[:, 0].tolist() == [2, 1]
        assert rewards.tolist() == [1.5, 0]
        assert not (terminated | truncated).any()
        assert info["_at"].tolist() == [True, False]
        with pytest.raises(gymnasium.error.ResetNeeded):
            envs.step([1, 1])
        assert [frame[0, 0, 0] for frame in envs.render([1, 0])] == [1, 2]


@anywhere
def test_changing_a_returned_observation_does_not_reach_the_next(workers):
    with make_vec(Walk, 2, workers) as envs:
        first = envs.reset(seed=0)[0]
        kept = first.copy()
        first[:] = -1
        assert envs.step([0, 0], mask=[False, False])[0].tolist() == kept.tolist()


@anywhere
def test_nested_text_and_bytes_observations_arrive_whole(workers):
    space = spaces.Dict(
        image=spaces.Box(0, 255, (3, 5, 3), np.uint8),
        text=spaces.Text(4),
        pair=spaces.Tuple([spaces.Discrete(9), spaces.Text(4)]),
    )
    texts, blobs = ["pick up the café cup", "", "x"], [b"\xff\xd8\0\0", b"", b"\0" * 1_000_000]
    observations = [
        {"image": np.full((3, 5, 3), index, np.uint8), "text": texts[index], "pair": (index, blobs[index])}
        for index in range(3)
    ]
    with make_vec([partial(Scripted, space, observation) for observation in observations], workers=workers) as envs:
        for batch in (envs.reset()[0], envs.step([0, 0, 0])[0]):
            assert batch["text"] == tuple(texts)
            assert batch["pair"][0].tolist() == [0, 1, 2]
            assert batch["pair"][1] == tuple(blobs)
            assert batch["image"] in envs.observation_space["image"]
            assert batch["image"][:, 2, 4, 2].tolist() == [0, 1, 2]


@anywhere
@pytest.mark.parametrize("wrong", [np.zeros(1, np.uint8), np.full(3, 0.5), None])
def test_an_observation_outside_its_space_is_not_bent_to_fit(workers, wrong):
    space = spaces.Dict(image=spaces.Box(0, 255, (3,), np.uint8))
    envs = make_vec(partial(Scripted, space, {"image": wrong}), 2, workers)
    with envs, pytest.raises(ValueError, match=r"observation\['image'\] does not fit"):
        envs.reset()


@anywhere
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (2, 3)),
        spaces.MultiDiscrete([256] * 4),
        spaces.Dict(arm=spaces.Box(-1, 1, (2,)), grip=spaces.Discrete(5)),
        spaces.Tuple([spaces.Discrete(5), spaces.Text(5)]),
    ],
)
def test_each_env_gets_its_own_copy_of_its_action(workers, space):
    with make_vec(partial(Scripted, action_space=space), 3, workers) as envs:
        envs.reset()
        envs.action_space.seed(0)
        actions = envs.action_space.sample()
        expected = tuple(gymnasium.vector.utils.iterate(envs.action_space, deepcopy(actions)))
        envs.step(actions)
        if isinstance(actions, np.ndarray):
            actions[:] = 0
        assert data_equivalence(envs.get_attr("action"), expected, exact=True)


@anywhere
def test_attributes_are_reached_through_wrappers(workers):
    with make_vec(lambda: gymnasium.Wrapper(Walk()), 3, workers) as envs:
        assert envs.call("scaled", 2, by=4) == (8, 8, 8)
        envs.set_attr("fixed_length", [7, 8, 9])
        assert envs.reset()[1]["length"].tolist() == [7, 8, 9]
        envs.set_attr("fixed_length", 2)
        with pytest.raises(AttributeError, match="missing"):
            envs.get_attr("missing")
        assert envs.get_attr("fixed_length") == (2, 2, 2)


@anywhere
def test_gymnasiums_vector_wrappers_accept_it(workers):
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(make_vec(partial(Walk, 2), 2, workers))
    envs = gymnasium.wrappers.vector.FlattenObservation(envs)
    envs.reset(seed=0)
    envs.step(np.array([0, 2]))
    assert envs.step(np.array([0, 2]))[4]["episode"]["r"].tolist() == [1, 5]
    envs.close()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda envs: envs.step([0, 0]), "one action for each of the 3 envs, not 2"),
        (lambda envs: envs.reset(options={"reset_mask": np.zeros(3, bool)}), "chooses no env"),
        (lambda envs: envs.reset(options={"reset_mask": np.ones(2, bool)}), "one bool for each"),
        (lambda envs: envs.reset(seed=[1, 2]), "seed must hold one item for each"),
        (lambda envs: envs.set_attr("pause", [1]), "values must hold one item for each"),
    ],
)
def test_a_batch_of_the_wrong_size_is_refused(misuse, message):
    with make_vec(Walk, 3, workers=0) as envs, pytest.raises(ValueError, match=message):
        misuse(envs)


def test_a_batch_of_the_wrong_kind_is_refused():
    with make_vec(Walk, 3, workers=0) as envs:
        with pytest.raises(TypeError, match="not a scalar"):
            envs.step(np.int64(0))
        with pytest.raises(TypeError, match="one bool for each"):
            envs.step([0] * 3, mask=[0, 1, 2])


def test_the_envs_are_at_hand_only_in_this_process():
    with make_vec(Walk, 2, workers=0) as here, make_vec(Walk, 2, workers=1) as there:
        assert [type(env) for env in here.envs] == [Walk, Walk]
        with pytest.raises(AttributeError, match="apply"):
            there.envs  # noqa: B018


@anywhere
def test_a_closed_env_says_so(workers):
    envs = make_vec(Walk, 2, workers)
    envs.close()
    envs.close()
    with pytest.raises(gymnasium.error.ClosedEnvironmentError):
        envs.reset()


def test_arguments_of_other_types_give_what_was_meant_or_an_error():
    envs = make_vec(Walk, 3, workers=0)
    expected = envs.reset(seed=4)[0]
    for seed in (np.array(4), np.int8(4), 4.0, np.arange(4, 7), (4.0, 5, np.int64(6))):
        assert np.array_equal(envs.reset(seed=seed)[0], expected)
    assert envs.apply(id, 1) == envs.apply(id, np.array([-2])) == envs.apply(id, {1}) == (id(envs.envs[1]),)
    with pytest.raises(TypeError, match="flatnonzero"):
        envs.apply(id, [True, False, True])
    for seed in (True, "4", 4.5):
        with pytest.raises(ValueError, match="seed must be a whole number"):
            envs.reset(seed=seed)
