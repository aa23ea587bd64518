import copy
import warnings

import gymnasium
import pytest

import gymreel
from gymreel.envs import resolve
from gymreel.wrappers.parts.layers import layers
from helpers.games import Game, play


class Doubled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def names(env):
    return [type(layer).__name__ for layer in layers(env)][::-1][1:]


def length(env):
    return next(index for index, step in enumerate(play(env, 5000)) if index and (step[2] or step[3]))


def test_the_dqn_stack_in_both_modes():
    start = ["TimeLimit", "NoopReset", "FrameSkip", "EpisodeStatistics"]
    train, evaluation = (names(gymreel.make("atari_dqn", mode, env=Game())) for mode in ("train", "eval"))
    assert train == [*start, "EpisodicLife", "FireReset", "WarpFrame", "ClipReward", "FrameStack"]
    assert evaluation == [*start, "FireReset", "WarpFrame", "FrameStack"]


def test_fire_is_left_out_where_the_game_has_none():
    assert "FireReset" not in names(gymreel.make("atari_dqn", env=Game(meanings=("NOOP", "UP", "DOWN"))))


def test_keywords_set_drop_and_add_wrappers():
    env = gymreel.make("atari_dqn", env=Game(), WarpFrame={"width": 96}, FireReset=None, ScaleFrame={})
    assert env.observation_space.shape == (4, 84, 96)
    assert "FireReset" not in names(env)
    assert names(env)[-4:] == ["WarpFrame", "ScaleFrame", "ClipReward", "FrameStack"]


def test_other_keywords_go_to_the_env_and_the_config_is_left_alone():
    config = {"env_id": "Game-v0", "env_kwargs": {"lives": 7}, "wrappers": [{"TimeLimit": {"max_episode_steps": 9}}]}
    before = copy.deepcopy(config)
    env = gymreel.make(config, end_at=20, TimeLimit={"max_episode_steps": 30})
    assert (env.reset()[1]["lives"], length(env)) == (7, 20)
    assert config == before


@pytest.mark.parametrize("entry", ["gymnasium.wrappers:ClipReward", gymnasium.wrappers.ClipReward])
def test_anyones_wrapper_is_named_and_set(entry):
    env = gymreel.make(
        {"env_id": "Game-v0", "wrappers": [Doubled, entry]}, Doubled={"factor": 9}, ClipReward={"max_reward": 5}
    )
    env.reset()
    assert env.step(0)[1] == 5
    assert env.env.step(0)[1] == 9


def test_the_cap_counts_frames():
    env = gymreel.make("atari_dopamine", env=Game(), max_episode_frames=40)
    assert (length(env), env.unwrapped.frame) == (10, 40)


@pytest.mark.parametrize(
    ("limit", "steps"),
    [({"max_episode_frames": 1e3}, 1000), ({"TimeLimit": {"max_episode_steps": 300}}, 300), ({}, 200)],
)
def test_a_configs_limit_replaces_the_registered_one(limit, steps):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert length(gymreel.make("Pendulum-v1", **limit)) == steps


def test_the_learner_sees_signs_and_info_the_score():
    game = Game(life_frames=40, rewards={30: 10, 70: 20, 110: 50})
    results = list(play(gymreel.make("atari_dqn", env=game, NoopReset=None), 22))
    assert [result[1] for result in results if len(result) == 5 and result[1]] == [1, 1, 1]
    assert [result[-1]["episode"]["r"] for result in results if "episode" in result[-1]] == [80]


def test_stages_can_each_be_run():
    recipe = resolve("pixels", env_id="MountainCar-v0")
    assert [(name, env.reset()[0].shape) for name, env in recipe.stages()] == [
        ("MountainCar-v0", (2,)),
        ("AddRenderObservation", (400, 600, 3)),
        ("EpisodeStatistics", (400, 600, 3)),
        ("WarpFrame", (84, 84)),
        ("FrameStack", (4, 84, 84)),
    ]


@pytest.mark.parametrize("preset", ["agilex", "aloha"])
def test_robot_presets_replay_tokens(preset):
    env = gymreel.make(preset, image_size=(24, 32))
    observation, info = env.reset(seed=0)
    assert observation["cam_high"].shape == (24, 32, 3)
    assert env.step(info["recorded_tokens"])[1] == 1
    env.close()


@pytest.mark.parametrize(
    ("config", "keywords", "message"),
    [
        ("Game-v0", {"live": 3}, "did you mean 'lives'"),
        ("Game-v0", {"WarpFrme": {}}, "did you mean 'WarpFrame'"),
        ("Game-v0", {"envid": "Game-v0"}, "did you mean 'env_id'"),
        ("agilex", {"imagesize": 8}, "did you mean 'image_size'"),
        ("Game-v0", {"WarpFrame": {"widht": 9}}, "did you mean 'width'"),
        ("Game-v0", {"TimeLimit": {}}, "TimeLimit.*max_episode_steps"),
        ("Game-v0", {"wrappers": ["FrameSkp"]}, "did you mean 'FrameSkip'"),
        ("Game-v0", {"wrappers": ["nowhere:Wrapper"]}, "No module named 'nowhere'"),
        ("Game-v0", {"wrappers": ["gymnasium.wrappers:ClipRewrd"]}, "did you mean 'ClipReward'"),
        ("Game-v0", {"ClipReward": {"only": "training"}}, "did you mean 'train'"),
        ("Game-v0", {"ClipReward": {"only": "eval", "to": 1}}, "argument of ClipReward"),
        ("Game-v0", {"mode": "evaluate"}, "did you mean 'eval'"),
        ("Game-v0", {"api": "old"}, "api"),
        ("Game-v0", {"max_episode_frames": 0}, "max_episode_frames"),
        ("Game-v0", {"max_episode_frames": {"train": 5}}, "train and eval"),
        ("CartPol-v1", {}, "CartPole"),
        ("CartPole", {}, "write 'CartPole-v1'"),
        ("pixels", {"env_id": "cartpole"}, "write 'CartPole-v1'"),
        ("atari_dqn", {"mode": 4}, "env_kwargs={'mode': 4}"),
        ("atari_dqn", {"obs_type": "grayscale", "WarpFrame": {"grayscale": False}}, "cannot give colour"),
        ({}, {}, "names no env"),
        ("atari_dqn", {"max_episode_steps": 9}, "max_episode_frames"),
        ("atari_dqn", {"env": Game(), "frameskip": 1}, "ready-made"),
    ],
)
def test_a_mistake_is_named(config, keywords, message):
    with pytest.raises(gymreel.ConfigError, match=message):
        gymreel.make(config, **keywords)


def test_an_envs_own_type_error_is_left_alone():
    gymnasium.register("Faulty-v0", lambda **options: len(options["size"]))
    with pytest.raises(TypeError, match="no len"):
        gymreel.make("Faulty-v0", size=3)
