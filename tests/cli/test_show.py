from pathlib import Path

import cv2
import pytest

from gymreel.configs import list_presets

WRAPPER = """
import gymnasium

class Green(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return {**observation, "top": observation["top"][..., [1, 0, 2]]}
"""
CONFIG = """
env_id: gymreel/Replay-v0
env_kwargs: {dataset: recording}
wrappers:
  - mine:Green
"""


def test_presets(gymreel):
    assert gymreel.json("show") == list_presets()
    assert all(name in gymreel("show").stdout for name in list_presets())


def test_stages_follow_the_mode_the_game_and_the_settings(gymreel):
    pytest.importorskip("ale_py")
    stages = gymreel.json("show atari_dqn --mode eval --env-id ALE/Freeway-v5 --set 'WarpFrame={width: 96}'")["stages"]
    names = ["ALE/Freeway-v5", "NoopReset", "FrameSkip", "EpisodeStatistics", "WarpFrame", "FrameStack"]
    assert [stage["name"] for stage in stages] == names
    assert stages[-1]["observation_space"] == "Box(0, 255, (4, 84, 96), uint8)"
    assert "4x84x84 uint8" in gymreel("show atari_dqn").stdout


def pure_areas(path):
    """How many pixels of the picture are pure red, and pure green."""
    picture = cv2.imread(path)
    return [int((abs(picture.astype(int) - colour).max(axis=2) < 40).sum()) for colour in ((0, 0, 255), (0, 255, 0))]


@pytest.mark.parametrize(
    ("wrappers", "green_frames"),
    [([], 1), (["JpegCompression"], 2), (["ScaleFrame", "ChannelFirst"], 3), (["FrameStack: {size: 3}"], 4)],
)
def test_the_picture_shows_each_stages_own_observation(gymreel, recording, wrappers, green_frames):
    Path("mine.py").write_text(WRAPPER)
    Path("config.yaml").write_text(CONFIG + "".join(f"  - {name}\n" for name in wrappers))
    gymreel("show config.yaml -o stack.png")
    red, green = pure_areas("stack.png")
    assert red > 10_000
    assert green / red == pytest.approx(green_frames, rel=0.15)
