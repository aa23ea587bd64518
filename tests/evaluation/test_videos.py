import ctypes.util
import itertools
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from gymreel import ConfigError, evaluate
from gymreel.wrappers import ActionChunks
from helpers.scored_envs import Countdown, Interrupted, noop


def varied():
    return Countdown(lambda seed: 2 + seed % 40, render_mode="rgb_array")


def shown(frame):
    """The episode's length and the step that a frame of Countdown shows."""
    return frame.mean(axis=(0, 1))[:2] / 5


@pytest.mark.parametrize("workers", [0, 2])
def test_each_video_is_the_episode_that_its_label_says(tmp_path, workers):
    rng = np.random.default_rng(0)
    result = evaluate(lambda batch: rng.integers(3, size=len(batch)), varied, 9, 4, videos=tmp_path, workers=workers)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["best.mp4", "median.mp4", "worst.mp4"]
    for label, score in {"worst": result.min, "median": np.median(result.returns), "best": result.max}.items():
        video = result.videos[label]
        length = result.lengths[video.episode]
        assert video.score == result.returns[video.episode] == score == length + video.actions.sum()
        expected = [(length, step) for step in range(length + 1)]
        np.testing.assert_allclose([shown(frame) for frame in video.frames()], expected, atol=0.9)


def test_the_array_is_padded_with_each_last_frame(tmp_path):
    result = evaluate(noop, varied, 5, videos=tmp_path)
    array = result.video_array()
    assert (array.shape, array.dtype) == ((3, result.lengths.max() + 1, 3, 17, 24), np.uint8)
    assert shown(array[0, -1].transpose(1, 2, 0)) == pytest.approx([result.min] * 2, abs=0.9)
    assert result.video_array(size=(8, 12), every=4).shape == (3, result.lengths.max() // 4 + 1, 3, 8, 12)


def test_a_resumed_evaluation_films_episodes_from_before_the_interruption(tmp_path):
    options = {"episodes": 6, "num_envs": 1, "videos": tmp_path, "output": tmp_path / "run.jsonl"}
    with pytest.raises(KeyboardInterrupt):
        evaluate(Interrupted(noop, 80), varied, **options)
    result = evaluate(noop, varied, **options)
    assert [video.length for video in result.videos.values()] == np.sort(result.lengths)[[0, 2, 5]].tolist()


def test_memory_holds_no_episodes_actions(tmp_path):
    def peak(episodes):
        tracemalloc.start()
        evaluate(noop, lambda: Countdown(lambda seed: 50, render_mode="rgb_array"), episodes, videos=tmp_path)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    assert peak(210) - peak(10) < 200 * 1000  # 50 actions as lists are 4,000 bytes an episode


def test_an_env_that_does_not_repeat_keeps_its_result_and_gets_no_false_video(tmp_path, caplog):
    lengths = itertools.count(2)
    result = evaluate(
        noop, lambda: Countdown(lambda seed: next(lengths), render_mode="rgb_array"), 3, videos=tmp_path, workers=0
    )
    assert result.lengths.tolist() == [2, 3, 4]
    assert not result.videos
    assert not list(tmp_path.iterdir())
    assert "ended differently" in caplog.text


def test_an_env_that_cannot_render_is_refused_before_playing(tmp_path):
    with pytest.raises(ConfigError, match="rgb_array"):
        evaluate(Interrupted(noop, 0), Countdown, videos=tmp_path)
    with pytest.raises(ConfigError, match="videos="):
        evaluate(noop, Countdown, 1).video_array()


def test_every_step_of_a_chunk_is_filmed(tmp_path):
    def build():
        return ActionChunks(Countdown(lambda seed: 10, render_mode="rgb_array"), 4)

    video = evaluate(lambda batch: np.zeros((1, 4), int), build, 1, videos=tmp_path).videos["best"]
    assert (video.length, video.actions.shape, video.action_frames.tolist()) == (10, (3, 4), [0, 4, 8])
    np.testing.assert_allclose([shown(frame)[1] for frame in video.frames()], range(11), atol=0.9)


def test_nothing_is_rendered_while_the_policy_plays(tmp_path):
    events = []

    class Watched(Countdown):
        def render(self):
            events.append("render")
            return super().render()

    def policy(batch):
        events.append("policy")
        return noop(batch)

    evaluate(policy, lambda: Watched(render_mode="rgb_array"), 4, videos=tmp_path, workers=0)
    assert [event for event, _ in itertools.groupby(events)] == ["policy", "render"]


def test_mujoco_from_pixels_works_with_the_default_workers(tmp_path):
    pytest.importorskip("mujoco")
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    program = """
import gc, numpy as np, gymreel
gc.disable()  # closed envs are then collected while others play
def run(**options):
    seen = []
    policy = lambda frames: seen.append(0 * gc.collect() + int(frames.sum())) or np.zeros((len(frames), 1))
    env = {"env_id": "InvertedPendulum-v5", "width": 32, "height": 32}
    return seen, gymreel.evaluate(policy, "pixels", 2, 2, max_steps=2, **env, **options)
(default, result), (here, _) = run(videos="videos"), run(workers=0)
assert default == here and all(default) and all(frame.any() for frame in result.videos["best"].frames())
"""
    command = [sys.executable, "-W", "error::UserWarning", "-c", program]
    subprocess.run(command, env={**os.environ, "MUJOCO_GL": "osmesa"}, cwd=tmp_path, timeout=300, check=True)
