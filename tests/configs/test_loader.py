import pytest
from easydict import EasyDict

from gymreel import ConfigError, load_config
from gymreel.configs import list_presets


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_a_preset_is_an_easydict_of_its_own():
    config = load_config("atari_dqn")
    assert isinstance(config, EasyDict)
    assert config.wrappers[0].NoopReset.noop_max == 30
    config.env_kwargs.frameskip = 9
    assert load_config("atari_dqn").env_kwargs.frameskip == 1
    assert load_config(config) == config


def test_every_preset_has_a_description_and_an_env():
    presets = list_presets()
    assert {"agilex", "aloha", "carla", "pixels", "atari_dqn"} <= set(presets)
    assert all(description and load_config(name).env_id for name, description in presets.items())


def test_an_env_id_is_a_config_without_wrappers():
    config = load_config("ALE/Pong-v5")
    assert (config.env_id, config.wrappers) == ("ALE/Pong-v5", [])


def test_extends_merges_arguments_and_edits_wrappers_by_name(tmp_path):
    write(tmp_path / "base.yaml", "extends: atari_dqn\nenv_kwargs: {difficulty: 1}\nmax_episode_frames: 1e5")
    text = (
        "\ufeffextends: ../base.yaml\r\nwrappers:\r\n  WarpFrame: {width: 96}\r\n  FireReset:\r\n  ScaleFrame: {}\r\n"
    )
    config = load_config(str(write(tmp_path / "runs" / "MINE.YML", text)))
    assert config.env_kwargs == {"frameskip": 1, "repeat_action_probability": 0, "difficulty": 1}
    assert config.max_episode_frames == 100_000
    assert config.wrappers[4] == {"WarpFrame": {"width": 96, "height": 84, "keep_channel": False}}
    assert {"ScaleFrame": {}} in config.wrappers[:-1]


def test_a_list_of_wrappers_replaces_the_parents():
    assert load_config({"extends": "atari_dqn", "wrappers": ["ClipReward"]}).wrappers == ["ClipReward"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wrapper: []", "did you mean 'wrappers'"),
        ("extends: atari_dqm", "did you mean 'atari_dqn'"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: gone.yaml", "gone.yaml: No such file"),
        ("extends: [a, b]", "a preset name"),
        ("extends: atari_dqn\nWarpFrame: {width: 96}", "belongs under `wrappers`"),
        ("wrappers: ClipReward", "wrappers must be a list"),
        ("wrappers:\n  - FrameSkip:\n    skip: 4", "each of `wrappers`"),
        ("wrappers:\n  - FrameSkip: 4", "each of `wrappers`"),
        ("wrappers: {FrameSkip: 4}", "dict of its arguments"),
        ("env_kwargs: [1]", "env_kwargs must be"),
        ("env_id: 5", "env_id must be"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(ConfigError, match=f"mine.yaml.*{message}"):
        load_config(write(tmp_path / "mine.yaml", text))
